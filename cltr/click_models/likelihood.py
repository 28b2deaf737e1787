"""The likelihood of a click model, P(click) = θ_k · Π_{j<k} c(r_j) · r_k, and its maximisation.

All models share one form of relevance, r = σ(intercept + weight · feature score + item effect), and all are fitted to
the marginal probability of each click given the ranking. So they differ only in examination.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from cltr.click_models.examination import Continuation, PositionCurve
from cltr.click_models.fitting_sessions import FittingSessions
from cltr.data.ragged import Array
from cltr.jit import jit

_SHARED_PRIOR_STD = 3.0  # of every parameter but the item effects
_MIN_PROBABILITY = 1e-6
_MAX_ITERATIONS = 200


class Likelihood:
    """A function of [continuation parameter, intercept, feature score weight, *θ's logits, *item effects].

    Args:
        sessions: The clicks to explain.
        curve: The family of θ.
        continuation: The family of c, or None for c = 1.
        uses_relevance: False fixes r at 1.
    """

    def __init__(
        self, sessions: FittingSessions, curve: PositionCurve, continuation: Continuation | None, uses_relevance: bool
    ) -> None:
        self.sessions, self.continuation, self.uses_relevance = sessions, continuation, uses_relevance
        self.logit_indices, self.exponents, self.logit_count = curve.assign_parameters(sessions)

    def __call__(self, parameters: Array) -> tuple[Array, Array]:
        """Return [impressions] the log-likelihood of each click or non-click, and the gradient of their sum."""
        sessions = self.sessions
        shared, logits, effects = np.split(parameters, [3, 3 + self.logit_count])
        theta, relevance = expit(np.clip(logits, -30, 30)), np.ones(len(effects))
        if self.uses_relevance:
            relevance = expit(np.clip(shared[1] + shared[2] * sessions.item_scores + effects, -20, 20))
        continuation, relevance_slopes, parameter_slopes = np.ones(len(effects)), *np.zeros((2, len(effects)))
        if self.continuation is not None:
            continuation, relevance_slopes, parameter_slopes = self.continuation.evaluate_with_gradients(
                relevance, shared[0]
            )
        examination = np.exp(np.log(theta)[self.logit_indices] * self.exponents)
        probabilities, by_theta, by_relevance, by_continuation = _scan_sessions(
            sessions.offsets, sessions.items, sessions.clicks, examination, relevance, continuation
        )
        by_effect = (by_relevance + by_continuation * relevance_slopes * relevance) * (1 - relevance)
        by_logit = self._sum_by_logit(by_theta) * (1 - theta)
        by_shared = [by_continuation @ parameter_slopes, by_effect.sum(), by_effect @ sessions.item_scores]
        return np.log(probabilities), np.concatenate([by_shared, by_logit, by_effect])

    def fit(self, effect_std: float) -> Array:
        """Return the MAP parameters when item effects have a normal prior of standard deviation `effect_std`."""
        sessions, item_count = self.sessions, len(self.sessions.item_scores)
        precisions = np.repeat([_SHARED_PRIOR_STD**-2, effect_std**-2], [3 + self.logit_count, item_count])
        # Click counts approximate the Hessian's diagonal, which L-BFGS would take hundreds of iterations to learn.
        by_item = np.bincount(sessions.items, sessions.clicks, item_count)
        click_counts = np.concatenate([np.full(3, sessions.clicks.sum()), self._sum_by_logit(sessions.clicks), by_item])
        scales = (precisions + click_counts / 4) ** -0.5

        def compute_loss(scaled: Array) -> tuple[float, Array]:
            parameters = scaled * scales
            values, gradient = self(parameters)
            return precisions @ parameters**2 / 2 - values.sum(), (precisions * parameters - gradient) * scales

        start = np.zeros(len(scales))
        start[1] = logit(np.clip(2 * sessions.clicks.mean(), 1e-4, 0.5))
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6, "maxcor": 8}
        return minimize(compute_loss, start / scales, jac=True, method="L-BFGS-B", options=options).x * scales

    def _sum_by_logit(self, values: Array) -> Array:
        return np.bincount(self.logit_indices, values * self.exponents, self.logit_count)


@jit(nogil=True)
def _scan_sessions(
    offsets: Array, items: Array, clicks: Array, theta: Array, relevance: Array, continuation: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the probability of each outcome, and the log-likelihood's gradients in log θ, log r and log c."""
    probabilities, by_theta = np.empty((2, len(items)))
    by_relevance, by_continuation = np.zeros((2, len(relevance)))
    for session in range(len(offsets) - 1):
        cumulative_continuation = 1.0
        for index in range(offsets[session], offsets[session + 1]):
            rate = theta[index] * cumulative_continuation * relevance[items[index]]
            probability = rate if clicks[index] else 1 - rate
            probabilities[index] = probability + _MIN_PROBABILITY * (1 - 2 * probability)
            by_theta[index] = (rate if clicks[index] else -rate) * (1 - 2 * _MIN_PROBABILITY) / probabilities[index]
            cumulative_continuation *= continuation[items[index]]
        suffix_sum = 0.0
        for index in range(offsets[session + 1] - 1, offsets[session] - 1, -1):
            by_relevance[items[index]] += by_theta[index]
            by_continuation[items[index]] += suffix_sum
            suffix_sum += by_theta[index]
    return probabilities, by_theta, by_relevance, by_continuation
