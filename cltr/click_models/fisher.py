"""Fisher scoring for the GLM, with prior variances learned by evidence maximisation.

The mean of a click is σ(logistic · w) · exp(linear · b) · g. The item effect g has a gamma prior of mean 1 and is
integrated out. The estimating equations use only that mean, so they also hold for sequential click models.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from cltr.click_models.design_matrix import ColumnBlock
from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.threads import map_slices

_MAX_ITERATIONS = 40
_NEAR_OPTIMUM_STEP = 0.15  # root-mean-square change of the log rate in one step
_REFRESH_DISTANCE = 0.02  # the information matrix is recomputed once the step sizes add up to this
_TOLERANCE = 0.3  # in squared standard errors, over all parameters
# A block keeps a non-zero prior variance only if its evidence exceeds about three squared standard errors.
_EVIDENCE_PENALTY = 0.5
_MIN_PRIOR_VARIANCE = 1e-7
_MIN_RATE = 1e-20  # keeps a rate above 0 in float32
_CHUNK_CELLS = 1 << 19


@dataclass(frozen=True)
class Observations:
    """Impressions, or cells of impressions with equal row and position."""

    logistic: Array  # [rows, columns] float32
    groups: Array  # [rows] dense codes of the item effects
    rows: Array  # [n] each row is observed at least once
    linear: Array  # [n, columns] float32
    impressions: Array
    cumulative_continuation: Array  # the impressions times any factor of examination that is held fixed
    clicks: Array


@dataclass(frozen=True)
class Posterior:
    mean: Array  # the logistic columns, then the linear ones
    covariance: Array
    prior_variances: Array
    blocks: Array  # the block of each column, and -1 where the prior is fixed
    dispersion: float = 0.1  # the variance of relevance around its prediction r̄, divided by r̄

    @staticmethod
    def from_prior(blocks: list[ColumnBlock]) -> Posterior:
        variances, block_ids = [], list[int]()
        for block in blocks:
            first, width = len(block_ids), block.width
            variances += [block.scale**2] * width
            block_ids += [first + block.per_column * column if block.is_learned else -1 for column in range(width)]
        return Posterior(np.zeros(len(block_ids)), np.diag(variances), np.array(variances), np.array(block_ids))

    @property
    def is_active(self) -> Array:
        return self.prior_variances > _MIN_PRIOR_VARIANCE

    def select_leading(self, count: int) -> Posterior:
        """Return the marginal posterior of the first `count` columns."""
        kept = slice(count)
        return Posterior(
            self.mean[kept], self.covariance[kept, kept], self.prior_variances[kept], self.blocks[kept], self.dispersion
        )

    def replace_leading(self, first: Posterior) -> Posterior:
        """Take the leading columns from `first`, a fit that held the others fixed, and keep the others' variance."""
        count = len(first.mean)
        rest = self.covariance[count:, count:]
        coupling = self.covariance[:count, count:]
        covariance = np.block(
            [[first.covariance + coupling @ np.linalg.pinv(rest) @ coupling.T, coupling], [coupling.T, rest]]
        )
        mean = np.concatenate([first.mean, self.mean[count:]])
        variances = np.concatenate([first.prior_variances, self.prior_variances[count:]])
        return Posterior(mean, covariance, variances, self.blocks, first.dispersion)


def compute_click_precision(rates: Array) -> Array:
    """Return the precision of a Bernoulli click at each of `rates`, relative to that of a Poisson count."""
    return 1 / (1 - np.minimum(rates, 0.8))


