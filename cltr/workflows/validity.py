"""The stage that checks, before any estimate, whether a log can support a verdict."""

from dataclasses import dataclass, replace

import numpy as np

from cltr.click_models.clicked_sessions import has_only_clicked_sessions, has_unclicked_deficit
from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import IngestionReport
from cltr.data.subset import restrict_candidates
from cltr.data.validity.logging_columns import find_propensity_error, is_shuffled_uniformly
from cltr.data.validity.row_selection import has_click_dependent_length, has_only_clicked_rows, has_sampled_negatives
from cltr.errors import InputError

# Trades the power of the checks against their time.
MAX_CHECKED_IMPRESSIONS = 400_000
# A curve rises steeply if a later position is examined this many times as often as the first two.
MAX_CURVE_RISE = 1.3
_LOG_EVERY_ROW = "Log every result that was served, whether or not it was viewed or clicked"


@dataclass(frozen=True)
class Validity:
    failure: str | None = None  # why the log supports no verdict, and what to log
    has_selected_rows: bool = False  # the failure also biases the curve and any ranker
    clicked_only: bool = False  # sessions without a click were dropped
    has_unclicked_deficit: bool = False  # some of them may have been, so a verdict must hold in that case too


def check_log(
    candidates: Candidates, log: ClickLog, reading: IngestionReport, cutoff: int | None
) -> tuple[ClickLog, Validity]:
    """Return `log` with the columns that fail their check disabled, and what the log can support.

    Args:
        candidates: The rows that `log` indexes.
        log: The whole log, before any cutoff.
        reading: Receives a note for each column that is not used.
        cutoff: The deepest position that the command uses, if it has one.
    """
    sample = log.sample_sessions(MAX_CHECKED_IMPRESSIONS)
    if has_only_clicked_rows(sample):
        raise InputError(
            f"Every row of {reading.source} is a click, or nearly so, and clicks alone cannot separate position from "
            f"relevance. {_LOG_EVERY_ROW}."
        )
    clicked_only = has_only_clicked_sessions(sample)
    has_deficit = not clicked_only and has_unclicked_deficit(sample)
    candidates, sample, _ = restrict_candidates(candidates, sample.truncate_depth(cutoff))
    if not sample.clicks.any():
        return log, Validity()
    if failure := _find_row_selection(candidates, sample):
        return log, Validity(failure, has_selected_rows=True)
    if error := find_propensity_error(sample, candidates, clicked_only=clicked_only):
        reading.notes.append(
            f"`propensity` was not used, since it cannot be the probability of this item at this position: {error}."
        )
        log, sample = replace(log, propensities=None), replace(sample, propensities=None)
    if not is_shuffled_uniformly(sample, candidates, clicked_only=clicked_only):
        reading.notes.append(
            "The lists flagged `randomized` are not shuffled uniformly: an item's position in them depends on the "
            "item. They count as logged rankings, and not as a uniform policy."
        )
        log, sample = replace(log, uniform_shuffles=False), replace(sample, uniform_shuffles=False)
    return log, Validity(
        _find_rising_curve(candidates, sample), clicked_only=clicked_only, has_unclicked_deficit=has_deficit
    )


def _find_row_selection(candidates: Candidates, log: ClickLog) -> str | None:
    if log.single_rows:
        return None
    if has_sampled_negatives(log):
        return f"Unclicked rows were subsampled, so rows are in this log because they were clicked. {_LOG_EVERY_ROW}."
    if has_click_dependent_length(log, candidates):
        depth = int(log.positions[log.offsets[1:] - 1].min()) + 1
        alternative = f", or set cutoff={depth} to use the positions that every list has" if depth > 2 else ""
        return (
            "A list's length depends on its clicks, as when lists are cut after the last click, or rows are logged "
            f"as they scroll into view and users stop after a click. {_LOG_EVERY_ROW}{alternative}. "
            "If the device or layout sets the length, log it as `context`."
        )
    return None


def _find_rising_curve(candidates: Candidates, log: ClickLog) -> str | None:
    counts = np.bincount(log.positions)
    positions = np.flatnonzero(counts)
    click_counts = np.bincount(log.positions, log.clicks)[positions]
    rates, errors = click_counts / counts[positions], np.sqrt(click_counts) / counts[positions]
    # The click rates are a cheap screen. A poor logging ranker makes them rise too, so the curve decides.
    if not ((rates - 2 * errors)[2:] > rates[:2].max()).any():
        return None
    glm = ExaminationGLM.fit(DesignMatrix(candidates, log), log)
    lower_bounds, curve = glm.compute_curve_interval(log)[0], glm.parameters.compute_mean_curve(log)
    rises = lower_bounds[positions[2:]] / curve[positions[:2]].max()
    if rises.max() <= MAX_CURVE_RISE:
        return None
    return (
        f"Examination rises down the page: position {positions[2 + rises.argmax()] + 1} is examined at least "
        f"{rises.max():.1f} times as often as the top. Log the position at which the user saw each item, counted from "
        "the top, and every served row."
    )
