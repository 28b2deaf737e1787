"""The parameters of the examination family that the simulator, the GLM and the estimators share."""

from dataclasses import dataclass

import numpy as np

from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class ExaminationParameters:
    """Examination that is fixed instead of fitted, with the shapes of `ClickParameters`."""

    theta: Array
    continuation_probability: Array | None = None


@dataclass(frozen=True, eq=False)
class TrustBias:
    """The affine map from relevance to attraction: P(click | examined at k) = α_k · relevance + β_k."""

    alpha: Array  # [positions]
    beta: Array  # [positions]

    def truncate_depth(self, depth: int) -> TrustBias:
        return TrustBias(self.alpha[:depth], self.beta[:depth])


@dataclass(frozen=True, eq=False)
class ClickParameters:
    """P(click on d at position k) = e_k · r(d), with e_k = θ_k(query) · Π_{j<k} c(a(j)).

    The continuation probability c scales the examination of all later items. Trust bias maps r at each position.
    """

    theta: Array  # [positions], or [queries, positions] where it depends on the query
    relevance: Array  # [rows]
    continuation_probability: Array | None = None  # [rows]; None where examination ignores the ranking
    trust_bias: TrustBias | None = None

    def gather_theta(self, log: ClickLog) -> Array:
        """[impressions] θ at each impression's query and position."""
        if self.theta.ndim == 1:
            return self.theta[log.positions]
        return self.theta[ragged.repeat_segments(log.queries, log.offsets), log.positions]

    def predict_examination(self, log: ClickLog) -> Array:
        """[impressions] e_k under each logged ranking."""
        theta, continuation = self.gather_theta(log), self.continuation_probability
        if continuation is None:
            return theta
        return theta * ragged.compute_exclusive_cumprod(continuation[log.rows], log.offsets)

    def predict_attraction(self, log: ClickLog) -> Array:
        """[impressions] the probability of a click once examined."""
        relevance = self.relevance[log.rows]
        if self.trust_bias is None:
            return relevance
        return self.trust_bias.alpha[log.positions] * relevance + self.trust_bias.beta[log.positions]

    def predict_clicks(self, log: ClickLog) -> Array:
        """[impressions] the expected clicks, multiplied by the session weights."""
        return log.weight_impressions(self.predict_examination(log) * self.predict_attraction(log))

    def compute_policy_value(self, policy: Policy, sets: CandidateSets, position_weights: Array) -> Array:
        """Return [sets] the expected clicks of one session of `policy`, weighted by `position_weights` [positions]."""
        marginals = policy.compute_rank_marginals(sets, self.continuation_probability)
        weighted = self.theta * position_weights
        alpha = 1.0 if self.trust_bias is None else self.trust_bias.alpha
        clicks = sets.sum_over_ranks(marginals, sets.gather_by_rank(weighted * alpha)) * self.relevance[sets.rows]
        if self.trust_bias is not None:
            clicks += sets.sum_over_ranks(marginals, sets.gather_by_rank(weighted * self.trust_bias.beta))
        return ragged.sum_segments(clicks, sets.offsets)

    def compute_mean_curve(self, log: ClickLog) -> Array:
        """[depth] the mean examination at each position relative to the first, and NaN at a gap."""
        totals, counts = np.zeros(log.depth), np.zeros(log.depth)
        for chunk in log.iterate_chunks():
            totals += np.bincount(chunk.positions, self.predict_examination(chunk), log.depth)
            counts += np.bincount(chunk.positions, minlength=log.depth)
        means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
        return means / means[np.argmax(counts > 0)]


def compute_position_weights(kind: str, depth: int, cutoff: int | None = None) -> Array:
    """α_k for each position: 1/log2(1 + k) for "dcg" or 1 for "uniform", and 0 past the cutoff."""
    positions = np.arange(1, depth + 1)
    weights = 1 / np.log2(1 + positions) if kind == "dcg" else np.ones(depth)
    return weights * (positions <= (cutoff or depth))
