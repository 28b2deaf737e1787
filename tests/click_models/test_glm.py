from dataclasses import replace

import numpy as np
import pytest

from cltr.click_models import design_matrix
from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import ExaminationParameters
from cltr.click_models.trust_bias import fit_trust_bias
from cltr.data import ragged
from tests.builders import judged_set, simulated


def fit_glm(simulation, **options):
    log = simulation.dataset.log
    return ExaminationGLM.fit(DesignMatrix(simulation.dataset.candidates, log), log, **options), log


def make_dataset_with_label_feature():
    """The production ranker sees the label itself, through a feature that the GLM is not given."""
    dataset = judged_set()
    candidates = dataset.candidates
    noisy_label = candidates.labels + np.random.default_rng(1).normal(0, 0.3, candidates.row_count)
    return replace(
        dataset,
        candidates=replace(
            candidates, features=np.column_stack([noisy_label, candidates.features[:, 1:]]).astype(np.float32)
        ),
    )


@pytest.mark.parametrize("strong", [False, True])
def test_a_million_sessions_give_the_curve_within_five_percent(strong):
    options = {"dataset": make_dataset_with_label_feature(), "train_share": 1.0, "temperature": 0.5} if strong else {}
    simulation = simulated(sessions=1_000_000, **options)
    candidates, log = simulation.dataset.candidates, simulation.dataset.log
    if strong:
        candidates = replace(candidates, features=judged_set().candidates.features)
        raw = np.bincount(log.positions, log.clicks)
        assert raw[-1] / raw[0] < 0.03
    glm = ExaminationGLM.fit(DesignMatrix(candidates, log), log)
    assert glm.is_identified
    assert glm.parameters.compute_mean_curve(log) == pytest.approx(1 / np.arange(1, 11), rel=0.05)


@pytest.mark.parametrize("click_model", ["ranking", "dbn"])
def test_continuation_is_recovered(click_model):
    simulation = simulated(click_model, sessions=200_000)
    glm, log = fit_glm(simulation)
    truth, relevant = simulation.simulator.parameters, simulation.dataset.candidates.labels[log.rows] > 0
    estimated, expected = (
        np.array([continuation_probability[log.rows][mask].mean() for mask in (relevant, ~relevant)])
        for continuation_probability in (glm.continuation_probability, truth.continuation_probability)
    )
    # A factor that all items share is confounded with the curve's decay, so the ratio is the stricter test.
    assert estimated[0] / estimated[1] == pytest.approx(expected[0] / expected[1], abs=0.03)
    assert estimated == pytest.approx(expected, rel=0.08)
    assert glm.parameters.compute_mean_curve(log) == pytest.approx(truth.compute_mean_curve(log), rel=0.1)


def test_query_level_relevance_is_not_fitted_as_continuation():
    dataset = judged_set()
    candidates, rng = dataset.candidates, np.random.default_rng(0)
    labels = rng.random(candidates.row_count) < ragged.repeat_segments(rng.beta(0.5, 1.5, 200), candidates.offsets)
    glm, log = fit_glm(
        simulated(sessions=50_000, dataset=replace(dataset, candidates=replace(candidates, labels=labels * 1.0)))
    )
    assert glm.continuation_probability is None or abs(np.log(glm.continuation_probability[log.rows])).mean() < 0.02
    assert glm.parameters.compute_mean_curve(log) == pytest.approx(1 / np.arange(1, 11), rel=0.06)


def test_each_context_gets_its_own_curve():
    simulation = simulated("contextual", sessions=100_000)
    glm, log = fit_glm(simulation)
    for context, eta in enumerate([0.5, 2.0]):
        sessions = log.select_sessions(simulation.dataset.candidates.contexts[log.queries] == context)
        assert glm.parameters.compute_mean_curve(sessions)[:5] == pytest.approx(np.arange(1, 6.0) ** -eta, rel=0.08)


def test_a_fixed_ranking_leaves_the_curve_unidentified_and_its_interval_wide():
    glm, log = fit_glm(simulated(policy="deterministic"))
    low, high = glm.compute_curve_interval(log)
    assert not glm.is_identified
    assert low[-1] < 0.04 and high[-1] > 0.25


def test_fixed_examination_is_kept_and_relevance_is_fitted_under_it():
    simulation = simulated(policy="deterministic", sessions=100_000)
    glm, log = fit_glm(simulation, fixed_examination=ExaminationParameters(simulation.simulator.parameters.theta))
    assert glm.parameters.compute_mean_curve(log) == pytest.approx(1 / np.arange(1, 11))
    assert np.abs(glm.relevance - simulation.simulator.parameters.relevance)[log.rows].mean() < 0.05


@pytest.mark.parametrize("policy", ["plackett_luce", "deterministic"])
@pytest.mark.parametrize("click_model", ["pbm", "trust"])
def test_click_noise_and_trust_bias_are_recovered(click_model, policy):
    simulation = simulated(click_model, policy, sessions=100_000)
    glm, log = fit_glm(simulation)
    fit, positions = fit_trust_bias(glm), np.arange(1, 11)
    assert fit.is_detected == (click_model == "trust")
    expected = 0.65 / positions**2 if click_model == "trust" else 0.1 / positions
    assert (glm.parameters.compute_mean_curve(log) * fit.trust_bias.beta)[:6] == pytest.approx(expected[:6], rel=0.15)


def test_uncached_projections_give_the_same_fit(monkeypatch):
    simulation = simulated("ranking")
    cached = fit_glm(simulation)[0].parameters
    monkeypatch.setattr(design_matrix, "MAX_CACHED_CELLS", 0)
    monkeypatch.setattr(design_matrix, "CHUNK_CELLS", 64 * 700)
    model = fit_glm(simulation)[0].parameters
    for name in ("theta", "relevance", "continuation_probability"):
        assert getattr(model, name) == pytest.approx(getattr(cached, name), rel=1e-3)
