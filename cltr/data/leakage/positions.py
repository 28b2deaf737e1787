"""Tests for columns that are proxies of the position."""

import numpy as np

from cltr.data import ragged
from cltr.data.leakage.sample import ImpressionSample, RankedColumn
from cltr.data.ragged import Array

MIN_ROWS_PER_POSITION = 10
MIN_EXPLAINED_SHARE = 0.3


def is_shown_indicator(shown: Array, unshown: Array) -> bool:
    """Whether a column has one value on all `shown` rows, and another on all `unshown` rows."""
    return len(np.unique(unshown)) == len(np.unique(shown)) == 1 and len(np.unique([shown[0], unshown[0]])) == 2


def is_position_proxy(sample: ImpressionSample, column: RankedColumn) -> bool:
    """Whether a column is an exact or noisy function of the position, but not a score that lists were sorted by."""
    if ragged.is_function_of(column.ranks, sample.positions):
        # If each position always shows the same item, every feature is a function of the position.
        return not ragged.is_function_of(sample.items, sample.positions)
    position_count, row_count = len(sample.position_sizes), len(sample.rows)
    if row_count < max(100, MIN_ROWS_PER_POSITION * position_count):
        return False
    values = _compute_quantiles(sample, column)
    means = np.bincount(sample.positions, values) / sample.position_sizes
    residuals = values - means[sample.positions]
    unexplained = residuals.var() / (values.var() + 1e-12) * row_count / (row_count - position_count)
    if unexplained > 1 - MIN_EXPLAINED_SHARE:
        return not column.is_category and _has_regular_steps(sample, column)
    stability = sample.classify_stability(column.ranks, np.ones(row_count, bool))
    # A navigational flag is nearly always on top.
    is_flag = column.counts.max() > 0.75 * row_count or (len(column.counts) == 2 and stability == "unknown")
    if stability == "stable" or is_flag:
        return False
    if not column.is_category and _has_regular_steps(sample, column):
        return True
    if _is_sorted_score(sample, values * np.sign(means[0] - values.mean())):
        return False
    # Sorting n independent values leaves a share 2 / (n + 1) of their quantiles' variance unexplained by the position.
    if unexplained < 0.7 / (position_count + 1):
        return True
    # That share is common to adjacent rows, so it correlates their residuals. Noise that is added to a position is not.
    max_correlation = 0.5 * (1 - unexplained) / unexplained / max(position_count - 1, 1)
    lagged = [
        np.flatnonzero(sample.sessions[lag:] == sample.sessions[:-lag]) + np.array([[0], [lag]]) for lag in (1, 2)
    ]
    comparisons = lagged + [sample.repeats] * (stability == "varying")
    click_residuals = sample.clicks - sample.expected_clicks
    predicts_clicks = abs(residuals @ click_residuals) > 3 * np.linalg.norm(residuals * click_residuals)
    return not predicts_clicks and all(
        len(first) > 0
        and abs(np.mean(residuals[first] * residuals[second])) / residuals.var() + 3 / np.sqrt(len(first))
        < min(max_correlation, 0.1)
        for first, second in comparisons
    )


def _compute_quantiles(sample: ImpressionSample, column: RankedColumn) -> Array:
    """[impressions] mid-quantiles of the values. Categories are ordered by their mean position."""
    order = np.arange(len(column.counts))
    if column.is_category and MIN_ROWS_PER_POSITION * len(order) < len(sample.rows):
        order = np.argsort(np.bincount(column.ranks, sample.positions) / column.counts, kind="stable")
    quantiles = np.empty(len(order))
    quantiles[order] = column.counts[order].cumsum() - column.counts[order] / 2
    return quantiles[column.ranks] / len(sample.rows)


def _is_sorted_score(sample: ImpressionSample, values: Array) -> bool:
    """Whether `values` fall within each list, although those of adjacent positions overlap between lists."""
    upper_rows = np.flatnonzero(sample.has_next)
    upper_rows = upper_rows[np.argsort(sample.positions[upper_rows], kind="stable")]
    inversions_within = np.count_nonzero(values[upper_rows] < values[upper_rows + 1])
    inversions_between = np.count_nonzero(values[upper_rows[1:]] < values[upper_rows[:-1] + 1])
    return bool(inversions_between > max(4 * int(inversions_within), 0.08 * len(upper_rows)))


def _has_regular_steps(sample: ImpressionSample, column: RankedColumn) -> bool:
    """Whether consecutive steps in a list are about equal, as are pixel offsets at any scale, but no sorted scores."""
    steps, is_triple = np.diff(column.values.astype(float)), sample.has_next[1:] & sample.has_next[:-1]
    is_regular = (np.abs(np.diff(steps)) < 0.25 * np.abs(steps[1:] + steps[:-1]))[is_triple]
    if len(is_regular) < 100 or is_regular.mean() < 0.8:
        return False
    return sample.classify_stability(column.ranks, np.ones(len(sample.rows), bool)) != "stable"
