"""The parts of a report that several commands share."""

import numpy as np

from cltr.click_models.glm import ExaminationGLM
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Dataset
from cltr.data.ragged import Array
from cltr.propensity.drift import detect_drift
from cltr.report.schema import CurveInterval, DataSummary, PositionBias

# A mean curve is computed on evenly spaced sessions above this size, which trades precision for time.
MAX_CURVE_IMPRESSIONS = 2_000_000


def summarize_data(dataset: Dataset) -> DataSummary:
    """Count the sessions, queries, rows and clicks of a dataset that has a log."""
    assert dataset.log is not None
    return DataSummary(
        sessions=dataset.log.session_count,
        queries=int(dataset.candidates.query_codes.max()) + 1,
        rows=dataset.ingestion_report.rows,
        clicks=int(np.count_nonzero(dataset.log.clicks)),
        features=list(dataset.candidates.feature_names),
    )


def summarize_position_bias(
    glm: ExaminationGLM,
    fitted_log: ClickLog,
    candidates: Candidates,
    log: ClickLog,
    true_examination: Array | None = None,
) -> PositionBias:
    """Average a fitted GLM's examination by position, and test it for drift.

    Args:
        glm: The fitted model.
        fitted_log: The sessions to average over, whose rows index the GLM's own candidates.
        candidates: The candidates that `log` indexes.
        log: The whole log, which sets the depth of the curves and is tested for drift.
        true_examination: [positions] a simulation's mean curve.
    """
    fitted_candidates, sample = glm.design.candidates, fitted_log.sample_sessions(MAX_CURVE_IMPRESSIONS)

    def pad_curve(curve: Array) -> Array:
        return np.pad(curve, (0, log.depth - len(curve)), constant_values=np.nan)

    examination, by_context = pad_curve(glm.parameters.compute_mean_curve(sample)), {}
    interval = (
        CurveInterval(*map(pad_curve, glm.compute_curve_interval(sample))) if glm.fixed_examination is None else None
    )
    if fitted_candidates.contexts is not None:
        contexts = fitted_candidates.contexts[sample.queries]
        for context in np.intersect1d(contexts, glm.design.fitted_contexts):
            curve = glm.parameters.compute_mean_curve(sample.select_sessions(contexts == context))
            by_context[fitted_candidates.context_names[context]] = pad_curve(curve)
    drift = detect_drift(candidates, log, examination)
    return PositionBias(examination, by_context, drift, interval, true_examination)
