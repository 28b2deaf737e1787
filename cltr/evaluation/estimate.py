"""One estimator's result, with the uncertainty that its confidence interval must include."""

from dataclasses import dataclass

from cltr.data.ragged import Array
from cltr.evaluation.intervals import Clusters, Interval


@dataclass(frozen=True)
class DeficientSupport:
    """The target's exposure that the logging policy does not cover. Its true value lies in [0, `max_value`]."""

    share: float = 0.0  # of the target's exposure
    imputed_value: float = 0.0  # what the estimate assigns to that exposure, per session
    max_value: float = 0.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of the target's value per session."""

    terms: Array  # [sessions], whose mean is the estimate
    weights: Array  # [impressions] importance weights
    support: DeficientSupport = DeficientSupport()
    extra_variance: float = 0.0  # of the estimate, beyond the sample variance of `terms`

    def compute_interval(self, clusters: Clusters, baseline: Array | float = 0.0) -> Interval:
        """Return the 95% interval of the value, or of its paired difference from `baseline` [sessions]."""
        value, low, high = clusters.compute_interval(self.terms - baseline, self.extra_variance)
        support = self.support
        return Interval(value, low - support.imputed_value, high + max(support.max_value - support.imputed_value, 0.0))

    @property
    def effective_sessions(self) -> float:
        """The effective sample size (Σw)²/Σw² over impressions, divided by the impressions per session."""
        squares = self.weights @ self.weights
        return float(self.weights.sum() ** 2 / squares * len(self.terms) / len(self.weights)) if squares else 0.0
