"""Off-policy evaluation of a target on a command's log."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cltr.click_models.clicked_sessions import weight_clicked_sessions
from cltr.click_models.parameters import ClickParameters, ExaminationParameters, compute_position_weights
from cltr.config.schema import EvaluateConfig
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.data.subset import restrict_candidates
from cltr.evaluation.diagnostics import build_advice, compute_diagnostics
from cltr.evaluation.intervals import Interval
from cltr.evaluation.verdict import MIN_CLICKS, EstimateRow, Evaluation, FoldedLog
from cltr.report.schema import EvaluationResult, TrueValues
from cltr.workflows.source import ClickSource

MIN_SESSIONS = 10
_DEFICIT_ADVICE = (
    "Fewer sessions lack a click than the click rates imply, so the interval also allows for such sessions having been "
    "subsampled. If they were, log all of them or none."
)


def evaluate_policy(
    source: ClickSource,
    log: ClickLog,
    score_rows: Callable[[Array], Array],
    config: EvaluateConfig,
    *,
    target_name: str | None = None,
    failure: str | None = None,
    notes: Sequence[str] = (),
) -> EvaluationResult:
    """Compare the target policy with the logging policy.

    Args:
        source: The whole input.
        log: The sessions of `source.log` to evaluate on. None of them may have trained or selected the target.
        score_rows: Maps [rows] indices into `source.candidates` to the target's [rows] scores.
        config: Supplies the target's policy, the propensity estimator and the evaluation options.
        target_name: Describes the target in the diagnostics.
        failure: A reason to withhold the verdict.
        notes: Appended to the advice.
    """
    assert source.dataset.log is not None
    scope = "shown_items" if source.dataset.log.shown_only else "all_candidates"
    failure = source.validity.failure or failure
    if failure is None and (log.session_count < MIN_SESSIONS or not log.clicks.any()):
        failure = f"{log.session_count:,} sessions with {log.clicks.sum():,} clicks are too few to evaluate on."
    if failure is not None:
        missing = EstimateRow(value=None, low=None, high=None, ess=None, reason="see the verdict.")
        return EvaluationResult(
            scope=scope,
            clicked_sessions_only=source.validity.clicked_only,
            verdict="cannot tell",
            uplift=Interval(math.nan, math.nan, math.nan),
            estimates=dict.fromkeys(("default", "ed_dr", "iips"), missing),
            advice=[failure, *notes],
            failure=failure,
        )

    options = config.evaluation
    sample = source.condition_on_filter(log.sample_sessions(options.max_impressions))
    evaluation, queries, rows = _cross_fit(source, sample, score_rows, config)
    if source.validity.has_unclicked_deficit and sample.clicks.sum() >= MIN_CLICKS:
        clicked = weight_clicked_sessions(source.candidates, sample)
        uplift = _cross_fit(source, clicked, score_rows, config)[0].uplift
        per_logged_session = Interval(*(end * clicked.session_count / sample.session_count for end in uplift))
        evaluation = replace(evaluation, alternative_uplift=per_logged_session)
        notes = [*notes, _DEFICIT_ADVICE] if evaluation.verdict == "cannot tell" else notes
    advice = build_advice(evaluation)
    if len(log.rows) > options.max_impressions:
        advice.append(
            f"The estimates use {sample.session_count:,} evenly spaced sessions of {log.session_count:,}. "
            "Raise evaluation.max_impressions to use more."
        )
    return EvaluationResult(
        scope=scope,
        clicked_sessions_only=source.validity.clicked_only,
        verdict=evaluation.verdict,
        uplift=evaluation.uplift,
        estimates=evaluation.tabulate_estimates(options.estimators),
        advice=[*advice, *notes],
        logging_value=evaluation.logging_value,
        diagnostics=compute_diagnostics(evaluation, config.position_weights, target_name),
        true_values=_compute_true_values(source, config, evaluation, queries, rows),
        cross_fit=evaluation,
    )


def _cross_fit(
    source: ClickSource, log: ClickLog, score_rows: Callable[[Array], Array], config: EvaluateConfig
) -> tuple[Evaluation, Array, Array]:
    """Return the evaluation on `log`, and the indices of its queries and rows in `source.candidates`."""
    propensities, depth = source.estimate_propensities(config.examination, log), source.log.depth
    candidates, log, rows = restrict_candidates(source.candidates, log)
    queries, fixed = source.candidates.query_of_row[rows[candidates.offsets[:-1]]], propensities.examination
    evaluation = Evaluation.from_folded_log(
        FoldedLog.from_log(candidates, log, depth, config.evaluation.folds),
        config.target.policy.create_policy(score_rows(rows)),
        compute_position_weights(config.position_weights, depth),
        fixed_examination=None if fixed is None else _restrict_examination(fixed, queries, rows, depth),
        alternative_curves=propensities.bounds,
        clip=config.evaluation.clip,
    )
    return evaluation, queries, rows


def _restrict_examination(
    model: ClickParameters | ExaminationParameters, queries: Array, rows: Array, depth: int
) -> ExaminationParameters:
    theta = model.theta if model.theta.ndim == 1 else model.theta[queries]
    continuation = model.continuation_probability
    return ExaminationParameters(theta[..., :depth], None if continuation is None else continuation[rows])


def _compute_true_values(
    source: ClickSource, config: EvaluateConfig, evaluation: Evaluation, queries: Array, rows: Array
) -> TrueValues | None:
    if source.simulation is None:
        return None
    model, weights, depth = source.simulation.simulator.parameters, evaluation.importance_weights, source.log.depth
    examination = _restrict_examination(model, queries, rows, depth)
    trust_bias = model.trust_bias and model.trust_bias.truncate_depth(depth)
    truth = ClickParameters(examination.theta, model.relevance[rows], examination.continuation_probability, trust_bias)
    values = (
        truth.compute_policy_value(policy, weights.indexed_log.candidate_sets, weights.position_weights)
        for policy in (weights.target, config.logging.create_policy(source.simulation.production_scores[rows]))
    )
    return TrueValues(*(float(np.average(value, weights=weights.indexed_log.session_counts)) for value in values))
