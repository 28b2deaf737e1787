"""Ranking policies, each with its exact exposure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, diags_array

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.policies import plackett_luce
from cltr.policies.candidate_sets import CandidateSets, IndexedLog, hash_integer


class PrefixProbabilities(NamedTuple):
    """[impressions] probabilities of each logged ranking's prefixes."""

    probability: Array  # π(a(1..k))
    next_value: Array  # Σ_d π(a(1..k−1), d) · value(d)


class Policy(ABC):
    """A distribution over rankings. Scores, continuation probabilities and values are [rows] of the candidates."""

    @abstractmethod
    def compute_rank_marginals(self, sets: CandidateSets, continuation_probability: Array | None = None) -> csr_array:
        """Return E[1{a(k) = d} · Π_{j<k} c(a(j))] as [entries, depth]. Times θ_k this is the exposure X(d, k).

        Args:
            sets: The candidate sets to rank.
            continuation_probability: [rows] c. None gives the marginal π(d | k).
        """

    @abstractmethod
    def sample_rankings(self, sets: CandidateSets, set_indices: Array, rng: np.random.Generator) -> Array:
        """Return the concatenated entries of one ranking for each of `set_indices` [sessions] into `sets`."""

    @abstractmethod
    def compute_prefix_probabilities(self, indexed_log: IndexedLog, values: Array) -> PrefixProbabilities:
        """Return the probability of each logged prefix, and the joint expectation of `values` [rows] at its end."""


@dataclass(frozen=True, eq=False)
class PlackettLucePolicy(Policy):
    logits: Array

    def compute_rank_marginals(self, sets: CandidateSets, continuation_probability: Array | None = None) -> csr_array:
        continuation = None if continuation_probability is None else continuation_probability[sets.rows]
        dense = plackett_luce.compute_rank_marginals(self.logits[sets.rows], sets.offsets, sets.depth, continuation)
        ranks = np.tile(np.arange(sets.depth, dtype=np.int32), len(dense))
        return csr_array((dense.ravel(), ranks, np.arange(0, dense.size + 1, sets.depth)), shape=dense.shape)

    def sample_rankings(self, sets: CandidateSets, set_indices: Array, rng: np.random.Generator) -> Array:
        logits = self.logits[sets.rows].astype(np.float64)
        return plackett_luce.sample_rankings(logits, sets.offsets, set_indices, sets.lengths[set_indices], rng)

    def compute_conditionals(self, indexed_log: IndexedLog, values: Array) -> tuple[Array, Array]:
        """Return [impressions] the logged item's probability and the mean of `values`, given the items above."""
        sets, log = indexed_log.candidate_sets, indexed_log.log
        logits = self.logits[sets.rows].astype(np.float64)
        return plackett_luce.compute_conditionals(
            logits, values[sets.rows], sets.offsets, indexed_log.set_of_session, indexed_log.entries, log.offsets
        )

    def compute_prefix_probabilities(self, indexed_log: IndexedLog, values: Array) -> PrefixProbabilities:
        conditionals, means = self.compute_conditionals(indexed_log, values)
        prefix = ragged.compute_exclusive_cumprod(conditionals, indexed_log.log.offsets)
        return PrefixProbabilities(prefix * conditionals, prefix * means)


def create_uniform_policy(row_count: int) -> Policy:
    return PlackettLucePolicy(np.zeros(row_count))


class Rankings(NamedTuple):
    """Explicit rankings, sorted by candidate set."""

    entries: Array
    offsets: Array
    set_indices: Array
    probabilities: Array


