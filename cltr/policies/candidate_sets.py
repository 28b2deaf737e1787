"""Candidate sets, and a log indexed by them, so that policies can be compared on it.

A *set* is one query's candidates with one page layout. An *entry* is one candidate of a set. A *rank* is an index into
a policy's ranking, from 0, and the layout gives each rank's position on the page: they differ where there are gaps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.jit import jit

MAX_LIST_RANKS = 500_000_000


@dataclass(frozen=True, eq=False)
class CandidateSets:
    offsets: Array  # [sets + 1] into the entries
    rows: Array  # [entries] row of the candidates
    queries: Array  # [sets]
    positions: Array  # [sets, depth] position of each rank, -1 where none is shown
    ids: Array  # [sets] each set's index before any subset was selected

    @staticmethod
    def from_queries(candidates: Candidates, queries: Array, depth: int) -> CandidateSets:
        """Return the candidate sets of `queries`, each with its top `depth` ranks shown."""
        rows, offsets = ragged.select_segments(candidates.offsets, queries)
        ranks = np.arange(depth, dtype=np.int16)
        positions = np.where(ranks < np.diff(offsets)[:, None], ranks, np.int16(-1))
        return CandidateSets(offsets, rows, queries, positions, np.arange(len(queries)))

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def depth(self) -> int:
        return self.positions.shape[1]

    @cached_property
    def lengths(self) -> Array:
        """[sets] the number of ranks that a policy fills."""
        return np.minimum(self.depth - np.argmax(self.positions[:, ::-1] >= 0, axis=1), np.diff(self.offsets))

    @cached_property
    def set_of_entry(self) -> Array:
        return ragged.get_segment_ids(self.offsets)

    def gather_by_rank(self, by_position: Array) -> Array:
        """Turn [positions] or [queries, positions] values into [sets, depth], with 0 where nothing is shown."""
        is_shared = by_position.ndim == 1
        values = by_position[self.positions] if is_shared else by_position[self.queries[:, None], self.positions]
        return np.where(self.positions >= 0, values, 0.0)

    def sum_over_ranks(self, table: csr_array, by_rank: Array) -> Array:
        """Return [entries] the sum over ranks of `table` [entries, depth] times its set's `by_rank` [sets, depth]."""
        return _sum_over_ranks(table.indptr, table.indices, table.data, by_rank, self.set_of_entry)

    def select_sets(self, sets: Array) -> CandidateSets:
        entries, offsets = ragged.select_segments(self.offsets, sets)
        return CandidateSets(offsets, self.rows[entries], self.queries[sets], self.positions[sets], self.ids[sets])


