"""The convex problem under both SVMs: minimise ½‖b‖² + Σ_i cost_i · R_i, with R_i = 1 + Σ_{j≠i} max(0, z_ij).

Here z_ij = 1 − s_i + s_j and s = features · b. Newton's method runs on a hinge that is smoothed quadratically over
0 < z < h, and h shrinks until the duality gap of the exact problem is negligible. Once a query's scores are sorted,
the pairs of one item that lie in the linear, the quadratic and the zero region are three contiguous ranges,
so no pair is ever listed.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.jit import jit

_COLD_SMOOTHING, _WARM_SMOOTHING, _MIN_SMOOTHING = 2.0, 0.1, 1e-7
_SMOOTHING_DECAY = 0.2
MAX_NEWTON_STEPS, MAX_LINE_SEARCH_STEPS = 500, 40
_CHUNK_ROWS = 4096
MAX_HESSIAN_PRODUCTS = 3e10  # above this many multiplications, the Hessian uses a sample of the queries


class HingeState(NamedTuple):
    """The smoothed hinge at one set of scores. Its slope α_ij = clip(z_ij/h, 0, 1) is a feasible dual point."""

    score_gradient: Array  # [rows] the gradient with respect to the scores
    bounds: Array  # [rows] the exact R_i
    dual_sum: float  # Σ cost_i · α_ij
    order: Array  # [rows] each query's rows by descending score. The arrays below are in this order.
    quadratic_ranges: Array  # [rows, 2] the range of `order` whose pairs with this item are in the quadratic region
    degrees: Array  # [rows] the summed cost of the pairs in the quadratic region that involve this item


@dataclass(frozen=True, eq=False)
class HingeProblem:
    features: Array
    offsets: Array
    costs: Array

    def compute_rank_bounds(self, coefficients: Array) -> Array:
        return self._evaluate_hinge(_compute_scores(self.features, coefficients), 1.0).bounds

    def minimize_objective(self, start: Array | None, tolerance: float) -> Array:
        """The optimum, with a duality gap of at most `tolerance` times the objective's decrease from b = 0."""
        coefficients = np.zeros(self.features.shape[1]) if start is None else start.astype(np.float64)
        smoothing = _COLD_SMOOTHING if start is None else _WARM_SMOOTHING
        at_zero = ragged.sum_segments(self.costs, self.offsets) @ np.diff(self.offsets)
        scores = _compute_scores(self.features, coefficients)
        state, previous_optimum = self._evaluate_hinge(scores, smoothing), None
        for step in range(MAX_NEWTON_STEPS):
            loss_gradient = _sum_weighted_rows(self.features, state.score_gradient)
            gradient, loss = coefficients + loss_gradient, self.costs @ state.bounds
            # The duality gap has one part from the smoothing, and one from the distance to the smoothed optimum.
            smoothing_gap = loss - state.dual_sum - coefficients @ loss_gradient
            max_gap = max(tolerance * (at_zero - loss - coefficients @ coefficients / 2), 1e-11 * at_zero)
            if smoothing_gap + gradient @ gradient / 2 <= max_gap:
                return coefficients
            direction = -np.linalg.solve(self._compute_hessian(state, smoothing, step), gradient)
            descent = float(gradient @ direction)
            if -descent < smoothing_gap and smoothing_gap > max_gap / 2 and smoothing > _MIN_SMOOTHING:
                # The optimum is piecewise linear in h, so the last two of them predict the next.
                optimum = coefficients + direction
                coefficients = (
                    optimum if previous_optimum is None else optimum + _SMOOTHING_DECAY * (optimum - previous_optimum)
                )
                smoothing, previous_optimum = smoothing * _SMOOTHING_DECAY, optimum
                scores = _compute_scores(self.features, coefficients)
                state = self._evaluate_hinge(scores, smoothing)
                continue
            shift = _compute_scores(self.features, direction)
            length, state = self._search_step_length(coefficients, direction, scores, shift, smoothing, descent)
            coefficients, scores = coefficients + length * direction, scores + length * shift
        warnings.warn("The SVM did not converge. Standardise the features, or lower C.", RuntimeWarning, stacklevel=2)
        return coefficients

    def _evaluate_hinge(self, scores: Array, smoothing: float) -> HingeState:
        order = ragged.argsort_descending(scores, self.offsets)
        return _evaluate_hinge(scores, order, self.offsets, self.costs, smoothing)

    def _search_step_length(
        self, coefficients: Array, direction: Array, scores: Array, shift: Array, smoothing: float, first_slope: float
    ) -> tuple[float, HingeState]:
        """A step at which the slope along `direction` is near 0, by the secant method within a bracket."""
        length, low, low_slope, high, high_slope = 1.0, 0.0, first_slope, np.inf, np.inf
        for _ in range(MAX_LINE_SEARCH_STEPS):
            tried, state = length, self._evaluate_hinge(scores + length * shift, smoothing)
            slope = direction @ (coefficients + length * direction) + shift @ state.score_gradient
            if 0.5 * first_slope <= slope <= -0.05 * first_slope:
                break
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                length *= 2
            else:
                length = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.05), 0.7)
        return tried, state

    def _compute_hessian(self, state: HingeState, smoothing: float, step: int) -> Array:
        """I + Σ cost_i (x_i − x_j)(x_i − x_j)ᵀ / h over the pairs in the quadratic region."""
        width, involved = self.features.shape[1], ragged.sum_segments(state.degrees > 0, self.offsets).astype(np.int64)
        queries = np.flatnonzero(involved)
        stride = max(1, min(int(np.ceil(involved.sum() * width**2 / MAX_HESSIAN_PRODUCTS)), len(queries)))
        queries = queries[step % stride :: stride]
        total = np.zeros((width, width))
        for chunk in np.split(queries, 1 + np.flatnonzero(np.diff(np.cumsum(involved[queries]) // _CHUNK_ROWS))):
            left, right = _compute_hessian_factors(self.features, self.offsets, self.costs, state, chunk, involved)
            total += left.T @ right
        return np.eye(width) + (total + total.T) * (stride / 2 / smoothing)


@jit()
def _evaluate_hinge(scores: Array, order: Array, offsets: Array, costs: Array, smoothing: float) -> HingeState:
    rows = len(scores)
    score_gradient, bounds, degrees = np.empty(rows), np.empty(rows), np.empty(rows)
    quadratic_ranges = np.empty((rows, 2), np.int64)
    # Running sums over a query's sorted items, exclusive of each index.
    ranked, prefix_sums = np.empty(rows), np.empty((rows + 1, 4))
    dual_sum = 0.0
    for query in range(len(offsets) - 1):
        start, end = offsets[query], offsets[query + 1]
        prefix_sums[start] = 0.0
        for index in range(start, end):
            score = ranked[index] = scores[order[index]] - scores[order[(start + end) // 2]]
            cost = costs[order[index]]
            prefix_sums[index + 1, 0] = prefix_sums[index, 0] + score
            prefix_sums[index + 1, 1] = prefix_sums[index, 1] + cost
            prefix_sums[index + 1, 2] = prefix_sums[index, 2] + cost * (1 - score)
            prefix_sums[index + 1, 3] = prefix_sums[index, 3] + (cost > 0)
        linear_end = active_end = active_start = linear_start = start
        for index in range(start, end):
            row, score = order[index], ranked[index]
            # As i: pairs with j are linear up to `linear_end`, and quadratic up to `active_end`.
            while linear_end < end and 1 - score + ranked[linear_end] >= smoothing:
                linear_end += 1
            while active_end < end and 1 - score + ranked[active_end] > 0:
                active_end += 1
            quadratic_sum = (
                (active_end - linear_end) * (1 - score) + prefix_sums[active_end, 0] - prefix_sums[linear_end, 0]
            )
            own_slope = costs[row] * (linear_end - start + quadratic_sum / smoothing)
            # As j: pairs with i are quadratic from `active_start`, and linear from `linear_start`.
            while active_start < end and 1 - ranked[active_start] + score <= 0:
                active_start += 1
            while linear_start < end and 1 - ranked[linear_start] + score < smoothing:
                linear_start += 1
            quadratic_cost = prefix_sums[linear_start, 1] - prefix_sums[active_start, 1]
            quadratic_sum = prefix_sums[linear_start, 2] - prefix_sums[active_start, 2] + quadratic_cost * score
            score_gradient[row] = (
                prefix_sums[end, 1] - prefix_sums[linear_start, 1] + quadratic_sum / smoothing - own_slope
            )
            # The item's pair with itself has z = 1. It supplies the bound's 1, and cancels in the gradient.
            bounds[row] = (active_end - start) * (1 - score) + prefix_sums[active_end, 0]
            dual_sum += own_slope
            quadratic_ranges[index, 0], quadratic_ranges[index, 1] = linear_end, active_end
            # Rounding must not hide a pair of tiny cost from the Hessian, which needs both of its rows.
            degrees[index] = (
                costs[row] * (active_end - linear_end)
                + quadratic_cost
                + 1e-300 * (prefix_sums[linear_start, 3] - prefix_sums[active_start, 3])
            )
    return HingeState(score_gradient, bounds, dual_sum, order, quadratic_ranges, degrees)


@jit(fastmath=True)
def _compute_hessian_factors(
    features: Array, offsets: Array, costs: Array, state: HingeState, queries: Array, involved: Array
) -> tuple[Array, Array]:
    """x_i, and degree_i · x_i − 2 · cost_i · Σ_j x_j over i's quadratic range, for each row in a quadratic pair."""
    width, order, degrees = features.shape[1], state.order, state.degrees
    left, right = np.empty((2, involved[queries].sum(), width))
    window, filled = np.empty(width), 0
    for query in queries:
        window[:] = 0.0
        low = high = offsets[query]
        for index in range(offsets[query], offsets[query + 1]):
            if degrees[index] <= 0:
                continue
            row = order[index]
            if costs[row] > 0:
                linear_end, active_end = state.quadratic_ranges[index]
                if linear_end >= high:
                    window[:], low, high = 0.0, linear_end, linear_end
                for leaving in order[low:linear_end]:
                    for column in range(width):
                        window[column] -= features[leaving, column]
                for entering in order[high:active_end]:
                    for column in range(width):
                        window[column] += features[entering, column]
                low, high = linear_end, active_end
            for column in range(width):
                left[filled, column] = features[row, column]
                right[filled, column] = degrees[index] * features[row, column] - 2 * costs[row] * window[column]
            filled += 1
    return left, right


@jit(fastmath=True)
def _compute_scores(features: Array, coefficients: Array) -> Array:
    """features · coefficients in float64, without a float64 copy of the features."""
    scores = np.empty(len(features))
    for row in range(len(features)):
        total = 0.0
        for column in range(len(coefficients)):
            total += features[row, column] * coefficients[column]
        scores[row] = total
    return scores


@jit(fastmath=True)
def _sum_weighted_rows(features: Array, weights: Array) -> Array:
    """weights · features in float64, without a float64 copy of the features."""
    total = np.zeros(features.shape[1])
    for row, weight in enumerate(weights):
        if weight != 0:
            for column in range(len(total)):
                total[column] += weight * features[row, column]
    return total
