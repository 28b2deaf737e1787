"""The two factors of examination, θ_k · Π_{j<k} c(r_j): the position curve θ and the continuation function c.

Each object holds the values to simulate with, and defines the family that a fit searches.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cltr.click_models.fitting_sessions import FittingSessions
from cltr.data.ragged import Array

_DIFFERENCE_STEP = 1e-6  # relative


@dataclass(frozen=True)
class PositionCurve:
    """θ_k = function(k), for an array of positions k from 1. A fit gives each position band its own parameter."""

    function: Callable[[Array], Array]

    def compute_theta(self, depth: int, contexts: Array | None = None) -> Array:
        """Return θ as [depth], or as [queries, depth] if it depends on `contexts` [queries]."""
        return self.function(np.arange(1.0, depth + 1))

    def assign_parameters(self, sessions: FittingSessions) -> tuple[Array, Array, int]:
        """Return [impressions] indices and exponents for θ = σ(logits[index])^exponent, and the number of logits."""
        return sessions.bands, np.ones(len(sessions.bands)), sessions.band_count


class ContextualCurve(PositionCurve):
    """One curve for each context: `function` returns [contexts, positions]. The simulator has two contexts."""

    def compute_theta(self, depth: int, contexts: Array | None = None) -> Array:
        return super().compute_theta(depth)[contexts]

    def assign_parameters(self, sessions: FittingSessions) -> tuple[Array, Array, int]:
        bands, exponents, band_count = super().assign_parameters(sessions)
        return sessions.contexts * band_count + bands, exponents, band_count * sessions.context_count


class GeometricCurve(PositionCurve):
    """θ_k = γ^(k − 1). A fit estimates γ alone. Without `gamma`, θ_k = 1 in the simulator and in a fit."""

    def __init__(self, gamma: float | None = None) -> None:
        super().__init__(lambda positions: (1.0 if gamma is None else gamma) ** (positions - 1))
        self.is_flat = gamma is None

    def assign_parameters(self, sessions: FittingSessions) -> tuple[Array, Array, int]:
        return np.zeros_like(sessions.bands), sessions.positions * float(not self.is_flat), 1


@dataclass(frozen=True)
class Continuation:
    """c = function(relevance, parameter): the factor by which an item scales the examination of those below it."""

    function: Callable[[Array, float], Array]  # must be positive for relevance in (0, 1)
    parameter: float  # the value to simulate with
    max_parameter: float | None = np.inf  # a fit searches (0, max_parameter); None fixes it at `parameter`

    def evaluate_with_gradients(self, relevance: Array, unconstrained: float) -> tuple[Array, Array, Array]:
        """Return c, and the derivatives of log c with respect to `relevance` and to the `unconstrained` parameter."""
        if self.max_parameter is None:
            parameter, slope = self.parameter, 0.0
        elif self.max_parameter == np.inf:
            parameter, slope = np.logaddexp(0, unconstrained), expit(unconstrained)
        else:
            parameter = self.max_parameter * expit(unconstrained)
            slope = parameter * (1 - expit(unconstrained))
        return self.function(relevance, parameter), *self.compute_log_gradients(relevance, parameter, slope)

    def compute_log_gradients(self, relevance: Array, parameter: float, slope: float) -> tuple[Array, Array]:
        """Return ∂log c/∂relevance and `slope` · ∂log c/∂parameter, by central differences unless overridden."""
        step, shift = _DIFFERENCE_STEP * relevance * (1 - relevance) + 1e-12, _DIFFERENCE_STEP * slope
        by_relevance = self.function(relevance + step, parameter) / self.function(relevance - step, parameter)
        by_parameter = self.function(relevance, parameter + shift) / self.function(relevance, parameter - shift)
        return np.log(by_relevance) / (2 * step), np.log(by_parameter) / (2 * _DIFFERENCE_STEP)


class ExponentialContinuation(Continuation):
    """c = exp(−β · r)"""

    def __init__(self, beta: float) -> None:
        super().__init__(lambda relevance, beta: np.exp(-beta * relevance), beta)

    def compute_log_gradients(self, relevance: Array, parameter: float, slope: float) -> tuple[Array, Array]:
        return np.full(len(relevance), -parameter), -slope * relevance


class StopAfterClick(Continuation):
    """c = 1 − ρ · r: the user scans in sequence, and stops after a click with probability ρ."""

    def __init__(self, rho: float, *, is_fitted: bool = True) -> None:
        super().__init__(lambda relevance, rho: 1 - rho * relevance, rho, 1.0 if is_fitted else None)

    def compute_log_gradients(self, relevance: Array, parameter: float, slope: float) -> tuple[Array, Array]:
        continuation = self.function(relevance, parameter)
        return -parameter / continuation, -slope * relevance / continuation
