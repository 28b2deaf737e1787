"""A log's totals for each row of the candidates, under one model of examination."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from cltr.click_models.counts import ClickCounts
from cltr.click_models.parameters import ClickParameters
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy


@dataclass(frozen=True, eq=False)
class ClickStatistics:
    candidates: Candidates
    logging_policy: LoggingPolicy
    parameters: ClickParameters
    counts: ClickCounts  # of the logging policy's log, under the same continuation probabilities

    @property
    def indexed_log(self) -> IndexedLog:
        return self.logging_policy.indexed_log

    @cached_property
    def cell_exposure(self) -> Array:
        return self.counts.compute_exposure(self.parameters.theta, self.candidates)

    @cached_property
    def session_counts(self) -> Array:
        """[rows] n: the number of sessions in which each row was a candidate."""
        return self._sum_over_sessions(np.ones(len(self.indexed_log.candidate_sets.rows)))

    @cached_property
    def outcomes(self) -> Array:
        """[rows] C: clicks, or rewards if they were logged."""
        return self._sum_by_row(self.counts.outcomes)

    def compute_exposure(self, position_weights: Array | None = None) -> Array:
        """Return [rows] X = Σ e over impressions, optionally weighted by `position_weights` [positions]."""
        factors = 1.0 if position_weights is None else position_weights[self.counts.positions]
        return self._sum_by_row(self.cell_exposure * factors)

    def compute_expected_exposure(self, position_weights: Array | None = None) -> Array:
        """Return [rows] X̄ per session under the logging policy, or X/n if the policy is unknown."""
        if not self.logging_policy.is_known:
            total = self.compute_exposure(position_weights)
        else:
            sets = self.indexed_log.candidate_sets
            theta = self.parameters.theta * (1.0 if position_weights is None else position_weights)
            total = self._sum_over_sessions(sets.sum_over_ranks(self._rank_marginals, sets.gather_by_rank(theta)))
        return self.average_over_sessions(total)

    def average_over_sessions(self, totals: Array) -> Array:
        """Return [rows] `totals` / n. Session weights can put n between 0 and 1."""
        return totals / np.where(self.session_counts > 0, self.session_counts, 1)

    def sum_inverse_propensities(self, min_propensity: float) -> Array:
        """Return [rows] the sum over clicks of outcome / max(e, `min_propensity`)."""
        totals = np.zeros(self.candidates.row_count)
        for log in self.indexed_log.log.iterate_chunks():
            propensities = np.maximum(self.parameters.predict_examination(log), max(min_propensity, 1e-12))
            totals += np.bincount(log.rows, log.outcomes / propensities, len(totals))
        return totals

    @cached_property
    def _rank_marginals(self) -> csr_array:
        return self.logging_policy.policy.compute_rank_marginals(
            self.indexed_log.candidate_sets, self.parameters.continuation_probability
        )

    def _sum_by_row(self, cells: Array) -> Array:
        return self.counts.sum_by_row(cells, self.candidates.row_count)

    def _sum_over_sessions(self, entries: Array) -> Array:
        sets = self.indexed_log.candidate_sets
        sessions = ragged.repeat_segments(self.indexed_log.session_counts, sets.offsets)
        return ragged.sum_by_code(sets.rows, entries * sessions, self.candidates.row_count)
