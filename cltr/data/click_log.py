"""The impressions and clicks of logged sessions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from cltr.data import ragged
from cltr.data.factorizer import Factorizer
from cltr.data.ragged import Array

_SESSION_FIELDS = ("queries", "randomized", "rankers", "times", "users", "fingerprints", "session_weights")
IMPRESSION_FIELDS = ("rows", "positions", "clicks", "rewards", "propensities")
CHUNK_IMPRESSIONS = 1 << 20  # larger chunks need fewer Python calls and more temporary memory


@dataclass(frozen=True, eq=False)
class ClickLog:
    """Flat columns of sessions and impressions. A session's impressions are contiguous and sorted by position."""

    queries: Array  # [sessions] int32 index of the session's query in its `Candidates`
    offsets: Array  # [sessions + 1] int64; no session is empty
    rows: Array  # [impressions] int32 row of the `Candidates`
    positions: Array  # [impressions] int16, 0 at the top; gaps are kept
    clicks: Array  # [impressions] bool
    rewards: Array | None = None  # [impressions] float32, 0 without a click
    propensities: Array | None = None  # [impressions] float64 probability of this item at this position
    randomized: Array | None = None  # [sessions] bool
    rankers: Array | None = None  # [sessions] int32 codes
    times: Array | None = None  # [sessions] float64 seconds
    users: Array | None = None  # [sessions] int32 codes
    fingerprints: Array | None = None  # [sessions] uint64, the same for one session in any file format or release
    session_weights: Array | None = None  # [sessions] the number of searches that each session represents
    first_id_keys: tuple[int, ...] = ()  # canonical id keys of the file's first sessions; selections keep all of them
    shown_only: bool = False  # unshown candidates are unknown, so a target can only reorder what a session showed
    uniform_shuffles: bool = True  # the `randomized` lists passed the test for a uniform shuffle
    single_rows: bool = False  # each session is one impression, since the log has no session ids

    @property
    def session_count(self) -> int:
        return len(self.queries)

    @cached_property
    def depth(self) -> int:
        """The deepest logged position, counted from 1."""
        return int(self.positions.max(initial=0)) + 1

    @cached_property
    def session_of_impression(self) -> Array:
        return ragged.get_segment_ids(self.offsets)

    @property
    def outcomes(self) -> Array:
        """[impressions] the target of training and estimation: rewards if they were logged, else clicks."""
        return self.clicks if self.rewards is None else self.rewards

    def weight_sessions(self, values: Array) -> Array:
        """Multiply [sessions] `values` by `session_weights`, if it is set."""
        return values if self.session_weights is None else values * self.session_weights

    def weight_impressions(self, values: Array) -> Array:
        """Multiply [impressions] `values` by `session_weights`, if it is set."""
        weights = self.session_weights
        return values if weights is None else values * ragged.repeat_segments(weights, self.offsets)

    def select_sessions(self, sessions: Array) -> ClickLog:
        """Return the log of `sessions`, which is indices or a [sessions] mask, over the same candidates."""
        if sessions.dtype != bool:
            if len(sessions) and (np.diff(sessions) == 1).all():
                return self.slice_sessions(sessions[0], sessions[-1] + 1)
            if 8 * len(sessions) <= self.session_count or (np.diff(sessions) <= 0).any():
                return self._select_columns(sessions, *ragged.select_segments(self.offsets, sessions))
            indices, sessions = sessions, np.zeros(self.session_count, bool)
            sessions[indices] = True
        count = int(np.count_nonzero(sessions))
        if 8 * count <= self.session_count:
            return self.select_sessions(np.flatnonzero(sessions))
        if sessions[(first := int(sessions.argmax())) : first + count].all():
            return self.slice_sessions(first, first + count)
        # A mask needs 1 byte per impression, and indices need 8.
        sizes = np.diff(self.offsets)
        return self._select_columns(sessions, np.repeat(sessions, sizes), ragged.compute_offsets(sizes[sessions]))

    def slice_sessions(self, start: int, end: int) -> ClickLog:
        """Return the sessions from `start` up to `end` (exclusive), as views of this log's arrays."""
        offsets = self.offsets[start : end + 1]
        impressions = slice(offsets[0], offsets[-1])
        return self._select_columns(slice(start, end), impressions, offsets - offsets[0] if start else offsets)

    def _select_columns(self, sessions: Array | slice, impressions: Array | slice, offsets: Array) -> ClickLog:
        columns = {
            name: getattr(self, name)[index]
            for names, index in ((_SESSION_FIELDS, sessions), (IMPRESSION_FIELDS, impressions))
            for name in names
            if getattr(self, name) is not None
        }
        return replace(self, offsets=offsets, **columns)

    def iterate_chunks(self, max_impressions: int = CHUNK_IMPRESSIONS) -> Iterator[ClickLog]:
        """Yield consecutive slices of about `max_impressions` each, which bounds the size of temporary arrays."""
        return (self.slice_sessions(start, end) for start, end in self._iterate_chunk_bounds(max_impressions))

    def factorize_sessions(self, compute_keys: Callable[[ClickLog], Array]) -> tuple[Array, Array]:
        """Return [sessions] int32 codes that are equal for equal keys, and the first session of each code.

        Args:
            compute_keys: Maps a chunk of this log to [chunk sessions] uint64 keys.
        """
        factorizer, codes, first_sessions = Factorizer(), np.empty(self.session_count, np.int32), []
        for start, end in self._iterate_chunk_bounds(CHUNK_IMPRESSIONS):
            codes[start:end], first_indices = factorizer.encode_keys(compute_keys(self.slice_sessions(start, end)))
            first_sessions.append(start + first_indices)
        return codes, np.concatenate(first_sessions)

    def _iterate_chunk_bounds(self, max_impressions: int) -> Iterator[tuple[int, int]]:
        chunk_count = min(1 + len(self.rows) // max_impressions, max(self.session_count, 1))
        return pairwise(np.linspace(0, self.session_count, chunk_count + 1).astype(np.int64))

    def sample_sessions(self, max_impressions: int) -> ClickLog:
        """Return evenly spaced sessions with at most about `max_impressions` impressions in total."""
        if len(self.rows) <= max_impressions:
            return self
        count = max(1, self.session_count * max_impressions // len(self.rows))
        return self.select_sessions(np.linspace(0, self.session_count - 1, count).astype(np.int64))

    def truncate_depth(self, cutoff: int | None) -> ClickLog:
        """Return the log without the impressions below the top `cutoff` positions. None keeps all."""
        if cutoff is None or cutoff >= self.depth:
            return self
        log = self.select_sessions(self.positions[self.offsets[:-1]] < cutoff)
        is_kept = log.positions < cutoff
        sizes = ragged.sum_segments(is_kept, log.offsets).astype(np.int64)
        return log._select_columns(slice(None), is_kept, ragged.compute_offsets(sizes))


def concatenate_logs(logs: Sequence[ClickLog]) -> ClickLog:
    """Return the sessions of `logs` in order. The logs must index the same candidates."""
    names = [name for name in _SESSION_FIELDS + IMPRESSION_FIELDS if getattr(logs[0], name) is not None]
    columns: dict[str, Any] = {name: np.concatenate([getattr(log, name) for log in logs]) for name in names}
    offsets = ragged.compute_offsets(np.concatenate([np.diff(log.offsets) for log in logs]))
    return replace(logs[0], offsets=offsets, **columns)
