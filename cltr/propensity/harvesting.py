"""Intervention harvesting (Agarwal, Zaitsev, Wang, Li, Najork and Joachims, WSDM 2019).

An item that appeared at two positions has one relevance, so the ratio of its click rates is that of examination.
Each estimator maps two [bands, bands] tables to a curve. Entry (k, j) sums over the items seen at both k and j:
`rates` their click rates at k, and `sizes` their number.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.jit import jit
from cltr.propensity.cells import PositionCells
from cltr.propensity.curve import ExaminationCurve

HarvestingEstimator = Callable[[Array, Array], Array]

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-6
_REMEDY = "Log sessions from a second ranker, or shuffle or swap items in a small share of the traffic."


def harvest_interventions(
    cells: PositionCells, estimator: HarvestingEstimator, *, by_impressions: bool = False
) -> ExaminationCurve:
    """Estimate the curve from the items that appeared in several bands.

    Args:
        cells: The log's counts.
        estimator: Maps `rates` and `sizes` to a curve.
        by_impressions: Use Mantel-Haenszel weights. By default items have equal weights, as published.
    """
    cells = cells.select_moved_items()
    if not len(cells.items):
        raise InputError(f"no item appeared at two positions for the same query. {_REMEDY}")
    offsets = ragged.compute_offsets(np.bincount(cells.items))
    rates, sizes = _sum_intervention_sets(
        offsets, cells.bands, cells.impressions, cells.clicks, cells.blocks, cells.band_count, by_impressions
    )
    values = estimator(rates.sum(axis=0), sizes.sum(axis=0))
    if not (values[1:] > 0).any():
        raise InputError(f"too few clicks fell on items that moved to or from the first position. {_REMEDY}")
    replicates = np.array(list(map(estimator, _sum_leave_one_out(rates), _sum_leave_one_out(sizes), strict=True)))
    return ExaminationCurve.from_jackknife(values, replicates).expand_bands(cells.band_of_position)


def estimate_pivot(rates: Array, sizes: Array) -> Array:
    """Compare each position with the first."""
    return np.append(1.0, _divide_or_nan(rates[1:, 0], rates[0, 1:]))


def estimate_adjacent_chain(rates: Array, sizes: Array) -> Array:
    """Compare each position with the one above, and multiply the ratios."""
    return np.append(1.0, np.cumprod(_divide_or_nan(np.diag(rates, -1), np.diag(rates, 1))))


def estimate_all_pairs(rates: Array, sizes: Array) -> Array:
    """Maximise the likelihood in which items seen at k and j are clicked at k at rate θ_k · r_kj, with r symmetric."""
    # The optimum is finite only for positions that clicks link to the first in both directions.
    components = connected_components(rates > 0, connection="strong")[1]
    linked = components == components[0]
    rates, sizes = rates[linked][:, linked], sizes[linked][:, linked]
    log_theta = np.zeros(len(rates))
    for _ in range(_MAX_ITERATIONS if len(rates) > 1 else 0):
        step = _compute_newton_step(np.exp(log_theta)[:, None], rates, sizes)
        log_theta[1:] += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < _TOLERANCE:
            break
    values = np.full(len(linked), np.nan)
    values[linked] = np.exp(log_theta)
    return values


def _compute_newton_step(theta: Array, rates: Array, sizes: Array) -> Array:
    """Newton's step for log θ below the first position, with each r_kj at its optimum, the root of a quadratic."""
    # A minimum count of non-clicks keeps the optimum off the boundary if a set of items was always clicked.
    non_clicks = np.maximum(sizes - rates, 1e-6 * sizes)
    clicks = rates + rates.T
    linear = theta * (clicks + non_clicks) + theta.T * (clicks + non_clicks.T)
    quadratic = theta * theta.T * (clicks + non_clicks + non_clicks.T)
    root = np.sqrt(np.maximum(linear**2 - 4 * quadratic * clicks, 0))
    fitted = np.minimum(theta * np.nan_to_num(_divide_or_nan(2 * clicks, linear + root)), 1 - 1e-9)
    gradient = (rates - non_clicks * fitted / (1 - fitted)).sum(axis=1)
    curvature = non_clicks * fitted / (1 - fitted) ** 2
    links = np.nan_to_num(_divide_or_nan(curvature * curvature.T, curvature + curvature.T))
    return np.linalg.solve((np.diag(links.sum(axis=1) + 1e-12) - links)[1:, 1:], gradient[1:])


def _divide_or_nan(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


def _sum_leave_one_out(blocks: Array) -> Array:
    return blocks.sum(axis=0) - blocks


@jit(nogil=True)
def _sum_intervention_sets(
    offsets: Array, bands: Array, impressions: Array, clicks: Array, blocks: Array, width: int, by_impressions: bool
) -> tuple[Array, Array]:
    """The `rates` and `sizes` of each block."""
    rates, sizes = np.zeros((2, blocks.max() + 1, width, width))
    for item in range(len(offsets) - 1):
        start, end = offsets[item], offsets[item + 1]
        total = impressions[start:end].sum()
        for cell in range(start, end):
            rate = clicks[cell] / impressions[cell]
            for other_cell in range(start, end):
                if other_cell != cell:
                    weight = impressions[cell] * impressions[other_cell] / total if by_impressions else 1.0
                    rates[blocks[cell], bands[cell], bands[other_cell]] += weight * rate
                    sizes[blocks[cell], bands[cell], bands[other_cell]] += weight
    return rates, sizes
