from dataclasses import replace

import numpy as np
import pytest

from cltr.click_models.parameters import ExaminationParameters, compute_position_weights
from cltr.evaluation.diagnostics import build_advice
from cltr.evaluation.intervals import Clusters
from cltr.evaluation.verdict import Evaluation, FoldedLog
from cltr.policies.policy import DeterministicPolicy, PlackettLucePolicy, create_uniform_policy
from scripts.eddr.environment import sample_environment
from tests.builders import judged_set, simulated
from tests.evaluation.builders import ESTIMATORS

ALPHA = compute_position_weights("dcg", 10)


def evaluate_target(simulation, target, log=None, **options) -> Evaluation:
    depth = simulation.dataset.log.depth
    folded_log = FoldedLog.from_log(simulation.dataset.candidates, log or simulation.dataset.log, depth)
    return Evaluation.from_folded_log(folded_log, target, ALPHA[:depth], **options)


def compute_true_value(simulation, evaluation: Evaluation):
    indexed_log, target = evaluation.importance_weights.indexed_log, evaluation.importance_weights.target
    values = simulation.simulator.parameters.compute_policy_value(
        target, indexed_log.candidate_sets, ALPHA[: indexed_log.log.depth]
    )
    return np.average(values, weights=indexed_log.session_counts)


def select_estimators(*names):
    return {name: ESTIMATORS[name] for name in names}


def create_relevance_policy(simulation, sign=1):
    return DeterministicPolicy(sign * simulation.simulator.parameters.relevance + 0.01 * simulation.production_scores)


@pytest.mark.parametrize("click_model", ["pbm", "contextual", "ranking", "cascade", "dbn", "trust"])
def test_default_estimate_is_accurate_without_knowing_the_click_model(click_model):
    simulation = simulated(click_model, sessions=30_000)
    evaluation = evaluate_target(simulation, create_relevance_policy(simulation))
    assert evaluation.value.value == pytest.approx(compute_true_value(simulation, evaluation), rel=0.03)
    assert evaluation.verdict == "better"


def test_verdict_is_worse_for_uniform_target_and_inconclusive_for_logging_policy():
    simulation = simulated(sessions=10_000)
    assert evaluate_target(simulation, create_uniform_policy(len(simulation.production_scores))).verdict == "worse"
    assert evaluate_target(simulation, PlackettLucePolicy(simulation.production_scores)).verdict == "cannot tell"


def test_every_estimator_has_an_interval_around_its_value():
    simulation = simulated(sessions=5000, top_k=3)
    target = PlackettLucePolicy(simulation.production_scores + simulation.simulator.parameters.relevance)
    evaluation = evaluate_target(simulation, target)
    rows = evaluation.tabulate_estimates(ESTIMATORS)
    assert list(rows) == ["default", *(name for name in ESTIMATORS if name != "default")]
    for name, row in rows.items():
        assert row["low"] < row["value"] < row["high"], name
        assert row["value"] == pytest.approx(compute_true_value(simulation, evaluation), rel=0.06), name
        assert 0 < row["ess"] <= 5000


def test_verdict_under_deterministic_logging_holds_for_every_plausible_curve():
    simulation = simulated(policy="deterministic", top_k=None, dataset=judged_set(items=10))
    # The reversed ranking's estimated uplift is positive under a steep curve, and negative under a flat one.
    reversed_evaluation = evaluate_target(simulation, DeterministicPolicy(-simulation.production_scores))
    assert not reversed_evaluation.is_identified
    assert reversed_evaluation.verdict == "cannot tell"
    assert (
        reversed_evaluation.value.low
        < compute_true_value(simulation, reversed_evaluation)
        < reversed_evaluation.value.high
    )
    assert "cannot identify examination" in " ".join(build_advice(reversed_evaluation))
    true_examination = ExaminationParameters(simulation.simulator.parameters.theta)
    assert (
        evaluate_target(
            simulation, DeterministicPolicy(-simulation.production_scores), fixed_examination=true_examination
        ).verdict
        == "worse"
    )
    assert evaluate_target(simulation, create_relevance_policy(simulation)).verdict == "better"
    assert evaluate_target(simulation, DeterministicPolicy(simulation.production_scores)).verdict == "cannot tell"


