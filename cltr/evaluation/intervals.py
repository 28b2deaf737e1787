"""Cluster-robust 95% confidence intervals for a mean over sessions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array

# Fewer queries or users than this are treated as the whole population, and not as a sample.
MIN_CLUSTERS = 10
NORMAL_QUANTILE = 1.96  # of a two-sided 95% interval


class Interval(NamedTuple):
    """A point estimate and its confidence limits."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Clusters:
    """Up to two clusterings, each as [sessions] consecutive cluster indices. With none, sessions are independent."""

    groupings: tuple[Array, ...] = ()

    @staticmethod
    def from_log(log: ClickLog, candidates: Candidates) -> Clusters:
        """Cluster the sessions of `log` by query, and by user where logged."""
        groupings = [candidates.query_codes[log.queries], *([] if log.users is None else [log.users])]
        dense = [(np.cumsum(np.bincount(codes) > 0) - 1)[codes] for codes in groupings]
        return Clusters(tuple(codes for codes in dense if codes.max() + 1 >= MIN_CLUSTERS))

    def compute_variance(self, terms: Array) -> tuple[float, float]:
        """Return the variance of the mean of `terms` [sessions], and its degrees of degrees."""
        deviations = (terms - terms.mean()) / len(terms)
        grouped = [_compute_cluster_variance(np.bincount(codes, deviations)) for codes in self.groupings]
        if len(grouped) < 2:
            return grouped[0] if grouped else _compute_cluster_variance(deviations)
        # Two-way clustering: both variances include the per-session variance, which must count once.
        variances, degrees = zip(*grouped, strict=True)
        return max(*variances, sum(variances) - _compute_cluster_variance(deviations)[0]), min(degrees)

    def compute_interval(self, terms: Array, extra_variance: float = 0.0) -> Interval:
        """Return the t interval of the mean of `terms` [sessions], with `extra_variance` added as a normal error."""
        variance, degrees = self.compute_variance(terms)
        margin = np.sqrt(stdtrit(degrees, 0.975) ** 2 * variance + NORMAL_QUANTILE**2 * extra_variance)
        value = float(terms.mean())
        return Interval(value, float(value - margin), float(value + margin))


def _compute_cluster_variance(deviations: Array) -> tuple[float, float]:
    """Return the variance from [clusters] `deviations`, and Satterthwaite's degrees of degrees.

    These decrease when a few clusters dominate the variance, which widens the interval.
    """
    count, squares = len(deviations), deviations**2
    if count < 2:
        return np.inf, 1.0
    total = squares.sum()
    dispersion = squares @ squares - total**2 / count
    degrees = max(2 * total**2 / dispersion, 4.0) if dispersion > 0 else np.inf
    return total * count / (count - 1), min(degrees, count - 1)
