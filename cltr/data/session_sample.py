"""A fixed-size summary of a log's sessions, by keys that are invariant to different changes in an export."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cltr.data import ids, ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array

_KEY_ITEMS = 3  # a list key covers this many items, so it survives a cut to the top 3 or more
MASK_BITS = 16
_DISCARDED_SCORE_BITS = 13  # of float32's 23 mantissa bits, since the last ones differ between machines


@dataclass(frozen=True, eq=False)
class SessionSample:
    """At most 30 bytes per session, with no id or text. Saved models store these arrays, so no hash may change."""

    id_hashes: Array  # [sessions] uint32 hash of the session id
    # [sessions, 2] uint32 hashes of the top items: by query and item ids, and by the model's scores, which need no id
    list_keys: Array
    top_keys: Array  # [sessions, 2] the same for the first item alone
    click_masks: Array  # [sessions] uint16, with bit p set for a click at position p
    key_depth: Array  # [1] the number of items that `list_keys` covers; 1 for a log of single rows
    mask_depth: Array  # [1] the number of positions that `click_masks` covers
    times: Array | None = None  # [sessions] int64 seconds

    def __len__(self) -> int:
        return len(self.id_hashes)

    def restrict_to(self, other: SessionSample) -> SessionSample:
        """Return this sample with only the positions that are comparable with those of `other`."""
        depth, keys = other.mask_depth[0], self.list_keys
        if self.key_depth != other.key_depth:
            depth, keys = min(self.key_depth[0], other.key_depth[0]), self.top_keys
        return replace(self, list_keys=keys, click_masks=self.click_masks & np.uint16((1 << depth) - 1))


def build_session_sample(candidates: Candidates, log: ClickLog, score_rows: Callable[[Array], Array]) -> SessionSample:
    """Return the `SessionSample` of all sessions of `log`.

    Args:
        candidates: What `log.rows` and `log.queries` index.
        log: Read from a table, so that it has fingerprints.
        score_rows: The model's scores for some row indices of `candidates`.
    """
    assert log.fingerprints is not None
    is_top = ragged.get_local_indices(log.offsets) < _KEY_ITEMS
    starts = ragged.compute_offsets(np.minimum(np.diff(log.offsets), _KEY_ITEMS))[:-1]
    rows, row_indices = np.unique(log.rows[is_top], return_inverse=True)
    queries = candidates.query_ids.gather(np.searchsorted(candidates.offsets, rows, side="right") - 1)
    texts = (text.str.strip_chars().str.to_uppercase() for text in (queries, candidates.item_ids.gather(rows)))
    by_ids = ids.hash_columns(*map(ids.compute_canonical_keys, texts))
    by_scores = score_rows(rows).astype(np.float32).view(np.uint32) >> _DISCARDED_SCORE_BITS
    positions = log.positions[is_top]
    keys = np.column_stack([ids.hash_columns(row_keys[row_indices], positions) for row_keys in (by_ids, by_scores)])
    # NumPy gives 0 for a shift past the width of the type.
    click_bits = log.clicks.astype(np.uint16) << log.positions.astype(np.uint16)
    return SessionSample(
        id_hashes=(log.fingerprints >> 32).astype(np.uint32),
        list_keys=np.add.reduceat(keys, starts).astype(np.uint32),
        top_keys=keys[starts].astype(np.uint32),
        click_masks=np.bitwise_or.reduceat(click_bits, log.offsets[:-1]),
        key_depth=np.array([min(np.diff(log.offsets).max(), _KEY_ITEMS)]),
        mask_depth=np.array([min(log.depth, MASK_BITS)]),
        times=None if log.times is None else np.floor(log.times).astype(np.int64),
    )


def select_complete_queries(session_queries: Array, times: Array | None, max_sessions: int) -> Array:
    """Return indices of at most `max_sessions` sessions, including the earliest and the latest.

    Complete queries are selected, least frequent first: subsampling a query would hide its underdispersion.
    `session_queries` and `times` have one value for each session.
    """
    if len(session_queries) <= max_sessions:
        return np.arange(len(session_queries))
    counts = ragged.count_codes(session_queries, int(session_queries.max()) + 1)
    queries = np.flatnonzero(counts)
    queries = queries[:: 1 + len(queries) // max_sessions]
    queries = queries[np.argsort(counts[queries], kind="stable")]
    is_selected = np.zeros(len(counts), bool)
    is_selected[queries[: max(1, np.count_nonzero(counts[queries].cumsum() <= max_sessions - 2))]] = True
    sessions = np.flatnonzero(ragged.gather_values(is_selected, session_queries))[: max_sessions - 2]
    return sessions if times is None else np.union1d(sessions, [times.argmin(), times.argmax()])