def test_unshown_items_count_as_deficient_support_and_widen_the_interval():
    simulation = simulated(policy="swap", top_k=3)
    evaluation = evaluate_target(simulation, DeterministicPolicy(-simulation.production_scores))
    row = evaluation.tabulate_estimates({})["default"]
    assert row["uncovered"] == pytest.approx(1)
    assert row["low"] <= 0 and row["high"] > ALPHA[:3] @ [1, 1 / 2, 1 / 3] * 0.95
    assert evaluation.verdict == "cannot tell"
    assert "100% of the target's exposure" in " ".join(build_advice(evaluation))


def test_single_session_queries_without_logging_scores_have_deficient_support():
    world = sample_environment(0, structure="E1", sessions=1000)
    evaluation = Evaluation.from_log(
        replace(world.candidates, logging_scores=None), world.log, world.target, np.ones(5)
    )
    rows = evaluation.tabulate_estimates(select_estimators("iips", "ed_dr"))
    assert min(rows["iips"]["uncovered"], rows["ed_dr"]["uncovered"]) > 0.8
    assert all(row["low"] < world.target_value < row["high"] for row in rows.values())


def test_estimators_that_need_ranking_probabilities_are_unavailable_with_propensities():
    simulation = simulated(sessions=5000)
    exact = evaluate_target(simulation, create_relevance_policy(simulation))
    log = replace(simulation.dataset.log, propensities=exact.importance_weights.logging_policy.marginals)
    table = Evaluation.from_log(
        replace(simulation.dataset.candidates, logging_scores=None), log, exact.importance_weights.target, ALPHA
    ).tabulate_estimates(ESTIMATORS)
    missing = {name for name, row in table.items() if row["value"] is None}
    assert missing == {"ips", "rips", "snips", "snrips", "dr", "cascade_dr", "aips", "pooled_dr"}
    assert "logging_score" in table["ips"]["reason"]
    assert table["iips"]["value"] == pytest.approx(exact.tabulate_estimates(select_estimators("iips"))["iips"]["value"])


def test_value_is_in_units_of_logged_rewards():
    simulation = simulated(sessions=20_000)
    log, prices = simulation.dataset.log, np.random.default_rng(0).uniform(1, 50, len(simulation.production_scores))
    evaluation = evaluate_target(
        simulation, create_relevance_policy(simulation), replace(log, rewards=log.clicks * prices[log.rows])
    )
    reward_model = replace(
        simulation.simulator.parameters, relevance=simulation.simulator.parameters.relevance * prices
    )
    reward_simulation = replace(simulation, simulator=replace(simulation.simulator, parameters=reward_model))
    assert evaluation.value.value == pytest.approx(compute_true_value(reward_simulation, evaluation), rel=0.03)


def test_advice_reports_a_dominant_user():
    simulation = simulated(sessions=3000)
    users = np.where(np.arange(3000) % 2, 0, np.arange(3000) // 2).astype(np.int32)
    evaluation = evaluate_target(
        simulation, create_relevance_policy(simulation), replace(simulation.dataset.log, users=users)
    )
    assert "bots" in " ".join(build_advice(evaluation))


@pytest.mark.parametrize("two_way", [False, True])
def test_clustered_intervals_have_nominal_coverage(two_way):
    rng, covered, naive = np.random.default_rng(0), 0, 0
    queries, users = rng.integers(40, size=(2, 2000))
    for _ in range(400):
        terms = rng.normal(size=40)[queries] + two_way * rng.normal(size=40)[users] + rng.normal(size=2000)
        clustered = Clusters((queries, users)[: 1 + two_way]).compute_interval(terms)
        independent = Clusters().compute_interval(terms)
        covered += clustered.low < 0 < clustered.high
        naive += independent.low < 0 < independent.high
    assert 0.92 < covered / 400 < 0.99
    assert naive / 400 < 0.5


def test_default_partly_corrects_bias_from_the_item_below():
    world = sample_environment(0, structure="E1", sessions=15_000, below=1.0)
    evaluation = Evaluation.from_log(world.candidates, world.log, world.target, np.ones(5))
    table = evaluation.tabulate_estimates(select_estimators("ed_dr"))
    assert abs(table["default"]["value"] - world.target_value) < abs(table["ed_dr"]["value"] - world.target_value) * 0.7