class EnumerablePolicy(Policy):
    """A policy whose support is small enough to enumerate."""

    @abstractmethod
    def enumerate_rankings(self, sets: CandidateSets) -> Rankings: ...

    def compute_rank_marginals(self, sets: CandidateSets, continuation_probability: Array | None = None) -> csr_array:
        entries, offsets, _, probabilities = self.enumerate_rankings(sets)
        values = ragged.repeat_segments(probabilities, offsets)
        if continuation_probability is not None:
            values = values * ragged.compute_exclusive_cumprod(continuation_probability[sets.rows][entries], offsets)
        return csr_array((values, (entries, ragged.get_local_indices(offsets))), shape=(len(sets.rows), sets.depth))

    def sample_rankings(self, sets: CandidateSets, set_indices: Array, rng: np.random.Generator) -> Array:
        rankings = self.enumerate_rankings(sets)
        # Each set's probabilities sum to 1, so the i-th set with any ranking spans cumulative sums from i to i + 1.
        set_indices = (np.cumsum(np.bincount(rankings.set_indices, minlength=len(sets)) > 0) - 1)[set_indices]
        draws = set_indices + rng.uniform(1e-6, 1 - 1e-6, len(set_indices))
        sampled = np.searchsorted(np.cumsum(rankings.probabilities), draws)
        return rankings.entries[ragged.select_segments(rankings.offsets, sampled)[0]]

    def compute_prefix_probabilities(self, indexed_log: IndexedLog, values: Array) -> PrefixProbabilities:
        entries, offsets, set_indices, probabilities = self.enumerate_rankings(indexed_log.candidate_sets)
        exclusive, inclusive = _hash_prefixes(entries, offsets, set_indices)
        logged_exclusive, logged_inclusive = _hash_prefixes(
            indexed_log.entries, indexed_log.log.offsets, indexed_log.set_of_session
        )
        mass = ragged.repeat_segments(probabilities, offsets)
        return PrefixProbabilities(
            _sum_by_key(inclusive, mass, logged_inclusive),
            _sum_by_key(exclusive, mass * values[indexed_log.candidate_sets.rows[entries]], logged_exclusive),
        )


@dataclass(frozen=True, eq=False)
class DeterministicPolicy(EnumerablePolicy):
    """Ranks by score, highest first. Ties keep the candidates' order."""

    scores: Array

    def enumerate_rankings(self, sets: CandidateSets) -> Rankings:
        order = ragged.argsort_descending(self.scores[sets.rows], sets.offsets)
        shown = ragged.get_local_indices(sets.offsets) < sets.lengths[sets.set_of_entry]
        return Rankings(order[shown], ragged.compute_offsets(sets.lengths), np.arange(len(sets)), np.ones(len(sets)))


@dataclass(frozen=True, eq=False)
class SwapPolicy(EnumerablePolicy):
    """Ranks by score, then swaps the top item with the one at a uniformly drawn shown rank."""

    scores: Array

    def enumerate_rankings(self, sets: CandidateSets) -> Rankings:
        greedy = DeterministicPolicy(self.scores).enumerate_rankings(sets)
        set_ids = ragged.get_segment_ids(greedy.offsets)
        elements, offsets = ragged.select_segments(greedy.offsets, set_ids)
        entries = greedy.entries[elements]
        top, other = offsets[:-1], offsets[:-1] + ragged.get_local_indices(greedy.offsets)
        entries[top], entries[other] = entries[other], entries[top]
        return Rankings(entries, offsets, set_ids, 1 / sets.lengths[set_ids])


@dataclass(frozen=True, eq=False)
class EmpiricalPolicy(EnumerablePolicy):
    """The empirical distribution of each set's logged rankings. `session_mask` selects the sessions to count."""

    indexed_log: IndexedLog
    session_mask: Array | None = None

    @cached_property
    def _distinct_rankings(self) -> tuple[Array, Array]:
        """One session for each distinct ranking, and how often that ranking was logged."""
        log = self.indexed_log.log
        hashes = _hash_rankings(log.rows, log.offsets, self.indexed_log.set_of_session)
        keys = pl.DataFrame({"key": hashes}).with_row_index()
        keys = keys.with_columns(weight=1 if log.session_weights is None else log.session_weights)
        keys = keys if self.session_mask is None else keys.filter(self.session_mask)
        distinct = keys.group_by("key").agg(pl.col("index").min(), pl.col("weight").sum()).sort("index")
        return distinct["index"].to_numpy().astype(np.int64), distinct["weight"].to_numpy()

    def enumerate_rankings(self, sets: CandidateSets) -> Rankings:
        sessions, counts = self._distinct_rankings
        renumbered = np.full(self.indexed_log.candidate_sets.ids.max() + 1, -1)
        renumbered[sets.ids] = np.arange(len(sets))
        set_ids = renumbered[self.indexed_log.candidate_sets.ids][self.indexed_log.set_of_session[sessions]]
        kept = np.flatnonzero(set_ids >= 0)
        kept = kept[np.argsort(set_ids[kept], kind="stable")]
        set_ids, counts = set_ids[kept], counts[kept]
        sample = IndexedLog(self.indexed_log.log.select_sessions(sessions[kept]), sets, set_ids)
        return Rankings(sample.entries, sample.log.offsets, set_ids, counts / np.bincount(set_ids, counts)[set_ids])

    def compute_rank_marginals(self, sets: CandidateSets, continuation_probability: Array | None = None) -> csr_array:
        if not self.indexed_log.log.single_rows:
            return super().compute_rank_marginals(sets, continuation_probability)
        # In a single-row session the items above are unknown, and the set shows only that row's rank.
        entries, _, set_ids, probabilities = self.enumerate_rankings(sets)
        ranks = np.argmax(sets.positions >= 0, axis=1)[set_ids]
        return csr_array((probabilities, (entries, ranks)), shape=(len(sets.rows), sets.depth))


