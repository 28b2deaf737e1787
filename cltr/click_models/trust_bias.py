"""Estimates click noise and trust bias from clicks alone.

Clicks identify them only if some items are assumed to be wholly irrelevant. So items follow a two-component mixture,
clicked at e_k · β_k or e_k · (α_k + β_k), and the GLM's prediction gives the prior probability of the second.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cltr.click_models.counts import ClickCounts
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import TrustBias
from cltr.data.ragged import Array
from cltr.jit import jit

_MAX_CELLS = 60_000
# Past this click rate the binomial variance is held at its value there, so that rates of 1 stay finite.
_MAX_BINOMIAL_RATE = 0.95
_MIN_LOG_LIKELIHOOD_GAIN = 8.0  # in log-likelihood, for two more parameters
_MIN_TRUST_RATIO = 2.0  # of the irrelevant-to-relevant click ratio at the first position to that at the last


@dataclass(frozen=True, eq=False)
class TrustBiasFit:
    trust_bias: TrustBias  # multiplies the GLM's examination
    is_detected: bool  # whether trust bias was detected: top positions raise clicks on irrelevant items in particular
    prior_relevance: Array  # [rows] the probability that an item is relevant, before its own clicks are seen


def fit_trust_bias(glm: ExaminationGLM) -> TrustBiasFit:
    """Fit the mixture on the counts of `glm`. Trust bias is kept only if it is significant and large."""
    mixture = _RelevanceMixture(glm)
    shift_fit = mixture.fit(has_shift=True, has_trust=False)
    trust_fit = mixture.fit(has_shift=True, has_trust=True, start=shift_fit.parameters)
    ratios = np.divide(*mixture.compute_rates(trust_fit.parameters))[np.unique(mixture.counts.positions)]
    is_significant = shift_fit.loss - trust_fit.loss > _MIN_LOG_LIKELIHOOD_GAIN
    has_trust = bool(is_significant and ratios[0] > _MIN_TRUST_RATIO * ratios[-1])
    if has_trust:
        best_fit = trust_fit
    elif glm.is_identified:
        best_fit = mixture.fit(has_shift=False, has_trust=False, start=shift_fit.parameters)
    else:
        # If no item changes position, the mixture identifies the curve better than the GLM does.
        best_fit = shift_fit
    irrelevant_rate, relevant_rate = mixture.compute_rates(best_fit.parameters)
    trust_bias = TrustBias(np.maximum(relevant_rate - irrelevant_rate, relevant_rate / 10), irrelevant_rate)
    prior = expit(mixture.compute_prior_logits(best_fit.parameters, mixture.log_predicted))
    return TrustBiasFit(trust_bias, has_trust, prior)


def compute_log_likelihood_ratios(counts: ClickCounts, exposure: Array, trust_bias: TrustBias, row_count: int) -> Array:
    """Return [rows] log P(clicks | relevant) − log P(clicks | irrelevant), given `exposure` [cells] of `counts`."""
    rates = np.stack([trust_bias.beta, trust_bias.beta + trust_bias.alpha])
    likelihoods = _compute_likelihoods(
        counts.rows, counts.positions, counts.impressions, counts.clicks, exposure, rates, row_count
    )[0]
    return likelihoods[1] - likelihoods[0]


@dataclass(frozen=True)
class _MixtureFit:
    parameters: Array
    loss: float


class _RelevanceMixture:
    """Parameters: the prior's intercept and slope, two log rates, the trend of β alone, and a shift of both rates."""

    def __init__(self, glm: ExaminationGLM) -> None:
        candidates = glm.design.candidates
        self.counts = glm.counts.sample_cells(candidates, _MAX_CELLS)
        self.exposure = self.counts.compute_exposure(glm.theta, candidates)
        rows, self.items = np.unique(self.counts.rows, return_inverse=True)
        log_predicted = np.log(glm.predicted_relevance)
        self.log_predicted = log_predicted - log_predicted[rows].mean()
        self.sampled_log_predicted = self.log_predicted[rows]

        trend, ramps = glm.design.position_columns
        ones, zeros = np.ones((len(trend), 1)), np.zeros((len(trend), 1))
        self.columns = np.stack(
            [np.hstack([ones, zeros, trend, trend, ramps]), np.hstack([zeros, ones, 0 * trend, trend, ramps])]
        )
        level = np.log((self.counts.clicks.sum() + 1) / (self.exposure.sum() + 2))
        log_rates = [level - 1.2, min(level + 1.2, -0.1)]
        self.prior_means = np.concatenate([[-1.0, 1.5], log_rates, np.zeros(4 + ramps.shape[1])])
        self.prior_stds = np.concatenate([[2.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.3, 0.3], np.full(ramps.shape[1], 0.05)])

    def compute_rates(self, parameters: Array) -> Array:
        """Return [2, positions] the click rates of an examined irrelevant and an examined relevant item."""
        return np.exp(np.clip(self.columns @ parameters[2:], -30, 5))

    def compute_prior_logits(self, parameters: Array, log_predicted: Array) -> Array:
        return parameters[0] + parameters[1] * log_predicted

    def fit(self, *, has_shift: bool, has_trust: bool, start: Array | None = None) -> _MixtureFit:
        free = np.concatenate([[True] * 4, [has_trust] * 2, np.full(len(self.prior_means) - 6, has_shift)])
        origin = self.prior_means if start is None else np.where(free, start, self.prior_means)
        # Counts differ by orders of magnitude between parameters, so precondition by the approximate information.
        clicks = np.bincount(self.counts.positions, self.counts.clicks, self.columns.shape[1]) / 2
        information = np.diag(self.prior_stds**-2.0)
        information[:2, :2] += np.eye(2) * min(len(self.sampled_log_predicted), clicks.sum()) / 10
        information[2:, 2:] += np.einsum("k,cki,ckj->ij", clicks, self.columns, self.columns)
        basis = np.eye(len(free))[:, free] @ np.linalg.inv(np.linalg.cholesky(information[free][:, free])).T

        def compute_objective(steps: Array) -> tuple[float, Array]:
            loss, gradient = self._compute_loss(origin + basis @ steps)
            return loss, gradient @ basis

        options = {"maxiter": 60, "gtol": 0.05, "ftol": 1e-10}
        result = minimize(compute_objective, np.zeros(free.sum()), jac=True, method="L-BFGS-B", options=options)
        return _MixtureFit(origin + basis @ result.x, result.fun)

    def _compute_loss(self, parameters: Array) -> tuple[float, Array]:
        counts, logits = self.counts, self.compute_prior_logits(parameters, self.sampled_log_predicted)
        rates = self.compute_rates(parameters)
        likelihoods, scores = _compute_likelihoods(
            self.items, counts.positions, counts.impressions, counts.clicks, self.exposure, rates, len(logits)
        )
        odds = logits + likelihoods[1] - likelihoods[0]
        likelihood = (likelihoods[0] + np.logaddexp(0, odds) - np.logaddexp(0, logits)).sum()
        relevant = expit(odds)
        residuals, posteriors = relevant - expit(logits), relevant[self.items]
        by_position = [
            np.bincount(counts.positions, posterior * score, self.columns.shape[1])
            for posterior, score in zip((1 - posteriors, posteriors), scores, strict=True)
        ]
        by_prior = [residuals.sum(), residuals @ self.sampled_log_predicted]
        gradient = np.concatenate([by_prior, np.einsum("ck,cki->i", by_position, self.columns)])
        deviations = (parameters - self.prior_means) / self.prior_stds
        return deviations @ deviations / 2 - likelihood, deviations / self.prior_stds - gradient


@jit(nogil=True, fastmath=True)
def _compute_likelihoods(
    items: Array, positions: Array, impressions: Array, clicks: Array, exposure: Array, rates: Array, item_count: int
) -> tuple[Array, Array]:
    """Return [2, items] log-likelihoods up to a constant, and [2, cells] their derivatives in the log rate."""
    likelihoods, scores = np.zeros((2, item_count)), np.empty((2, len(items)))
    log_rates = np.log(rates)
    for cell, item in enumerate(items):
        trials, successes = impressions[cell], clicks[cell]
        for component in range(2):
            rate = exposure[cell] / trials * rates[component, positions[cell]]
            capped = min(rate, _MAX_BINOMIAL_RATE)
            likelihood = successes * log_rates[component, positions[cell]] + (trials - successes) * np.log(1 - capped)
            if rate > capped:
                excess = np.log(rate / capped)
                likelihood += (successes * excess - trials * (rate - capped)) / (1 - capped) - successes * excess
            likelihoods[component, item] += likelihood
            scores[component, cell] = (successes - trials * rate) / (1 - capped)
    return likelihoods, scores
