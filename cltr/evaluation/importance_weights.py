"""Importance weights of a target over the logging policy, and the other estimator inputs that need no click model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.evaluation.estimators import Clicks, ratio
from cltr.evaluation.intervals import Clusters
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.policies.policy import Policy


class EstimatorUnavailableError(Exception):
    """The log lacks an input that an estimator requires. The message names it."""


@dataclass(frozen=True, eq=False)
class ImportanceWeights:
    """A target and a logging policy on one log. The weights are computed on first use."""

    candidates: Candidates
    logging_policy: LoggingPolicy
    target: Policy
    position_weights: Array  # [positions] α_k
    clip: float | None = None  # the maximum weight

    @property
    def indexed_log(self) -> IndexedLog:
        return self.logging_policy.indexed_log

    @property
    def log(self) -> ClickLog:
        return self.indexed_log.log

    @cached_property
    def clicks(self) -> Clicks:
        return Clicks(self.log.outcomes, self.position_weights[self.log.positions], self.log.offsets)

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters.from_log(self.log, self.candidates)

    @cached_property
    def logged_terms(self) -> Array:
        """[sessions] Σ_k α_k Y_k, whose mean is the logging policy's value."""
        return ragged.sum_segments(self.clicks.position_weights * self.clicks.outcomes, self.log.offsets)

    @cached_property
    def max_reward(self) -> float:
        """The assumed upper bound on the expected outcome of one examined item."""
        if self.log.rewards is None:
            return 1.0
        rewards = self.log.rewards[self.log.clicks]
        return float(max(np.quantile(rewards, 0.95), rewards.mean()))

    @cached_property
    def target_marginals(self) -> csr_array:
        """[entries, ranks] π(d | k)"""
        return self.target.compute_rank_marginals(self.indexed_log.candidate_sets)

    def compute_target_covariates(self) -> Array:
        """Return [rows, 2]: each row's display probability and expected reciprocal rank under the target.

        A target often has information on relevance that the GLM lacks, for just the items that determine its value.
        """
        lists, row_count = self.indexed_log.candidate_sets, self.candidates.row_count
        reciprocal_ranks = 1 / np.arange(1.0, len(self.position_weights) + 1)
        discounts = [lists.gather_by_rank(reciprocal_ranks**power) for power in (0, 1)]
        totals = [lists.sum_over_ranks(self.target_marginals, discount) for discount in discounts]
        counts = np.maximum(np.bincount(lists.rows, minlength=row_count), 1)
        return np.column_stack([np.bincount(lists.rows, total, row_count) / counts for total in totals])

    @cached_property
    def item_weights(self) -> Array:
        """[impressions] π(a(k) | k) / π0(a(k) | k)"""
        target = self.indexed_log.gather_at_impressions(self.target_marginals)
        return ratio(target, self.logging_policy.marginals, self.clip)

    def check_logging_policy(self) -> None:
        """Raise EstimatorUnavailableError if only the propensities of the logged impressions are known."""
        if not self.logging_policy.has_ranking_probabilities:
            raise EstimatorUnavailableError(
                "a propensity is for one item at one position. Log logging_score to get whole rankings."
            )

    @cached_property
    def prefix_weights(self) -> Array:
        """[impressions] π(a(1..k)) / π0(a(1..k)). Raises EstimatorUnavailableError if the log does not determine it."""
        self.check_logging_policy()
        if self.log.single_rows and self.log.depth > 1:
            raise EstimatorUnavailableError("the rows of one list are not linked. Log a session column.")
        zeros = np.zeros(self.candidates.row_count)
        target = self.target.compute_prefix_probabilities(self.indexed_log, zeros)
        logging = self.logging_policy.policy.compute_prefix_probabilities(self.indexed_log, zeros)
        return ratio(target.probability, logging.probability, self.clip)
