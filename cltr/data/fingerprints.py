"""Session fingerprints, which detect training sessions in another file so that evaluation can exclude them."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from cltr.data import ids
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ids import mix_bits
from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.threads import map_parallel

_HALF_BITS = np.uint64(32)
_SAMPLED_ID_COUNT = 2048


def assign_fingerprints(log: ClickLog, query_keys: Array, item_hashes: Array) -> ClickLog:
    """Replace the session id keys in `log.fingerprints` by fingerprints, in place. Saved models store these.

    The high 32 bits depend on the id alone, and the low 32 bits also on the query, time, items, positions and clicks.

    Args:
        log: A log whose `fingerprints` hold the keys of its session ids.
        query_keys: [queries] uint64 key of each query id.
        item_hashes: [rows] uint64 hash of each row's item id.
    """
    assert log.fingerprints is not None
    if log.single_rows:
        contents = _hash_contents(log, query_keys, item_hashes)
        repeats = pl.DataFrame({"content": contents}).select(pl.int_range(pl.len()).over("content")).to_series()
        # Without an id or a time, only the rest of the log distinguishes a row from an equal row of another log.
        salt = contents.sum() if log.times is None else np.uint64(0)
        log.fingerprints[:] = ids.hash_columns(contents ^ salt, repeats.to_numpy())
        return log
    log = replace(log, first_id_keys=tuple(log.fingerprints[:_SAMPLED_ID_COUNT].tolist()))

    def fingerprint_chunk(chunk: ClickLog) -> None:
        assert chunk.fingerprints is not None
        chunk.fingerprints[:] = _combine_halves(chunk.fingerprints, _hash_contents(chunk, query_keys, item_hashes))

    list(map_parallel(fingerprint_chunk, log.iterate_chunks()))
    return log


def has_sequential_ids(log: ClickLog) -> bool:
    """Return whether the session ids are a counter (7, 8 or s7, s8), which an independent log may repeat."""
    keys = np.array(log.first_id_keys, np.uint64)
    # Undoing FNV-1a's last multiplication makes the keys of texts that differ only in their last byte adjacent.
    gaps = (np.diff(np.sort(values)) for values in (keys, keys * np.uint64(pow(0x100000001B3, -1, 2**64))))
    return any(4 * np.count_nonzero(gap < 1024) >= len(gap) for gap in gaps)


def compute_variant_fingerprints(candidates: Candidates, log: ClickLog) -> tuple[ClickLog, Array]:
    """Return the sessions in `log.first_id_keys`, and their [variants, sessions] fingerprints in other exports.

    A variant has the queries unchanged, lower-cased or upper-cased, and no time or the time in some time zone.
    """
    assert log.fingerprints is not None
    keys = np.array(log.first_id_keys, np.uint64)
    id_hashes = mix_bits(keys) >> _HALF_BITS
    _, indices, sessions = np.intersect1d(id_hashes, log.fingerprints >> _HALF_BITS, return_indices=True)
    keys, log = keys[indices], log.select_sessions(sessions)
    item_hashes = mix_bits(ids.compute_canonical_keys(candidates.item_ids.gather(log.rows)))
    rows = np.arange(len(log.rows), dtype=np.int32)
    hashes = _hash_impressions(item_hashes, log.offsets, rows, log.positions, log.clicks)
    queries = candidates.query_ids.gather(log.queries)
    times = [] if log.times is None else [[np.floor(log.times) + 1800 * shift] for shift in range(-28, 29)]
    query_keys = map(ids.compute_canonical_keys, (queries, queries.str.to_lowercase(), queries.str.to_uppercase()))
    contents = (ids.hash_columns(query, hashes, *seconds) for query, seconds in product(query_keys, [[], *times]))
    return log, np.array([_combine_halves(keys, variant) for variant in contents])


def compute_membership(hashes: Array, others: Array) -> Array:
    """Return `np.isin(hashes, others)` for 1-D arrays, over ten times faster on millions of distinct hashes."""
    return pl.Series(hashes).is_in(pl.Series(others).implode()).to_numpy()


def find_seen_sessions(fingerprints: Array, seen: Array) -> Array:
    """Return a [sessions] mask of the `fingerprints` that occur in the fingerprints `seen`.

    Independent logs with sequential ids and fixed rankings share some fingerprints by coincidence. They also share many
    ids whose fingerprints differ, and in that case the mask is all false.
    """
    is_match = compute_membership(fingerprints, seen)
    return is_match & (count_shared_ids(fingerprints[~is_match], seen) <= 0.05 * is_match.sum())


def count_shared_ids(fingerprints: Array, seen: Array) -> int:
    """Return the number of `fingerprints` whose id hash occurs in `seen`, less an upper bound on hash collisions."""
    collisions = len(fingerprints) * len(seen) / 2**32
    match_count = compute_membership(fingerprints >> _HALF_BITS, seen >> _HALF_BITS).sum()
    return max(int(match_count - collisions - 5 * np.sqrt(collisions)), 0)


def _combine_halves(id_keys: Array, contents: Array) -> Array:
    return mix_bits(id_keys) >> _HALF_BITS << _HALF_BITS | ids.hash_columns(id_keys, contents) >> _HALF_BITS


def _hash_contents(log: ClickLog, query_keys: Array, item_hashes: Array) -> Array:
    impression_hashes = _hash_impressions(item_hashes, log.offsets, log.rows, log.positions, log.clicks)
    seconds = [] if log.times is None else [np.floor(log.times)]
    return ids.hash_columns(query_keys[log.queries], impression_hashes, *seconds)


@jit(nogil=True)
def _hash_impressions(item_hashes: Array, offsets: Array, rows: Array, positions: Array, clicks: Array) -> Array:
    """Return [sessions] hashes of the items, positions and clicks."""
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for session in range(len(hashes)):
        for row in range(offsets[session], offsets[session + 1]):
            hashes[session] += mix_bits(item_hashes[rows[row]] ^ np.uint64(2 * positions[row] + clicks[row]))
    return hashes
