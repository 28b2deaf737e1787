"""Fitting the transformation of one numeric feature to approximately zero mean and unit variance."""

import numpy as np

from cltr.data.limits import FLOAT32_MAX_EXACT_INTEGER
from cltr.data.ragged import Array
from cltr.ranking.columns import MAX_Z_SCORE, Scaling

_HEAVY_TAIL_KURTOSIS = 8.0  # a normal has 3, an exponential 9
_FLOAT32 = np.finfo(np.float32)


def fit_origin(values: Array) -> float:
    """Return the median of the large `values` if subtracting it gains float32 precision, and otherwise 0.

    `values` are finite float64. The origin is itself a float32, so that an exported model can represent it.
    """
    large_values = values[abs(values) >= FLOAT32_MAX_EXACT_INTEGER]
    if not len(large_values):
        return 0.0
    origin = _round_to_float32(_compute_quantile(large_values, 0.5))
    distance = np.abs(values - origin).max()
    if distance <= np.abs(values).min():
        return origin
    if distance > _FLOAT32.max:
        return 0.0
    # Small values lose precision to the origin, so it must separate more values than it merges.
    unshifted_count, shifted_count = (len(np.unique((values - shift).astype(np.float32))) for shift in (0.0, origin))
    return origin if shifted_count > unshifted_count else 0.0


def fit_scaling(values: Array) -> Scaling:
    """Fit a linear scaling to `values` (finite, not all equal), or a logarithmic one if they are heavy-tailed."""
    values = np.sort(values).astype(np.float64)
    linear_scaling = Scaling(_round_to_float32(values.mean()), _clip_to_positive_float32(values.std()))
    if _compute_kurtosis(values) < _HEAVY_TAIL_KURTOSIS:
        return linear_scaling
    # The best center is the opposite extreme for a one-sided tail, and the median for two tails.
    transforms = [_fit_log_transform(values, center) for center in (values[0], values[len(values) // 2], values[-1])]
    center, scale, logs = min(transforms, key=lambda transform: _compute_kurtosis(transform[2]))
    # A sparse feature has a small standard deviation, and dividing by it would clip all its nonzero values.
    distances = np.abs(logs - logs[len(logs) // 2])
    tail_distance = _compute_quantile(distances[distances > 0], 0.99)
    spread = max(logs.std(), tail_distance / (MAX_Z_SCORE - 2))
    return Scaling(
        center, scale, logarithmic=True, mean=_round_to_float32(logs.mean()), spread=_clip_to_positive_float32(spread)
    )


def _fit_log_transform(values: Array, center: float) -> tuple[float, float, Array]:
    """Return `center`, a scale, and sign(z) · ln(1 + |z|) for z = (values − center) / scale."""
    deviations = values - center
    distances = np.abs(deviations)
    scale = _clip_to_positive_float32(
        max(_compute_quantile(distances[distances > 0], 0.1), distances.max() / _FLOAT32.max * 2)
    )
    return float(center), scale, np.copysign(np.log1p(distances / scale), deviations)


def _compute_kurtosis(values: Array) -> float:
    squares = np.square(values - values.mean())
    return float(np.square(squares).mean() / squares.mean() ** 2)


def _compute_quantile(values: Array, probability: float) -> float:
    index = int(probability * (len(values) - 1))
    return float(np.partition(values, index)[index])


def _round_to_float32(value: float) -> float:
    """Round to float32, the precision of the search engines."""
    return float(np.float32(value))


def _clip_to_positive_float32(value: float) -> float:
    return _round_to_float32(min(max(value, float(_FLOAT32.tiny)), float(_FLOAT32.max)))
