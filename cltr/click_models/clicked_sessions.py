"""Conditioning on the filter of a log that keeps only the sessions with a click.

Each session gets the weight w = N / μ̂: its click count over the count that the model expects from its ranking. This
is the maximum-likelihood value of a Poisson effect for the session. A session without a click would have w = 0, so
every sum over the filtered log equals that over the complete log.
"""

from dataclasses import replace

import numpy as np

from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog

MAX_UNCLICKED_SHARE = 0.005
MIN_EXPECTED_UNCLICKED = 10
MAX_DEFICIT_RATIO, MIN_Z_SCORE = 0.85, 4.5
ITERATION_COUNT = 4


def has_only_clicked_sessions(log: ClickLog) -> bool:
    """Whether almost no session lacks a click, although the click rates by position imply that many should."""
    observed, expected = _count_unclicked_sessions(log)
    max_count = MAX_UNCLICKED_SHARE * log.session_count
    return not log.single_rows and observed <= max_count and expected > max(MIN_EXPECTED_UNCLICKED, 2 * max_count)


def has_unclicked_deficit(log: ClickLog) -> bool:
    """Whether too few sessions lack a click, as if those were subsampled, or users often stopped after a click.

    The log cannot distinguish the two. If no session has two clicks, the filter would not depend on the ranking.
    """
    observed, expected = _count_unclicked_sessions(log)
    is_significant = observed < min(MAX_DEFICIT_RATIO * expected, expected - MIN_Z_SCORE * expected**0.5)
    return is_significant and bool(ragged.sum_segments(log.clicks, log.offsets).max() > 1)


def weight_clicked_sessions(candidates: Candidates, log: ClickLog) -> ClickLog:
    """Return the sessions of `log` that have a click, with `session_weights` fitted alternately with the click model.

    Args:
        candidates: The rows that `log` indexes.
        log: A log with at least one click. `cutoff` may have removed the clicks of some sessions.
    """
    click_counts = ragged.sum_segments(log.clicks, log.offsets)
    log, click_counts = log.select_sessions(click_counts > 0), click_counts[click_counts > 0]
    weights = click_counts
    for _ in range(ITERATION_COUNT):
        weighted = replace(log, session_weights=weights)
        parameters = ExaminationGLM.fit(DesignMatrix(candidates, weighted), weighted).parameters
        weights = click_counts / ragged.sum_segments(parameters.predict_clicks(log), log.offsets)
    return replace(log, session_weights=weights)


def _count_unclicked_sessions(log: ClickLog) -> tuple[int, float]:
    """Return the observed count, and the expected count if clicks were independent at each position's rate."""
    rates = np.bincount(log.positions, log.clicks) / np.maximum(np.bincount(log.positions), 1)
    expected = np.multiply.reduceat(1 - rates[log.positions], log.offsets[:-1]).sum()
    return int(np.count_nonzero(ragged.sum_segments(log.clicks, log.offsets) == 0)), float(expected)
