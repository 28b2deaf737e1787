"""Click weights: one per (query, item). The loss is linear in them, so they are sufficient statistics of the log.

Every array has shape [items]. The arguments, and their symbols in the formulas:

    clicks: C, the click count.
    sessions: n, the number of sessions in which the item was a candidate.
    exposure: X, the examination probabilities summed over the item's impressions.
    expected_exposure: X̄, the expected exposure per session under the logging policy.
    predicted: r̂, relevance predicted without the item's own clicks.
    floor: The minimum propensity. Smaller denominators are clipped to it.
"""

import numpy as np

from cltr.data import ragged
from cltr.data.ragged import Array

_MIN_DENOMINATOR = 1e-12


def policy_aware(clicks: Array, expected_exposure: Array, floor: float = 0.0) -> Array:
    """Compute C / max(X̄, floor). Unbiased under top-K display for items with nonzero exposure."""
    return clicks / np.maximum(expected_exposure, max(floor, _MIN_DENOMINATOR))


def affine(clicks: Array, sessions: Array, expected_slope: Array, expected_floor: Array, floor: float = 0.0) -> Array:
    """Compute (C − n · E[β]) / max(E[α], floor). Unbiased under trust bias; can be negative.

    Args:
        expected_slope: E[α] per session under the logging policy, where P(click) = α · relevance + β.
        expected_floor: E[β], likewise.
    """
    return policy_aware(clicks - sessions * expected_floor, expected_slope, floor)


def doubly_robust(
    clicks: Array, sessions: Array, exposure: Array, expected_exposure: Array, predicted: Array, floor: float = 0.0
) -> Array:
    """Compute n · r̂ + (C − X · r̂) / max(X̄, floor). Covers items that were never shown; can be negative."""
    return sessions * predicted + policy_aware(clicks - exposure * predicted, expected_exposure, floor)


def shrunk(clicks: Array, sessions: Array, exposure: Array, predicted: Array, strength: float | Array) -> Array:
    """Compute n · (C + m · r̂) / (X + m), which is biased toward r̂ and has low variance.

    Args:
        strength: m, the weight of the prior r̂ in units of exposure.
    """
    return sessions * (clicks + strength * predicted) / np.maximum(exposure + strength, _MIN_DENOMINATOR)


def lifted(weights: Array, offsets: Array) -> Array:
    """Add a constant to each query's weights so that none is negative.

    A query's Σ_i λ(rank_i) is the same for every ranking, so the metric's optimum is unchanged, and the hinge loss
    remains an upper bound.

    Args:
        weights: [items] click weights, grouped by query.
        offsets: [queries + 1] the start of each query in `weights`.
    """
    return weights - ragged.repeat_segments(np.minimum(np.minimum.reduceat(weights, offsets[:-1]), 0), offsets)
