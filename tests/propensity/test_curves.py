from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from cltr.click_models.counts import ClickCounts
from cltr.data import ragged
from cltr.errors import InputError
from cltr.propensity import regression_em
from cltr.propensity.cells import PositionCells, assign_position_bands, sample_whole_queries
from cltr.propensity.curve_registry import bind_curve_estimators
from cltr.propensity.estimators import (
    InterventionHarvesting,
    PropensityInputs,
    RandomizedTraffic,
    RegressionEm,
    interpolate_curve,
)
from cltr.propensity.harvesting import estimate_all_pairs
from tests.builders import judged_set, make_candidates, make_log, simulated

TRUTH = 1 / np.arange(1, 11)
HARVESTERS = ["pivot", "adjacent_chain", "all_pairs"]
ESTIMATORS = {"em": RegressionEm(), "harvest": InterventionHarvesting(), "randomized": RandomizedTraffic()}


def simulate_log(policy="plackett_luce", **settings):
    dataset = simulated(policy=policy, train_share=0.5, **settings).dataset
    return dataset.candidates, dataset.log


def estimate_curve(method, candidates, log):
    return ESTIMATORS[method].estimate_curve(candidates, log)


def drop_features(candidates):
    return replace(candidates, features=candidates.features[:, :0], feature_names=())


@pytest.mark.parametrize(
    ("method", "policy"),
    [
        *((method, "plackett_luce") for method in ["em", *HARVESTERS]),
        ("randomized", "epsilon_greedy"),
        ("randomized", "swap"),
    ],
)
def test_curves_centre_on_the_truth_and_their_intervals_cover_it(method, policy):
    logs = [simulate_log(policy, seed=seed, sessions=10_000, top_k=5, epsilon=0.5) for seed in range(25)]
    curves = [bind_curve_estimators(*log)[method]() for log in logs]
    values, low, high = (np.array([getattr(curve, end)[1:] for curve in curves]) for end in ("values", "low", "high"))
    truth = TRUTH[1:5]
    assert values.mean(axis=0) == pytest.approx(truth, rel=0.04)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.87
    assert ((high - low).mean(axis=0) < 7 * values.std(axis=0)).all()


@pytest.mark.parametrize("method", HARVESTERS)
def test_harvesting_agrees_with_ultr_bias_toolkit(method):
    toolkit = pytest.importorskip("ultr_bias_toolkit.bias.intervention_harvesting")
    # The toolkit keys a pair of positions by their product, which is unique only down to position 5.
    candidates, log = simulate_log(sessions=5000, top_k=5 if method == "all_pairs" else 10)
    columns = {"query_id": candidates.query_of_row[log.rows], "doc_id": log.rows, "position": log.positions + 1}
    frame = pl.DataFrame(columns | {"click": log.clicks}).cast(pl.Int64).to_pandas()
    if method == "all_pairs":
        pytest.importorskip("torch").manual_seed(0)
        peer, tolerance = toolkit.AllPairsEstimator(epochs=600, lr=0.05), 1e-3
    else:
        peer, tolerance = (toolkit.PivotEstimator if method == "pivot" else toolkit.AdjacentChainEstimator)(), 1e-10
    expected = peer(frame).examination.to_numpy()
    assert bind_curve_estimators(candidates, log)[method]().values == pytest.approx(expected, rel=tolerance)


def test_all_pairs_maximises_its_likelihood():
    rng = np.random.default_rng(0)
    sizes = np.triu(rng.integers(50, 200, size=(7, 7)), 1)
    sizes += sizes.T
    rates = rng.binomial(sizes, 0.6 * TRUTH[:7, None]).astype(float)

    def compute_loss(parameters):
        relevance = parameters[7:].reshape(7, 7)
        fitted = expit(parameters[:7, None]) * expit(relevance + relevance.T)
        return -(rates * np.log(fitted) + (sizes - rates) * np.log1p(-fitted)).sum()

    theta = expit(minimize(compute_loss, np.zeros(56), method="BFGS").x[:7])
    assert estimate_all_pairs(rates, sizes) == pytest.approx(theta / theta[0], rel=1e-3)


def test_regression_em_converges_to_the_plain_em_solution():
    candidates, log = simulate_log(sessions=400, top_k=3, dataset=judged_set(queries=20, items=5))
    counts = ClickCounts.from_log(log, candidates.row_count)
    design = np.column_stack([np.ones(len(counts.rows)), candidates.features[counts.rows, :2]])
    impressions, clicks, bands = counts.impressions, counts.clicks, np.eye(3)[counts.positions]

    def run_m_step(columns, labels, weights, penalty):
        fitted = expit(columns @ weights)
        hessian = columns.T * (impressions * fitted * (1 - fitted)) @ columns + penalty * np.eye(3)
        return weights + np.linalg.solve(hessian, (labels - impressions * fitted) @ columns - penalty * weights)

    logits, weights = np.zeros(3), np.zeros(3)
    for _ in range(3000):
        theta, relevance = expit(bands @ logits), expit(design @ weights)
        non_clicks = (impressions - clicks) / (1 - theta * relevance)
        logits = run_m_step(
            bands, clicks + non_clicks * theta * (1 - relevance), logits, regression_em.EXAMINATION_PENALTY
        )
        weights = run_m_step(
            design, clicks + non_clicks * relevance * (1 - theta), weights, regression_em.RELEVANCE_PENALTY
        )
    solution = regression_em.RegressionEmProblem(counts.positions, design, counts, 3).maximize_likelihood()
    assert expit(solution) == pytest.approx(expit(np.append(logits, weights)), abs=0.003)