@dataclass(frozen=True, eq=False)
class IndexedLog:
    """A click log with the candidate set of each session."""

    log: ClickLog
    candidate_sets: CandidateSets
    set_of_session: Array

    @staticmethod
    def from_log(log: ClickLog, candidates: Candidates) -> IndexedLog:
        """Group the sessions of `log`, which indexes `candidates`, by query, layout and candidate rows."""
        codes, sessions = log.factorize_sessions(
            lambda chunk: _hash_sessions(chunk.queries, chunk.offsets, chunk.rows, chunk.positions, log.shown_only)
        )
        # Sorting by query keeps adjacent sets on adjacent rows.
        order = np.argsort(log.queries[sessions], kind="stable")
        sample, set_of_session = log.select_sessions(sessions[order]), ragged.invert_permutation(order)[codes]

        ranks = _compute_ranks(sample)
        shape = (sample.session_count, int(ranks.max(initial=0)) + 1)
        if shape[0] * shape[1] > MAX_LIST_RANKS:
            raise InputError(
                f"{shape[0]:,} distinct lists of up to {shape[1]:,} positions are past the limit of "
                f"{MAX_LIST_RANKS:,} list positions. Set cutoff= to the depth that matters."
            )
        positions = np.full(shape, -1, np.int16)
        positions[sample.session_of_impression, ranks] = sample.positions
        if log.shown_only:
            rows, offsets = sample.rows[ragged.argsort_descending(-sample.rows, sample.offsets)], sample.offsets
        else:
            rows, offsets = ragged.select_segments(candidates.offsets, sample.queries)
        sets = CandidateSets(offsets, rows, sample.queries, positions, np.arange(shape[0]))
        return IndexedLog(log, sets, set_of_session)

    @cached_property
    def ranks(self) -> Array:
        """[impressions] the rank that each impression filled."""
        return _compute_ranks(self.log)

    @cached_property
    def set_of_impression(self) -> Array:
        return ragged.repeat_segments(self.set_of_session, self.log.offsets)

    @cached_property
    def entries(self) -> Array:
        """[impressions] the entry that each impression showed."""
        sets = self.candidate_sets
        return _find_entries(self.log.rows, self.log.offsets, self.set_of_session, sets.rows, sets.offsets)

    @cached_property
    def session_counts(self) -> Array:
        if self.log.session_weights is not None:
            return ragged.sum_by_code(self.set_of_session, self.log.session_weights, len(self.candidate_sets))
        return ragged.count_codes(self.set_of_session, len(self.candidate_sets))

    def gather_at_impressions(self, table: csr_array) -> Array:
        """Return [impressions] the values of `table` [entries, depth] at each impression's entry and rank."""
        table = table if table.has_sorted_indices else table.sorted_indices()
        return _gather_cells(table.indptr, table.indices, table.data, self.entries, self.ranks)

    def select_sessions(self, sessions: Array) -> IndexedLog:
        set_indices = self.set_of_session[sessions]
        is_used = ragged.count_codes(set_indices, len(self.candidate_sets)) > 0
        codes = np.cumsum(is_used, dtype=np.int32) - 1
        sets = self.candidate_sets.select_sets(np.flatnonzero(is_used))
        return IndexedLog(self.log.select_sessions(sessions), sets, codes[set_indices])


def _compute_ranks(log: ClickLog) -> Array:
    if log.single_rows and not log.shown_only:
        return log.positions
    return ragged.get_local_indices(log.offsets).astype(np.int16)


@jit(inline="always")
def hash_integer(value: int | np.integer) -> np.uint64:
    """Return a 64-bit hash with enough avalanche that a sum of hashes identifies a set."""
    mixed = (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


@jit(nogil=True)
def _hash_sessions(queries: Array, offsets: Array, rows: Array, positions: Array, with_rows: bool) -> Array:
    keys = np.zeros(len(queries), np.uint64)
    for session in range(len(queries)):
        keys[session] = hash_integer(queries[session] + (1 << 40))
        for impression in range(offsets[session], offsets[session + 1]):
            keys[session] += hash_integer(positions[impression])
            if with_rows:
                keys[session] += hash_integer(rows[impression] + (1 << 20))
    return keys


@jit(nogil=True)
def _find_entries(rows: Array, offsets: Array, set_of_session: Array, set_rows: Array, set_offsets: Array) -> Array:
    entries = np.empty(len(rows), np.int32)
    for session, set_index in enumerate(set_of_session):
        start, end = set_offsets[set_index], set_offsets[set_index + 1]
        is_contiguous = set_rows[end - 1] - set_rows[start] == end - 1 - start
        for impression in range(offsets[session], offsets[session + 1]):
            if is_contiguous:
                entries[impression] = start + rows[impression] - set_rows[start]
            else:
                entries[impression] = start + np.searchsorted(set_rows[start:end], rows[impression])
    return entries


@jit(nogil=True)
def _sum_over_ranks(starts: Array, ranks: Array, values: Array, by_rank: Array, set_of_entry: Array) -> Array:
    totals = np.zeros(len(set_of_entry))
    for entry in range(len(totals)):
        for cell in range(starts[entry], starts[entry + 1]):
            totals[entry] += values[cell] * by_rank[set_of_entry[entry], ranks[cell]]
    return totals


@jit(nogil=True)
def _gather_cells(starts: Array, ranks: Array, values: Array, entries: Array, query_ranks: Array) -> Array:
    gathered = np.zeros(len(entries))
    for index, entry in enumerate(entries):
        cell, span = starts[entry], starts[entry + 1] - starts[entry]
        while span > 1:
            half = span // 2
            cell += half * (ranks[cell + half] <= query_ranks[index])
            span -= half
        if span and ranks[cell] == query_ranks[index]:
            gathered[index] = values[cell]
    return gathered