def run_fisher_scoring(data: Observations, start: Posterior, *, warm_start: bool = False) -> Posterior:
    """Return the Laplace posterior. Prior variances are learned only near the optimum, or at once if `warm_start`."""
    posterior, split = start, data.logistic.shape[1]
    by_row, by_group = build_membership_matrix(data.rows), build_membership_matrix(data.groups)
    by_group = by_group[np.flatnonzero(by_group @ (by_row @ data.impressions) > 1)]
    repeated = by_group @ by_row
    is_near, distance = False, np.inf
    for _ in range(_MAX_ITERATIONS):
        mean, learns_priors = posterior.mean.astype(np.float32), is_near or warm_start
        probabilities = expit(np.clip(data.logistic @ mean[:split], -20, 20))
        predicted = probabilities[data.rows]
        multipliers = np.exp(np.clip(data.linear @ mean[split:], -30, 3))
        expected = predicted * multipliers * data.cumulative_continuation + _MIN_RATE
        weights = compute_click_precision(expected / data.impressions)

        expected_sums, click_sums = repeated @ (weights * expected), repeated @ (weights * data.clicks)
        mean_relevance = repeated @ predicted / np.diff(repeated.indptr)
        dispersion = last_dispersion = posterior.dispersion
        if learns_priors and len(expected_sums):
            dispersion = _estimate_dispersion(data, repeated, expected, weights, mean_relevance, dispersion)
        shape = mean_relevance / dispersion
        effects = (click_sums + shape) / (expected_sums + shape)
        fitted = expected * (1 + repeated.T @ (effects - 1))

        # The logistic columns belong to rows, so their sums take one term for each row and not for each observation.
        masses, residuals = (weights * fitted).astype(np.float32), (weights * (data.clicks - fitted)).astype(np.float32)
        slopes, row_masses = 1 - probabilities, by_row @ masses
        score = np.concatenate([(slopes * (by_row @ residuals)) @ data.logistic, residuals @ data.linear])
        if distance > _REFRESH_DISTANCE:
            distance, row_linear = 0.0, _sum_members(by_row, masses, data.linear)
            coupling = _compute_gram(data.logistic, slopes, row_linear)
            diagonal = _compute_gram(data.logistic, slopes**2 * row_masses), _compute_gram(data.linear, masses)
            full_information = np.block([[diagonal[0], coupling], [coupling.T, diagonal[1]]])
            shared = np.hstack([_sum_members(by_group, slopes * row_masses, data.logistic), by_group @ row_linear])
            # The ridge covers the rounding of float32 sums, which could otherwise leave the matrix indefinite.
            ridge = 1e-6 * np.diag(np.diag(full_information))
            information = full_information - _compute_gram(shared, 1 / (click_sums + shape)) + ridge

        updated = _update_posterior(replace(posterior, dispersion=dispersion), score, information, learn=learns_priors)
        step = updated.mean - posterior.mean
        # Far from the optimum a full step on a log link overshoots.
        step_size = np.sqrt(max(step @ full_information @ step, 0.0) / masses.sum())
        posterior = replace(updated, mean=posterior.mean + step * min(1.0, 0.7 / max(step_size, 1e-9)))
        if is_near and step @ information @ step < _TOLERANCE:
            break
        is_near = is_near or step_size < _NEAR_OPTIMUM_STEP
        # A change in the dispersion changes the item effects, and so the information matrix.
        distance += step_size + abs(np.log(dispersion / last_dispersion))
    return posterior


def build_membership_matrix(codes: Array) -> csr_array:
    """[codes, elements] ones, which sum the elements that share a code."""
    return csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))


def _sum_members(members: csr_array, weights: Array, columns: Array) -> Array:
    """members · diag(weights) · columns"""
    sums = np.zeros((members.shape[0], columns.shape[1]), columns.dtype)
    _add_members(members.indptr, members.indices, weights, columns, sums)
    return sums


@jit(nogil=True)
def _add_members(starts: Array, members: Array, weights: Array, columns: Array, sums: Array) -> None:
    for code in range(len(sums)):
        for member in members[starts[code] : starts[code + 1]]:
            total, values, weight = sums[code], columns[member], weights[member]
            for column in range(len(total)):
                total[column] += weight * values[column]


def _compute_gram(columns: Array, weights: Array, others: Array | None = None) -> Array:
    """columnsᵀ · diag(weights) · others, by default with the same columns on both sides."""

    def multiply_chunk(rows: slice) -> Array:
        if others is not None:
            return columns[rows].T @ (others[rows] * weights[rows, None])
        scaled = columns[rows] * np.sqrt(weights[rows, None], dtype=np.float32)
        return scaled.T @ scaled

    chunk_size = 1 + _CHUNK_CELLS // columns.shape[1]
    return np.add.reduce(map_slices(multiply_chunk, len(columns), chunk_size), dtype=np.float64)


def _update_posterior(posterior: Posterior, score: Array, information: Array, *, learn: bool) -> Posterior:
    """Return the optimum of the local quadratic model, after MacKay's updates of the prior variances on it."""
    natural_mean = score + information @ posterior.mean
    variances, blocks = posterior.prior_variances.copy(), posterior.blocks
    is_learned = blocks >= 0
    for remaining in reversed(range(6 if learn else 1)):
        covariance = np.linalg.inv(information + np.diag(1 / variances))
        mean = covariance @ natural_mean
        if remaining:
            effective_counts = np.bincount(blocks[is_learned], (1 - np.diag(covariance) / variances)[is_learned])
            divisors = np.maximum(effective_counts, 0) + _EVIDENCE_PENALTY
            block_variances = np.bincount(blocks[is_learned], mean[is_learned] ** 2) / divisors
            variances[is_learned] = np.clip(block_variances, _MIN_PRIOR_VARIANCE, 25.0)[blocks[is_learned]]
    return replace(posterior, mean=mean, covariance=covariance, prior_variances=variances)


def _estimate_dispersion(
    data: Observations, groups: csr_array, expected: Array, weights: Array, mean_relevance: Array, last: float
) -> float:
    """Return the moment estimate from products of residuals between different impressions of one item."""
    rates, expected_sums = expected / data.impressions, groups @ (weights * expected)
    diagonal = groups @ (weights**2 * (data.clicks * (1 - 2 * rates) + expected * rates))
    products = (groups @ (weights * (data.clicks - expected))) ** 2 - diagonal
    scales = (expected_sums**2 - groups @ (weights**2 * expected * rates)) / mean_relevance
    group_weights = 1 / (mean_relevance + last * expected_sums) ** 2 * mean_relevance
    return float(np.clip(group_weights @ products / max(group_weights @ scales, 1e-12), 1e-5, 2.0))
