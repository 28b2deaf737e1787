"""Checks that the `propensity` and `randomized` columns describe the logging policy as their roles require."""

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import Factorizer, combine_keys
from cltr.data.ragged import Array

MIN_Z_SCORE = 6.0
MIN_SESSION_COUNT = 20
MIN_DECREASING_FRACTION = 0.98
# Weights are capped before they are averaged, which keeps their mean at most 1 and their variance finite.
MAX_WEIGHT = 20.0
MAX_TESTED_FEATURES = 32
# The tolerated excess of a mean weight over 1, and the tolerated correlation with the position. Keeping only the
# clicked sessions favours the rankings with high click rates, so such a log has the second, wider tolerance.
WEIGHT_TOLERANCE = (0.2, 1.0)
CORRELATION_TOLERANCE = (0.05, 0.25)


def find_propensity_error(log: ClickLog, candidates: Candidates, *, clicked_only: bool) -> str | None:
    """Return why `log.propensities` cannot be π0(item at position | context), or None if they can.

    Args:
        log: The sessions to test.
        candidates: The candidates that `log` indexes.
        clicked_only: Whether sessions without a click were dropped, which widens the tolerance.
    """
    propensities = log.propensities
    if propensities is None or log.session_count < MIN_SESSION_COUNT:
        return None
    if _decreases_with_position(log, propensities):
        return "it falls with the position in every list, as examination or the probability of a prefix does"
    max_mean, queries = 1 + WEIGHT_TOLERANCE[clicked_only], ragged.repeat_segments(log.queries, log.offsets)

    # For any policy, E[1{another session of the query shows this item here} / propensity] ≤ 1.
    slots = Factorizer().encode_keys(combine_keys(queries, log.positions))[0]
    cells = Factorizer().encode_keys(combine_keys(log.rows, log.positions))[0]
    other_sessions, other_matches = np.bincount(slots)[slots] - 1, np.bincount(cells)[cells] - 1
    recurs = other_sessions > 0
    weights = other_matches[recurs] / other_sessions[recurs] / propensities[recurs]
    if _has_mean_above(weights, log.positions[recurs], max_mean):
        return "items recur at their positions far more often than it allows, as with the probability of a whole list"

    # Likewise, E[1 / propensity] is at most the number of candidates.
    if log.shown_only and log.single_rows:
        return None
    sizes = ragged.repeat_segments(np.diff(log.offsets), log.offsets) if log.shown_only else candidates.sizes[queries]
    if _has_mean_above(1 / (propensities * sizes), log.positions, max_mean):
        return "it is too small for the logged candidates, so it is that of a whole list, or candidates are missing"
    return None


def is_shuffled_uniformly(log: ClickLog, candidates: Candidates, *, clicked_only: bool) -> bool:
    """Test that, in the sessions flagged `randomized`, an item's position is independent of the item.

    The covariates are the item's mean position in the other sessions, its logging score and its first features.
    """
    if log.randomized is None or log.single_rows or not log.randomized.any():
        return True
    is_flagged = ragged.repeat_segments(log.randomized, log.offsets)
    flagged = log.select_sessions(log.randomized)
    list_sizes = ragged.repeat_segments(np.diff(log.offsets), log.offsets)
    relative_ranks = _center_segments(ragged.get_local_indices(log.offsets), log.offsets) / list_sizes
    ranks = relative_ranks[is_flagged]

    covariates: list[Array] = []
    for codes in (candidates.pair_codes[log.rows], candidates.item_codes[log.rows]):
        for is_counted in (is_flagged, ~is_flagged):
            totals = np.bincount(codes, relative_ranks * is_counted)[codes] - relative_ranks * is_counted
            counts = np.bincount(codes, is_counted)[codes] - is_counted
            covariates.append((totals / np.maximum(counts, 1))[is_flagged])
    if candidates.logging_scores is not None:
        covariates.append(candidates.logging_scores[flagged.rows])
    for values in candidates.features[flagged.rows, :MAX_TESTED_FEATURES].T:
        covariates.append(np.unique(values, return_inverse=True)[1])

    sizes, rank_squares = np.diff(flagged.offsets), ragged.sum_segments(ranks**2, flagged.offsets)
    for covariate in covariates:
        values = _center_segments(covariate, flagged.offsets)
        value_squares = ragged.sum_segments(values**2, flagged.offsets)
        permutation_variance = (value_squares * rank_squares / np.maximum(sizes - 1, 1)).sum()
        tolerance = CORRELATION_TOLERANCE[clicked_only] * np.sqrt(value_squares.sum() * rank_squares.sum())
        if abs(values @ ranks) > max(MIN_Z_SCORE * np.sqrt(permutation_variance), tolerance) + 1e-9:
            return False
    return True


def _decreases_with_position(log: ClickLog, propensities: Array) -> bool:
    """Return whether the top three propensities strictly decrease in nearly every list, or across single rows."""
    starts = log.offsets[:-1][np.diff(log.offsets) >= 3]
    if len(starts) >= MIN_SESSION_COUNT:
        steps = np.diff(propensities[starts[:, None] + np.arange(3)])
        return bool((steps < 0).all(axis=1).mean() >= MIN_DECREASING_FRACTION)
    top = [propensities[log.positions == position] for position in np.unique(log.positions)[:3]]
    return len(top) == 3 and top[0].min() > top[1].max() and top[1].min() > top[2].max()


def _has_mean_above(weights: Array, positions: Array, max_mean: float) -> bool:
    """Return whether the mean weight at some position is above `max_mean`, and significantly above 1."""
    weights, counts = np.minimum(weights, MAX_WEIGHT), np.bincount(positions)
    means, squares = (np.bincount(positions, weights**power) / np.maximum(counts, 1) for power in (1, 2))
    errors = np.sqrt(np.maximum(squares - means**2, 0) / np.maximum(counts, 1))
    return bool(((counts >= MIN_SESSION_COUNT) & (means > np.maximum(max_mean, 1 + MIN_Z_SCORE * errors))).any())


def _center_segments(values: Array, offsets: Array) -> Array:
    return values - ragged.repeat_segments(ragged.sum_segments(values, offsets) / np.diff(offsets), offsets)