@pytest.mark.parametrize("policy", ["plackett_luce", "epsilon_greedy"])
def test_regression_em_without_features_is_not_confounded_by_a_good_ranker(policy):
    candidates, log = simulate_log(policy, sessions=100_000, temperature=0.5, epsilon=0.2)
    raw = np.bincount(log.positions, log.clicks)
    assert raw[-1] / raw[0] < 0.5 * TRUTH[-1]
    assert estimate_curve("em", drop_features(candidates), log).values == pytest.approx(TRUTH, rel=0.15)


def test_swaps_that_are_flagged_as_randomized_are_not_read_as_shuffles():
    candidates, log = simulate_log("swap", sessions=60_000)
    flagged = replace(log, randomized=np.ones(log.session_count, bool))
    assert estimate_curve("randomized", candidates, flagged).values == pytest.approx(TRUTH, rel=0.1)


def test_shuffled_lists_of_unequal_length_are_compared_with_their_own_top():
    rng = np.random.default_rng(0)
    queries = rng.integers(2, size=20_000)
    log = make_log([rng.permutation(2) if query == 0 else 2 + rng.permutation(4) for query in queries], queries=queries)
    clicks = rng.random(len(log.rows)) < TRUTH[log.positions] * np.where(log.rows < 2, 0.9, 0.3)
    log = replace(log, clicks=clicks, randomized=np.ones(len(queries), bool))
    assert estimate_curve("randomized", make_candidates([2, 4]), log).values == pytest.approx(TRUTH[:4], rel=0.12)


@pytest.mark.parametrize("method", ["em", "harvest", "randomized"])
def test_single_row_sessions_are_linked_by_item(method):
    rng, size = np.random.default_rng(0), 40_000
    items, positions = rng.integers(30, size=size), rng.integers(3, size=size)
    candidates = replace(make_candidates([1] * size), item_ids=pl.Series(items).cast(pl.String))
    clicks = rng.random(size) < TRUTH[positions] * (0.2 + items / 50)
    log = make_log(np.arange(size)[:, None], clicks[:, None], np.arange(size), positions[:, None], single_rows=True)
    log = replace(log, randomized=np.ones(size, bool))
    assert estimate_curve(method, candidates, log).values == pytest.approx(TRUTH[:3], rel=0.06)


@pytest.mark.parametrize("method", ["em", "harvest", "randomized"])
def test_unshown_positions_are_nan(method):
    candidates, log = simulate_log("epsilon_greedy", top_k=5, epsilon=0.8)
    moved = np.array([1, 2, 4, 5, 6], np.int16)[log.positions]
    curve = estimate_curve(method, candidates, replace(log, positions=moved, clicks=log.clicks & (moved != 5))).values
    assert np.isnan(curve[[0, 3]]).all()
    assert curve[[1, 2, 4, 6]] == pytest.approx([1, 1 / 2, 1 / 3, 1 / 5], rel=0.15)
    interpolated = interpolate_curve(curve, 7)
    assert interpolated[2] > interpolated[3] > interpolated[4] > interpolated[5] > interpolated[6]


@pytest.mark.parametrize(
    ("method", "policy", "remedy"),
    [
        ("harvest", "deterministic", "second ranker"),
        ("em", "deterministic", "Add feature columns"),
        ("randomized", "deterministic", "`randomized` column"),
        ("randomized", "plackett_luce", "`randomized` column"),
    ],
)
def test_an_unsuitable_log_raises_with_the_method_and_the_remedy(method, policy, remedy):
    candidates, log = simulate_log(policy, sessions=2000)
    with pytest.raises(InputError, match=f"examination={method}.*{remedy}"):
        ESTIMATORS[method].estimate_propensities(PropensityInputs(drop_features(candidates), log, log.depth))


def test_variants_of_a_query_share_their_items():
    ids = {"query_ids": pl.Series(["a", "a"]), "item_ids": pl.Series(["x", "y", "x", "y"])}
    cells = PositionCells.from_log(
        replace(make_candidates([2, 2]), **ids), make_log([[0, 1], [3, 2]], queries=[0, 1])
    ).select_moved_items()
    assert (cells.items.tolist(), cells.bands.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])


def test_deep_positions_share_bands():
    bands = assign_position_bands(np.arange(20_000))
    assert bands[:51].tolist() == list(range(51))
    assert set(np.diff(bands)) == {0, 1} and bands[-1] < 100


def test_subsampling_keeps_the_sessions_of_a_query_together():
    queries = np.tile(np.arange(5000), 4)
    log = sample_whole_queries(make_candidates([1] * 5000), make_log(queries[:, None], queries=queries), 5000)
    repeats = np.bincount(ragged.repeat_segments(log.queries, log.offsets))
    assert 4500 < len(log.rows) <= 5000 and repeats[repeats > 0].mean() > 3.7
