"""The logging policy, as far as a log identifies it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.policy import EmpiricalPolicy, MixturePolicy, PlackettLucePolicy, Policy, create_uniform_policy

_MAX_TESTED_SESSIONS = 20_000


@dataclass(frozen=True, eq=False)
class LoggingPolicy:
    """A policy with the log that it generated. Each subclass is one source of information about the policy."""

    policy: Policy
    indexed_log: IndexedLog

    description: ClassVar[str]
    is_known: ClassVar[bool] = True  # false if `policy` is only the empirical distribution of the logged rankings
    has_ranking_probabilities: ClassVar[bool] = True  # false if only item-position marginals are known

    @staticmethod
    def from_log(indexed_log: IndexedLog, candidates: Candidates) -> LoggingPolicy:
        """Return the subclass that fits the logged scores, shuffle flags and propensities of `indexed_log`."""
        logging = _infer_from_rankings(indexed_log, candidates)
        if indexed_log.log.propensities is None or isinstance(logging, PlackettLuceLogging):
            return logging
        return PropensityLogging(logging.policy, indexed_log)

    @cached_property
    def marginals(self) -> Array:
        """[impressions] π0(a(k) | x, k)"""
        return self.indexed_log.gather_at_impressions(
            self.policy.compute_rank_marginals(self.indexed_log.candidate_sets)
        )


class PlackettLuceLogging(LoggingPolicy):
    description = "Plackett-Luce on the logged scores"


class ShuffledLogging(LoggingPolicy):
    description = "the logged rankings, with shuffled sessions"


class PartlyShuffledLogging(ShuffledLogging):
    """Flagged sessions permute only items that are shown anyway, so they count as logged rankings."""


class ObservedLogging(LoggingPolicy):
    description = "the rankings seen for each query"
    is_known = False


class PropensityLogging(LoggingPolicy):
    description = "the logged propensities"
    is_known = False
    has_ranking_probabilities = False

    @cached_property
    def marginals(self) -> Array:
        assert self.indexed_log.log.propensities is not None
        return self.indexed_log.log.propensities


def _infer_from_rankings(indexed_log: IndexedLog, candidates: Candidates) -> LoggingPolicy:
    log, logits, randomized = indexed_log.log, candidates.logging_scores, indexed_log.log.randomized
    if not log.uniform_shuffles:
        return ObservedLogging(EmpiricalPolicy(indexed_log), indexed_log)
    # Logits of the shown items alone do not give a ranking's probability: the unshown ones are in its denominator.
    has_all_logits = not log.shown_only or (np.diff(log.offsets) == candidates.sizes[log.queries]).all()
    unshuffled = None if randomized is None else ~randomized
    logging: LoggingPolicy = ObservedLogging(EmpiricalPolicy(indexed_log, unshuffled), indexed_log)
    if logits is not None and has_all_logits and _matches_plackett_luce(indexed_log, logits):
        logging = PlackettLuceLogging(PlackettLucePolicy(logits), indexed_log)
    if randomized is None or not randomized.any():
        return logging
    if not _shuffles_cover_candidates(indexed_log, randomized):
        return PartlyShuffledLogging(EmpiricalPolicy(indexed_log), indexed_log)
    share = np.bincount(indexed_log.set_of_session, log.weight_sessions(randomized)) / indexed_log.session_counts
    mixture = MixturePolicy(logging.policy, create_uniform_policy(candidates.row_count), share)
    return (PlackettLuceLogging if isinstance(logging, PlackettLuceLogging) else ShuffledLogging)(mixture, indexed_log)


def _matches_plackett_luce(indexed_log: IndexedLog, logits: Array) -> bool:
    """Whether the logged rankings are consistent with Plackett-Luce on `logits`.

    Logs often hold the score of a deterministic sort, and treating that as a logit would bias every estimate.
    This is a score test for the temperature: each shown logit minus its expectation.
    """
    log = indexed_log.log
    usable = np.ones(log.session_count, bool) if log.randomized is None else ~log.randomized
    if log.single_rows:
        usable &= log.positions == 0
    sessions = np.flatnonzero(usable)
    if not len(sessions):
        return True
    sample = indexed_log.select_sessions(sessions[:: 1 + len(sessions) // _MAX_TESTED_SESSIONS])
    expected = PlackettLucePolicy(logits).compute_conditionals(sample, logits)[1]
    residuals = sample.log.weight_impressions(logits[sample.log.rows] - expected)
    return bool(abs(residuals.sum()) <= 5 * np.sqrt(residuals @ residuals) + 1e-9 * len(residuals))


def _shuffles_cover_candidates(indexed_log: IndexedLog, randomized: Array) -> bool:
    """Whether shuffled sessions draw from all candidates, and not only from those that are shown anyway."""
    sets, flagged = indexed_log.candidate_sets, np.repeat(randomized, np.diff(indexed_log.log.offsets))
    is_shown = np.bincount(indexed_log.entries[~flagged], minlength=len(sets.rows)) > 0
    shown_share = np.add.reduceat(is_shown, sets.offsets[:-1], dtype=np.int64) / np.diff(sets.offsets)
    expected = (1 - shown_share[indexed_log.set_of_impression[flagged]]).sum()
    return bool((~is_shown[indexed_log.entries[flagged]]).sum() >= expected - 5 * np.sqrt(expected))
