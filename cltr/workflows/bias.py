"""`cltr bias`: estimates of a log's position bias."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from cltr.click_models.click_model import ClickModel
from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.trust_bias import fit_trust_bias
from cltr.config.schema import BiasConfig
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Dataset
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.propensity.advice import build_bias_advice, find_disagreement
from cltr.propensity.curve import ExaminationCurve
from cltr.propensity.curve_registry import bind_curve_estimators
from cltr.propensity.model_comparison import compare_click_models
from cltr.report.schema import BiasReport, CurveEstimate, MissingCurve, PositionBias, TrustBiasSummary
from cltr.threads import limit_blas_threads
from cltr.workflows import output_directory
from cltr.workflows.publish import publish_report
from cltr.workflows.source import ClickSource
from cltr.workflows.summaries import summarize_data, summarize_position_bias


@limit_blas_threads()
def bias(config: BiasConfig, *, quiet: bool = False) -> dict[str, Any]:
    """Write the report and the curve file under `config.out` if that is set, and return report.json's content.

    Args:
        config: The command's keys and components.
        quiet: Whether to print nothing.
    """
    output_directory.check_output_directory(config)
    source = ClickSource.load(config, quiet=quiet, cutoff=config.cutoff)
    source.raise_for_selected_rows()
    with output_directory.lock_output_directory(config) as directory:
        truth = (
            None if source.simulation is None else source.simulation.simulator.parameters.compute_mean_curve(source.log)
        )
        report = build_bias_report(
            source.dataset,
            source.condition_on_filter(source.log),
            truth,
            seed=config.seed,
            extra_models=[config.clicks],
        )
        if source.validity.failure:
            report = replace(report, advice=[source.validity.failure, *report.advice])
        curve = to_examination_curve(report.position_bias)
        return publish_report(report, directory, config, quiet=quiet, curve=curve)


def build_bias_report(
    dataset: Dataset,
    log: ClickLog | None,
    true_examination: Array | None = None,
    *,
    seed: int = 0,
    extra_models: Iterable[ClickModel] = (),
) -> BiasReport:
    """Fit the GLM, every propensity estimator and every click model.

    Args:
        dataset: The whole input.
        log: The sessions to fit on: `dataset.log` after any cutoff and weighting.
        true_examination: [positions] a simulation's mean curve.
        seed: Selects the held-out sessions on which the click models are compared.
        extra_models: Click models to compare besides the built-in ones.
    """
    if log is None or not log.clicks.any():
        raise InputError(
            f"{dataset.ingestion_report.source} has no clicks to measure position bias from. Give a click log."
        )
    candidates = dataset.candidates
    glm = ExaminationGLM.fit(DesignMatrix(candidates, log), log)
    position_bias = summarize_position_bias(glm, log, candidates, log, true_examination)
    try:
        click_models = compare_click_models(candidates, log, seed=seed, extra_models=extra_models)
    except InputError:
        click_models = {}
    curves = {name: _run_estimator(estimator) for name, estimator in bind_curve_estimators(candidates, log).items()}
    trust = _summarize_trust_bias(glm, position_bias.examination)
    interval, harvested = position_bias.examination_interval, curves["all_pairs"]
    disagreement = None
    if interval and isinstance(harvested, CurveEstimate) and harvested.low is not None and harvested.high is not None:
        disagreement = find_disagreement((interval.low, interval.high), (harvested.low, harvested.high))
    return BiasReport(
        ingestion=dataset.ingestion_report,
        data=summarize_data(dataset),
        position_bias=position_bias,
        identified=glm.is_identified,
        curves=curves,
        trust=trust,
        click_models=click_models,
        advice=build_bias_advice(
            click_models,
            is_identified=glm.is_identified,
            disagreement_position=disagreement,
            has_trust_bias=trust.detected,
            is_drifting=position_bias.drift is not None and position_bias.drift.drifting,
        ),
    )


def to_examination_curve(position_bias: PositionBias) -> ExaminationCurve:
    """Convert the GLM's curves for a curve file, with NaN for every non-finite value."""
    interval = position_bias.examination_interval
    assert interval is not None, "`cltr bias` never fixes the propensities"

    def mask_infinite(values: Array) -> Array:
        return np.where(np.isfinite(values), values, np.nan)

    values, low, high = map(mask_infinite, (position_bias.examination, interval.low, interval.high))
    by_context = {name: mask_infinite(curve) for name, curve in position_bias.examination_by_context.items()}
    return ExaminationCurve(values, low, high, by_context)


def _run_estimator(estimator: Callable[[], ExaminationCurve]) -> CurveEstimate | MissingCurve:
    try:
        curve = estimator()
    except InputError as error:
        return MissingCurve(None, str(error))
    return CurveEstimate(curve.values, curve.low, curve.high)


def _summarize_trust_bias(glm: ExaminationGLM, examination: Array) -> TrustBiasSummary:
    if np.isfinite(examination).sum() < 2:
        return TrustBiasSummary(detected=False, reason="the log has only one position.")
    fit = fit_trust_bias(glm)
    return TrustBiasSummary(fit.is_detected, examination * fit.trust_bias.alpha, examination * fit.trust_bias.beta)