@dataclass(frozen=True, eq=False)
class MixturePolicy(Policy):
    """Samples from `other` with probability `share`, a scalar or one value for each set id, and else from `main`."""

    main: Policy
    other: Policy
    share: float | Array

    def _get_shares(self, sets: CandidateSets) -> Array:
        return self.share[sets.ids] if isinstance(self.share, np.ndarray) else np.full(len(sets), self.share)

    def compute_rank_marginals(self, sets: CandidateSets, continuation_probability: Array | None = None) -> csr_array:
        share = self._get_shares(sets)[sets.set_of_entry]
        main, other = (part.compute_rank_marginals(sets, continuation_probability) for part in (self.main, self.other))
        return diags_array(1 - share) @ main + diags_array(share) @ other

    def sample_rankings(self, sets: CandidateSets, set_indices: Array, rng: np.random.Generator) -> Array:
        return self.sample_with_flags(sets, set_indices, rng)[0]

    def sample_with_flags(
        self, sets: CandidateSets, set_indices: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the result of `sample_rankings`, and [sessions] whether each ranking came from `other`."""
        flags = rng.random(len(set_indices)) < self._get_shares(sets)[set_indices]
        flagged = np.repeat(flags, sets.lengths[set_indices])
        entries = np.empty(len(flagged), np.int32)
        entries[~flagged] = self.main.sample_rankings(sets, set_indices[~flags], rng)
        entries[flagged] = self.other.sample_rankings(sets, set_indices[flags], rng)
        return entries, flags

    def compute_prefix_probabilities(self, indexed_log: IndexedLog, values: Array) -> PrefixProbabilities:
        share = self._get_shares(indexed_log.candidate_sets)[indexed_log.set_of_impression]
        parts = [part.compute_prefix_probabilities(indexed_log, values) for part in (self.main, self.other)]
        return PrefixProbabilities(*((1 - share) * main + share * other for main, other in zip(*parts, strict=True)))


def create_epsilon_greedy_policy(scores: Array, epsilon: float) -> MixturePolicy:
    """Return the policy that sorts by `scores` [rows], or shuffles uniformly with probability `epsilon`."""
    return MixturePolicy(DeterministicPolicy(scores), create_uniform_policy(len(scores)), epsilon)


@jit(nogil=True)
def _hash_prefixes(entries: Array, offsets: Array, sets: Array) -> tuple[Array, Array]:
    """Return the hash of each element's prefix, without and with the element."""
    exclusive, inclusive = np.empty(len(entries), np.uint64), np.empty(len(entries), np.uint64)
    for ranking in range(len(sets)):
        key = hash_integer(sets[ranking] + (1 << 40))
        for element in range(offsets[ranking], offsets[ranking + 1]):
            exclusive[element] = key
            key = inclusive[element] = hash_integer(key + np.uint64(entries[element]))
    return exclusive, inclusive


@jit(nogil=True)
def _hash_rankings(rows: Array, offsets: Array, sets: Array) -> Array:
    keys = np.empty(len(sets), np.uint64)
    for session in range(len(sets)):
        keys[session] = hash_integer(sets[session])
        for impression in range(offsets[session], offsets[session + 1]):
            keys[session] = hash_integer(keys[session] + np.uint64(rows[impression]))
    return keys


def _sum_by_key(keys: Array, values: Array, query_keys: Array) -> Array:
    if not len(keys):
        return np.zeros(len(query_keys))
    distinct, groups = np.unique(keys, return_inverse=True)
    indices = np.minimum(np.searchsorted(distinct, query_keys), len(distinct) - 1)
    return np.where(distinct[indices] == query_keys, np.bincount(groups, values)[indices], 0.0)
