from itertools import permutations, product

import numpy as np
import pytest

from cltr.click_models.parameters import ClickParameters
from cltr.evaluation import estimators
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import PlackettLuceLogging
from cltr.policies.policy import PlackettLucePolicy
from tests.builders import make_candidates, make_log
from tests.evaluation.builders import ESTIMATORS, build_inputs, compute_value

RANKINGS = np.array(list(permutations(range(4), 3)))


def build_model(parameters):
    return ClickParameters(*(np.array(parameters[name], float) for name in ("theta", "relevance", "carry")))


def build_example_inputs(worked, log, model, clip=None):
    policies, candidates = worked["policies"], make_candidates([4])
    logging_policy = PlackettLucePolicy(np.array(policies["logging_scores"]))
    logging = PlackettLuceLogging(logging_policy, IndexedLog.from_log(log, candidates))
    target = PlackettLucePolicy(np.array(policies["target_scores"], float))
    importance = ImportanceWeights(candidates, logging, target, np.array(policies["position_weights"]), clip)
    return build_inputs(importance, model)


def compute_ranking_probability(scores, ranking):
    weights = np.exp(scores)
    return np.prod(weights[ranking] / (weights.sum() - np.cumsum(weights[ranking]) + weights[ranking]))


def compute_expectation(worked, example, name):
    """Return the estimator's exact compute_expectation over all rankings and click vectors."""
    rankings, clicks = map(np.array, zip(*product(RANKINGS, product([0, 1], repeat=3)), strict=True))
    log = make_log(rankings, clicks)
    rates = build_model(example["true_model"]).predict_clicks(log).reshape(-1, 3)
    probabilities = np.where(clicks, rates, 1 - rates).prod(axis=1)
    probabilities *= [
        compute_ranking_probability(worked["policies"]["logging_scores"], ranking) for ranking in rankings
    ]
    inputs = build_example_inputs(worked, log, build_model(example["fitted_model"]))
    return probabilities @ ESTIMATORS[name].estimate_value(inputs).terms


def test_estimates_match_worked_example(worked):
    example = worked["fixed_log"]
    inputs = build_example_inputs(
        worked, make_log(example["rankings"], example["clicks"]), build_model(example["fitted_model"])
    )
    values = {name: compute_value(name, inputs) for name in example["estimates"]}
    assert values == pytest.approx(example["estimates"])


@pytest.mark.parametrize("index", range(4))
def test_biases_match_worked_examples(worked, index):
    example = worked["expectations"][index]
    biases = {name: compute_expectation(worked, example, name) - example["true_value"] for name in example["bias"]}
    assert biases == pytest.approx(example["bias"], abs=1e-6)


@pytest.mark.parametrize(("name", "index"), [("cascade_dr", 1), ("dr", 2), ("dr_iips", 2)])
def test_doubly_robust_estimators_are_unbiased_under_misspecified_model(worked, name, index):
    example = worked["expectations"][index]
    assert compute_expectation(worked, example, name) == pytest.approx(example["true_value"], abs=1e-6)


def test_clip_bounds_the_weights(worked):
    example = worked["fixed_log"]
    log, model = make_log(example["rankings"], example["clicks"]), build_model(example["fitted_model"])
    for name in ("ips", "rips", "iips", "ed_dr", "pooled_dr"):
        assert ESTIMATORS[name].estimate_value(build_example_inputs(worked, log, model)).weights.max() > 1.5
        assert ESTIMATORS[name].estimate_value(build_example_inputs(worked, log, model, clip=1.5)).weights.max() == 1.5


def test_aips_selects_prefix_weights_only_if_examination_depends_on_items_above(worked):
    rng = np.random.default_rng(0)
    probabilities = [compute_ranking_probability(worked["policies"]["logging_scores"], ranking) for ranking in RANKINGS]
    rankings = rng.choice(RANKINGS, 200_000, p=probabilities)
    for continuation_probability, expected in (([1.0] * 4, "iips"), ([0.05, 1.0, 1.0, 1.0], "rips")):
        model = ClickParameters(
            np.array([1.0, 0.8, 0.6]), np.array([0.9, 0.6, 0.3, 0.1]), np.array(continuation_probability)
        )
        log = make_log(rankings)
        log.clicks[:] = rng.random(len(log.rows)) < model.predict_clicks(log)
        inputs = build_example_inputs(worked, log, model)
        assert compute_value("aips", inputs) == pytest.approx(compute_value(expected, inputs), rel=1e-3)
    assert compute_value("iips", inputs) > 1.05 * compute_value("rips", inputs)


def test_estimates_agree_with_obp():
    ope = pytest.importorskip("obp.ope")
    rng, (sessions, depth, items) = np.random.default_rng(0), (300, 3, 5)
    positions, offsets = np.tile(np.arange(depth), sessions), np.arange(sessions + 1) * depth
    rewards = rng.integers(2, size=sessions * depth)
    common_arguments = {"slate_id": np.repeat(np.arange(sessions), depth), "position": positions}
    clicks = estimators.Clicks(rewards, np.ones(len(rewards)), offsets)
    actions, choices = rng.integers(items, size=len(rewards)), rng.dirichlet(np.ones(items), len(rewards))
    steps = choices[np.arange(len(rewards)), actions]
    logging_steps = rng.uniform(0.1, 0.9, len(rewards))
    target, logging = (values.reshape(-1, depth).cumprod(axis=1).ravel() for values in (steps, logging_steps))
    ranking_probabilities = [np.repeat(values[depth - 1 :: depth], depth) for values in (target, logging)]
    prefix_weights = estimators.ratio(target, logging)
    cases = {
        "Standard": (
            estimators.ips_weights(prefix_weights, offsets),
            {"evaluation_policy_pscore": ranking_probabilities[0], "pscore": ranking_probabilities[1]},
        ),
        "Independent": (
            steps / logging_steps,
            {"evaluation_policy_pscore_item_position": steps, "pscore_item_position": logging_steps},
        ),
        "RewardInteraction": (prefix_weights, {"evaluation_policy_pscore_cascade": target, "pscore_cascade": logging}),
    }
    for name, (weights, inputs) in cases.items():
        plain, normalised = (getattr(ope, f"{form}Slate{name}IPS")(len_list=depth) for form in ("", "SelfNormalized"))
        assert estimators.weighted(clicks, weights).values.mean() == pytest.approx(
            plain.estimate_policy_value(reward=rewards, **common_arguments, **inputs)
        )
        actual = estimators.self_normalised(clicks, weights, positions).values.mean()
        assert actual == pytest.approx(normalised.estimate_policy_value(reward=rewards, **common_arguments, **inputs))

    q_values = rng.random((len(rewards), items))
    reference = ope.SlateCascadeDoublyRobust(len_list=depth, n_unique_action=items).estimate_policy_value(
        reward=rewards,
        action=actions,
        q_hat=q_values.ravel(),
        evaluation_policy_action_dist=choices.ravel(),
        **common_arguments,
        **cases["RewardInteraction"][1],
    )
    actual = estimators.cascade_dr(
        clicks, prefix_weights, q_values[np.arange(len(rewards)), actions], (q_values * choices).sum(axis=1)
    )
    assert actual.values.mean() == pytest.approx(reference)
