"""Assigning a log's sessions to the training, validation and test splits."""

import numpy as np
import polars as pl

from cltr.data import ids, ragged
from cltr.data.dataset import Dataset, Split
from cltr.data.ragged import Array
from cltr.errors import InputError

HELD_OUT_FRACTION = 0.15
_MIN_QUERIES = 20  # with fewer, a held-out split would have only one or two queries


def split_sessions(
    dataset: Dataset, *, validation: float = HELD_OUT_FRACTION, test: float = HELD_OUT_FRACTION, seed: int
) -> Array:
    """Return [sessions] int8 `Split` values: by time if it varies, else by query id, or by session with few queries.

    Args:
        dataset: A dataset with a log.
        validation: The fraction of sessions, or of query ids, in the validation split.
        test: The same for the test split. A split by time gives it the latest sessions.
        seed: Seeds a split by query id or by session.
    """
    log, candidates = dataset.log, dataset.candidates
    assert log is not None, "only a log has sessions to split"
    if min(validation, test) < 0 or validation + test >= 1:
        raise InputError(f"split.validation={validation} and split.test={test} must be at least 0 and sum to below 1.")
    if log.times is not None and log.times.min() < log.times.max():
        return _assign_splits(np.argsort(log.times, kind="stable"), validation, test)
    is_logged = ragged.count_codes(log.queries, candidates.query_count) > 0
    logged_ids = candidates.query_ids.filter(is_logged)
    if logged_ids.n_unique() < _MIN_QUERIES:
        return _assign_splits(np.random.default_rng(seed).permutation(log.session_count), validation, test)
    splits = np.zeros(candidates.query_count, np.int8)
    splits[is_logged] = split_ids(logged_ids, validation, test, seed=seed)
    return ragged.gather_values(splits, log.queries)


def split_ids(query_ids: pl.Series, validation: float, test: float, *, seed: int) -> Array:
    """Return an int8 `Split` for each of `query_ids` by a seeded hash, so equal ids share a split in any order."""
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    hashes, hash_indices = np.unique(ids.mix_bits(ids.hash_ids(query_ids) ^ salt), return_inverse=True)
    return _assign_splits(np.arange(len(hashes)), validation, test)[hash_indices]


def _assign_splits(order: Array, validation: float, test: float) -> Array:
    """Assign the end of `order` to test and the preceding indices to validation. Training keeps at least one."""
    splits = np.full(len(order), Split.TRAIN, np.int8)
    end = len(order)
    for split, fraction, reserved in ((Split.TEST, test, 1 + (validation > 0)), (Split.VALIDATION, validation, 1)):
        size = max(round(fraction * len(order)), fraction > 0)
        start = end - min(size, max(end - reserved, 0))
        splits[order[start:end]] = split
        end = start
    return splits
