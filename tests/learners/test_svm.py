import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from cltr.data import ragged
from cltr.learners import svm_solver
from cltr.learners.svm import fit_prop_dcg, fit_prop_rank
from cltr.ranking.rank_weights import Precision, RankBiasedPrecision, average_rank, dcg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_clicked_lists(sizes=(1, 2, 30, 7, 12, 9, 15, 4) * 4, width=6, seed=0):
    """With a repeated row, a constant feature and weights over several orders of magnitude."""
    rng, offsets = np.random.default_rng(seed), ragged.compute_offsets(np.array(sizes))
    features = rng.normal(size=(offsets[-1], width)).astype(np.float32)
    features[5], features[:, -1] = features[4], 3.0
    clicked = features[:, 0] - features[:, 1] + rng.normal(size=len(features)) > 1.2
    return features, offsets, clicked * rng.lognormal(0, 1.5, len(features))


def list_pairs(features, offsets):
    queries = ragged.get_segment_ids(offsets)
    first, second = np.nonzero((queries[:, None] == queries) & ~np.eye(len(queries), dtype=bool))
    return first, features[first].astype(np.float64) - features[second]


def compute_objective(coefficients, features, offsets, weights, c, rank_weight=average_rank):
    first, differences = list_pairs(features, offsets)
    bounds = 1 + np.bincount(first, np.maximum(0, 1 - differences @ coefficients), len(weights))
    return coefficients @ coefficients / 2 + c * weights @ rank_weight(torch.tensor(bounds)).numpy() / weights.sum()


@pytest.mark.parametrize("c", [0.01, 1.0, 30.0])
@pytest.mark.parametrize("warm", [False, True])
def test_prop_rank_matches_scikit_learn_on_explicit_pairs(c, warm):
    features, offsets, weights = lists = make_clicked_lists()
    first, differences = list_pairs(features, offsets)
    used = weights[first] > 0
    signs = np.resize([1, -1], used.sum())
    reference = LinearSVC(
        C=c / weights.sum(), loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0
    )
    expected = reference.fit(differences[used] * signs[:, None], signs, sample_weight=weights[first][used]).coef_[0]

    solution = fit_prop_rank(*lists, c, start=np.full(6, -5.0) if warm else None)
    assert solution.coefficients == pytest.approx(expected, abs=3e-3 * np.linalg.norm(expected))
    assert solution.objectives == pytest.approx([compute_objective(solution.coefficients, *lists, c)], rel=1e-10)
    assert solution.objectives[0] == pytest.approx(compute_objective(expected, *lists, c), rel=2e-5)


@pytest.mark.parametrize("rank_weight", [dcg, RankBiasedPrecision(0.6), Precision(3)])
@pytest.mark.parametrize("c", [3.0, 300.0])
def test_the_convex_concave_objective_never_rises_and_ends_at_a_local_optimum(rank_weight, c):
    lists = make_clicked_lists()
    solution = fit_prop_dcg(*lists, c, rank_weight)
    assert len(solution.objectives) > 1 and (np.diff(solution.objectives) < 0).all()
    reached = compute_objective(solution.coefficients, *lists, c, rank_weight)
    assert solution.objectives[-1] == pytest.approx(reached, rel=1e-10)
    decrease = compute_objective(np.zeros(6), *lists, c, rank_weight) - reached
    perturbations = 0.02 * np.linalg.norm(solution.coefficients) * np.vstack([np.eye(6), -np.eye(6)])
    assert (
        min(
            compute_objective(solution.coefficients + perturbation, *lists, c, rank_weight)
            for perturbation in perturbations
        )
        > reached - decrease / 500
    )


def test_prop_dcg_improves_on_a_prop_rank_start():
    lists = make_clicked_lists()
    start = fit_prop_rank(*lists, 100.0).coefficients
    objectives = fit_prop_dcg(*lists, 100.0, dcg, start=start).objectives
    assert objectives[0] == pytest.approx(compute_objective(start, *lists, 100.0, dcg))
    assert objectives[-1] < objectives[0] - 0.1


def test_prop_dcg_with_a_linear_rank_weight_is_prop_rank():
    lists = make_clicked_lists()
    expected = fit_prop_rank(*lists, 5.0).coefficients
    assert fit_prop_dcg(*lists, 5.0, average_rank).coefficients == pytest.approx(expected, abs=5e-3)


def test_n_replaces_the_sum_of_the_weights():
    lists = make_clicked_lists()
    expected = fit_prop_rank(*lists, 0.5).coefficients
    assert fit_prop_rank(*lists, 2.0, n=4 * lists[2].sum()).coefficients == pytest.approx(expected)


def test_a_hessian_from_a_sample_of_the_queries_reaches_the_same_optimum(monkeypatch):
    lists = make_clicked_lists(sizes=[20] * 300)
    expected = fit_prop_rank(*lists, 10.0)
    monkeypatch.setattr(svm_solver, "MAX_HESSIAN_PRODUCTS", 500 * 6**2)
    assert fit_prop_rank(*lists, 10.0).objectives == pytest.approx(expected.objectives, rel=2e-5)


def test_a_list_of_20_000_items_needs_no_pairs():
    features, offsets, weights = make_clicked_lists(sizes=[20_000])
    coefficients = fit_prop_rank(features, offsets, weights, 1.0).coefficients
    assert coefficients / np.linalg.norm(coefficients) @ [1, -1, 0, 0, 0, 0] > 0.99 * np.sqrt(2)


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_weights_that_prefer_nothing_give_zero(weight):
    features, offsets, weights = make_clicked_lists()
    weights = np.full_like(weights, weight)
    assert fit_prop_rank(features, offsets, weights, 10.0).coefficients == pytest.approx(0, abs=1e-6)
    assert fit_prop_dcg(features, offsets, weights, 10.0, dcg).coefficients == pytest.approx(0, abs=1e-6)


def test_invalid_arguments_are_refused():
    features, offsets, weights = make_clicked_lists()
    for arguments, message in [
        ((features, offsets, weights - 0.1, 1.0, dcg), "not negative"),
        ((features[1:], offsets, weights, 1.0, dcg), "rows of features"),
        ((features * np.nan, offsets, weights, 1.0, dcg), "finite"),
        ((features, offsets, weights, 0.0, dcg), "positive"),
        ((features, offsets, weights, 1.0, torch.neg), "must increase"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_prop_dcg(*arguments)
