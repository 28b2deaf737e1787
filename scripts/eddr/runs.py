"""One seed of each experiment. Errors and intervals are relative to the target's true value."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from cltr.click_models.parameters import compute_position_weights
from cltr.click_models.production import fit_production_scores
from cltr.click_models.simulator import Simulation, compute_gains, simulate_clicks
from cltr.data import ragged
from cltr.data.dataset import Dataset
from cltr.data.sources import SvmlightSource
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.inputs import EstimatorInputs
from cltr.evaluation.predictions import Predictions
from cltr.evaluation.verdict import Evaluation
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.policies.policy import DeterministicPolicy, MixturePolicy, Policy
from scripts.config import build_config
from scripts.eddr.environment import DEPTH, STRUCTURES, sample_environment
from scripts.eddr.paper_fit import compute_paper_estimates, estimate_with_item_features

COMPARED_ESTIMATORS = ("default", "pooled_dr", "ed_dr", "iips", "rips", "cascade_dr")
UNIFORM_POSITION_WEIGHTS = np.ones(DEPTH)


class RunResult(TypedDict):
    errors: dict[str, float]  # by estimator
    interval: NotRequired[list[float]]  # of the default estimator's error


def compare_estimators(seed: int, **setting: Any) -> RunResult:
    """Compare cltr's estimators with the paper's fit. `setting` holds the environment's arguments."""
    environment = sample_environment(seed, **setting)
    evaluation = Evaluation.from_log(
        environment.candidates, environment.log, environment.target, UNIFORM_POSITION_WEIGHTS
    )
    paper_estimate = compute_paper_estimates(environment, setting.get("structure", "E3"))["ed_dr"]
    return _compute_errors(evaluation, environment.target_value, paper_estimate)


def compare_structures(seed: int, structure: str) -> RunResult:
    """Run the paper's fit under each assumed structure, where the true one is `structure`."""
    environment = sample_environment(seed, structure=structure)
    return {
        "errors": {
            name: compute_paper_estimates(environment, name)["ed_dr"] / environment.target_value - 1
            for name in STRUCTURES
        }
    }


def compare_corrupted_models(seed: int, examination: float = 0.0, relevance: float = 0.0) -> RunResult:
    """Run the estimators on the true model, with these shares of uniform noise in its examination and relevance."""
    environment, rng = sample_environment(seed), np.random.default_rng([seed, 1])

    def add_noise(values: np.ndarray, share: float) -> np.ndarray:
        return (1 - share) * values + share * rng.uniform(0.05, 1, len(values))

    model = replace(
        environment.true_model,
        theta=add_noise(environment.true_model.theta, examination),
        continuation_probability=add_noise(environment.true_model.continuation_probability, examination),
        relevance=add_noise(environment.true_model.relevance, relevance),
    )
    logging = LoggingPolicy.from_log(
        IndexedLog.from_log(environment.log, environment.candidates), environment.candidates
    )
    weights = ImportanceWeights(environment.candidates, logging, environment.target, UNIFORM_POSITION_WEIGHTS)
    predictions = Predictions.from_model(weights, model)
    inputs = EstimatorInputs(weights, predictions, predictions, np.zeros(1, int))
    estimates = _run_estimators(inputs, ("dm", "le_iips", "ed_dr", "pooled_dr"))
    return {"errors": {name: value / environment.target_value - 1 for name, value in estimates.items()}}


def compute_verdict(seed: int, uplift: float, **setting: Any) -> str:
    """Return the verdict on the paper's target, mixed with the best or worst ranking for at most this true `uplift`."""
    environment = sample_environment(seed, **setting)
    mixture_value = environment.logging_value + uplift * environment.target_value
    scores = environment.target_scores * (1 if mixture_value > environment.target_value else -1)
    share = min(
        (mixture_value - environment.target_value)
        / (environment.compute_value(scores, 0.0) - environment.target_value),
        1.0,
    )
    target = MixturePolicy(environment.target, DeterministicPolicy(scores), share)
    return Evaluation.from_log(environment.candidates, environment.log, target, UNIFORM_POSITION_WEIGHTS).verdict


def compute_null_verdict(seed: int, directory: Path, click_model: str) -> str:
    """Return the verdict on the zero-uplift mixture of the best and worst reorderings of a deterministic log."""
    simulation = _simulate_log(seed, directory, click_model, "deterministic")
    candidates, log = simulation.dataset.candidates, simulation.dataset.log
    shown_bonus = 100.0 * (ragged.compute_ranks(simulation.production_scores, candidates.offsets) < log.depth)
    best, worst = (
        DeterministicPolicy(shown_bonus + sign * simulation.simulator.parameters.relevance) for sign in (1, -1)
    )
    high, low, logged = (_compute_true_value(simulation, policy) for policy in (best, worst, simulation.policy))
    target = MixturePolicy(best, worst, (high - logged) / (high - low))
    return Evaluation.from_log(candidates, log, target, compute_position_weights("dcg", log.depth)).verdict


def compare_on_judged_set(seed: int, directory: Path, click_model: str) -> RunResult:
    """Compare the estimators on the judged set in `directory`. The target is a linear ranker fitted on all labels."""
    simulation = _simulate_log(seed, directory, click_model, "plackett_luce")
    candidates, log = simulation.dataset.candidates, simulation.dataset.log
    gains, queries = compute_gains(simulation.dataset, graded=False), np.arange(candidates.query_count)
    target = DeterministicPolicy(fit_production_scores(candidates, gains, queries, 1.0, np.random.default_rng(0)))
    evaluation = Evaluation.from_log(candidates, log, target, compute_position_weights("dcg", log.depth))
    structure = {"pbm": "E1", "trust": "E1", "contextual": "E2"}.get(click_model, "E3")
    paper_estimate = estimate_with_item_features(evaluation.importance_weights, structure)
    return _compute_errors(evaluation, _compute_true_value(simulation, target), paper_estimate)


def _run_estimators(inputs: EstimatorInputs, names: tuple[str, ...]) -> dict[str, float]:
    estimators = build_config({"evaluation.estimators": names}).evaluation.estimators
    return {name: estimator.estimate_value(inputs).terms.mean() for name, estimator in estimators.items()}


def _compute_errors(evaluation: Evaluation, target_value: float, paper_estimate: float) -> RunResult:
    estimates = _run_estimators(evaluation.inputs, COMPARED_ESTIMATORS)
    return {
        "errors": {name: value / target_value - 1 for name, value in ({"paper": paper_estimate} | estimates).items()},
        "interval": [bound / target_value - 1 for bound in evaluation.value[1:]],
    }


@cache
def _read_judged_set(directory: Path) -> Dataset:
    return SvmlightSource(path=str(directory)).read_dataset()


def _simulate_log(seed: int, directory: Path, click_model: str, logging_policy: str) -> Simulation:
    options = {"clicks": click_model, "clicks.sessions": 4000, "logging": logging_policy, "logging.top_k": DEPTH}
    config = build_config(options)
    return simulate_clicks(_read_judged_set(directory), config.clicks, config.logging, seed)


def _compute_true_value(simulation: Simulation, policy: Policy) -> float:
    indexed_log = IndexedLog.from_log(simulation.dataset.log, simulation.dataset.candidates)
    position_weights = compute_position_weights("dcg", indexed_log.log.depth)
    values = simulation.simulator.parameters.compute_policy_value(policy, indexed_log.candidate_sets, position_weights)
    return float(np.average(values, weights=indexed_log.session_counts))
