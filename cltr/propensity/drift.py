"""A score test for change in the examination curve over the time of a log.

It compares the clicks on one item of one query at one position between periods, so it is invariant to a change of
ranker or of query distribution. Each period has its own intercept, so it is also invariant to the overall click rate.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.special import chdtrc

from cltr.click_models.counts import ClickCounts
from cltr.click_models.fisher import build_membership_matrix
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.propensity.cells import group_items, renumber_densely, sample_whole_queries

PERIOD_COUNT = 4
SIGNIFICANCE_LEVEL = 0.01
MIN_RELATIVE_CHANGE = 0.05  # a very large log makes any change significant
_MAX_IMPRESSIONS = 2_000_000
_MIN_CLICKS = 100
_MIN_CLUSTERS = 40  # for the cluster-robust variance
_MAX_NEWTON_STEPS = 10
_TIMESTAMP_RANGE = 1e8, 1e10  # times in this range are labelled as Unix timestamps


@dataclass(frozen=True)
class DriftPeriod:
    """One time quantile of the sessions. The field names are keys of report.json."""

    label: str
    change: Array  # [depth] the period's curve divided by the whole log's
    examination: Array  # [depth]


@dataclass(frozen=True)
class DriftResult:
    """The test's result, or the `reason` that it could not run. The field names are keys of report.json."""

    p_value: float | None
    drifting: bool
    largest_change: float | None = None  # the largest ratio between two periods at one position, minus 1
    periods: list[DriftPeriod] | None = None
    reason: str | None = None


def detect_drift(candidates: Candidates, log: ClickLog, curve: Array) -> DriftResult | None:
    """Test whether examination differs between periods. Returns None for a log without times.

    Args:
        candidates: The candidates that `log` indexes.
        log: The sessions, in any order.
        curve: [log.depth] the whole log's examination, which each period's `change` multiplies.
    """
    if log.times is None or not log.session_count:
        return None
    depth, log = log.depth, sample_whole_queries(candidates, log, _MAX_IMPRESSIONS)
    assert log.times is not None
    boundaries = np.quantile(log.times, np.arange(1, PERIOD_COUNT) / PERIOD_COUNT)
    periods = renumber_densely(np.searchsorted(boundaries, log.times))
    impressions, clicks, positions, clusters = _count_comparable_cells(candidates, log, periods)
    if clicks.sum() < _MIN_CLICKS or np.ptp(positions) == 0:
        reason = "too few clicks fell on items that one query showed at one position in different periods."
        return DriftResult(p_value=None, drifting=False, reason=reason)

    # The log of a period's change is an intercept plus a quadratic in log position, which is 0 at the first position.
    log_positions = np.log(np.maximum(np.arange(1, depth + 1) - log.positions.min(), 1))
    basis = (log_positions / log_positions[positions].max())[:, None] ** np.arange(3)
    p_value, coefficients = _run_score_test(impressions, clicks, basis[positions], clusters)
    changes = np.exp(np.clip((coefficients - coefficients.mean(axis=0)) @ np.minimum(basis[:, 1:], 1).T, -3, 3))
    largest_change = float((changes.max(axis=0) / changes.min(axis=0)).max() - 1)
    return DriftResult(
        p_value=p_value,
        drifting=p_value < SIGNIFICANCE_LEVEL and largest_change > MIN_RELATIVE_CHANGE,
        largest_change=largest_change,
        periods=[
            DriftPeriod(_format_period(log.times[periods == period]), change, curve * change)
            for period, change in enumerate(changes)
        ],
    )


def _count_comparable_cells(candidates: Candidates, log: ClickLog, periods: Array) -> tuple[Array, Array, Array, Array]:
    """Return impressions and clicks as [cells, periods], and each cell's position and cluster.

    A cell is one item of one query in one context at one position. It needs a click and two periods.
    """
    items, period_count = candidates.pair_codes[log.rows], periods.max() + 1
    if candidates.contexts is not None:
        contexts = candidates.contexts[log.queries]
        items = renumber_densely(items) * (contexts.max() + 1) + ragged.repeat_segments(contexts, log.offsets)
    items = renumber_densely(items)
    example_rows = np.empty(items.max() + 1, np.int64)
    example_rows[items] = log.rows
    rows = (items * period_count + ragged.repeat_segments(periods, log.offsets)).astype(np.int32)
    counts = ClickCounts.from_log(replace(log, rows=rows), len(example_rows) * period_count)
    keys, cells = np.unique(
        counts.rows.astype(np.int64) // period_count * log.depth + counts.positions, return_inverse=True
    )
    impressions, clicks = tables = np.zeros((2, len(keys), period_count))
    tables[:, cells, counts.rows % period_count] = counts.impressions, counts.clicks
    is_comparable = (np.bincount(cells) > 1) & (np.bincount(cells, counts.clicks) > 0)
    keys = keys[is_comparable]
    clusters = group_items(candidates, log)[1][example_rows[keys // log.depth]]
    return impressions[is_comparable], clicks[is_comparable], keys % log.depth, renumber_densely(clusters)


def _run_score_test(impressions: Array, clicks: Array, basis: Array, clusters: Array) -> tuple[float, Array]:
    """Return the p-value, and [periods, basis − 1] one-step estimates of the coefficients other than the intercept.

    Given a cell's total, its clicks are multinomial over periods, proportional to impressions × exp(basis · β).
    """
    totals, period_count = clicks.sum(axis=1, keepdims=True), clicks.shape[1]
    intercepts = np.zeros(period_count)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = impressions * np.exp(intercepts)
        probabilities /= (probabilities @ np.ones(period_count))[:, None]
        expected = totals * probabilities
        intercept_information = np.diag(expected.sum(axis=0)) - expected.T @ probabilities
        step = _invert_information(intercept_information) @ (clicks - expected).sum(axis=0)
        if np.abs(step).max() < 1e-4:
            break
        intercepts += np.clip(step, -1, 1)

    def multiply_by_basis(table: Array) -> Array:
        """[cells, basis × periods]"""
        return (basis[:, :, None] * table[:, None, :]).reshape(len(table), -1)

    expected_moments = multiply_by_basis(expected)
    same_period = np.tile(np.eye(period_count), (basis.shape[1],) * 2)
    information = same_period * np.repeat(expected_moments.T @ basis, period_count, axis=1)
    information -= expected_moments.T @ multiply_by_basis(probabilities)
    # The projection score projects out the intercepts, which are nuisance parameters.
    intercept_rows = information[:period_count]
    regression = _invert_information(intercept_rows[:, :period_count]) @ intercept_rows[:, period_count:]
    projection = np.vstack([-regression, np.eye(regression.shape[1])])
    scores = build_membership_matrix(clusters) @ multiply_by_basis(clicks - expected) @ projection
    score, information = scores.sum(axis=0), projection.T @ information @ projection
    # An item's relevance can change over time. The variance between query clusters accounts for that.
    variance = scores.T @ scores if len(scores) >= _MIN_CLUSTERS else information
    precision = _invert_information(variance)
    degrees_of_freedom = round(np.trace(precision @ variance))
    p_value = float(chdtrc(degrees_of_freedom, score @ precision @ score)) if degrees_of_freedom else 1.0
    return p_value, (_invert_information(information) @ score).reshape(-1, period_count).T


def _invert_information(information: Array) -> Array:
    """Return the pseudo-inverse, without the eigenvectors that have negligible information."""
    values, vectors = np.linalg.eigh(information)
    is_informative = values > max(1e-9 * values.max(), 1e-6)
    return vectors[:, is_informative] / values[is_informative] @ vectors[:, is_informative].T


def _format_period(times: Array) -> str:
    start, end = times.min(), times.max()
    if not _TIMESTAMP_RANGE[0] < start <= end < _TIMESTAMP_RANGE[1]:
        return f"{start:g} to {end:g}"
    date_format = "%Y-%m-%d" if end - start > 2 * 86_400 else "%Y-%m-%d %H:%M"
    return " to ".join(datetime.fromtimestamp(time, UTC).strftime(date_format) for time in (start, end))
