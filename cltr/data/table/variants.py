"""Grouping of sessions that share a candidate set. Each such group is a *variant* of its query."""

from collections.abc import Callable

import numpy as np

from cltr.data import ids
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import Factorizer, combine_keys
from cltr.data.ragged import Array
from cltr.data.table.impressions import DistinctRecords
from cltr.jit import jit

_MAX_VARIANTS_TRIED = 3


def factorize_variants(log: ClickLog, compute_keys: Callable[[ClickLog], Array]) -> tuple[Array, Array]:
    """Group sessions by the uint64 keys that `compute_keys` returns for each chunk of `log`.

    Returns:
        [sessions] variant indices, and [variants] the index of one representative record.
    """
    variants, first_rows = log.factorize_sessions(compute_keys)
    return variants, log.rows[log.offsets[first_rows]]


def group_by_identical_records(log: ClickLog) -> tuple[Array, Array]:
    """Group sessions that list all their candidates: they share a variant only if their records are identical."""
    return factorize_variants(log, lambda chunk: np.add.reduceat(ids.hash_columns(chunk.rows), chunk.offsets[:-1]))


def group_by_compatible_records(log: ClickLog, records: DistinctRecords) -> tuple[Array, Array]:
    """Group sessions that list only some candidates, unless an item would get two sets of values.

    Overwrites `log.queries`. Returns as `factorize_variants` does.
    """
    repeated_records = np.flatnonzero((np.bincount(records.items) > 1).take(records.items))
    pairs, _ = Factorizer().encode_keys(combine_keys(records.groups[repeated_records], records.items[repeated_records]))
    has_conflict = np.zeros(int(records.groups.max()) + 1, bool)
    has_conflict[records.groups[repeated_records[np.bincount(pairs)[pairs] > 1]]] = True
    if has_conflict.any():
        _assign_compatible_variants(log.queries, log.offsets, log.rows, records.items, has_conflict)
    return factorize_variants(log, lambda chunk: chunk.queries.astype(np.uint64))


@jit(nogil=True)
def find_record_variants(variants: Array, offsets: Array, records: Array, count: int) -> Array | None:
    """Return each of `count` records' variant (-1 if it has no impression), or `None` if a record is in two."""
    record_variants = np.full(count, -1, np.int32)
    for session, variant in enumerate(variants):
        for impression in range(offsets[session], offsets[session + 1]):
            if record_variants[records[impression]] != variant:
                if record_variants[records[impression]] >= 0:
                    return None
                record_variants[records[impression]] = variant
    return record_variants


@jit(nogil=True)
def is_constant_within_sessions(values: Array, offsets: Array, records: Array) -> bool:
    """Whether all records of each session have the same value."""
    for session in range(len(offsets) - 1):
        first = values[records[offsets[session]]]
        for impression in range(offsets[session] + 1, offsets[session + 1]):
            value = values[records[impression]]
            if value != first and not (np.isnan(value) and np.isnan(first)):
                return False
    return True


@jit(nogil=True)
def _assign_compatible_variants(
    groups: Array, offsets: Array, records: Array, items: Array, has_conflict: Array
) -> None:
    """Replace the code of each session in a group with conflicts by a variant code, starting at the group count.

    A session joins a variant that has one of its records, else its group's latest variant, provided that none of its
    items has different values there. Otherwise it starts a new variant.
    """
    record_by_key = {np.int64(-1): np.int32(-1)}  # (variant, item) -> record
    variant_of_record, latest_variant = np.full(len(items), -1, np.int64), np.full(len(has_conflict), -1, np.int64)
    variant_count, tried_variants = len(has_conflict), np.empty(_MAX_VARIANTS_TRIED + 1, np.int64)
    for session, group in enumerate(groups):
        if not has_conflict[group]:
            continue
        shown = records[offsets[session] : offsets[session + 1]]
        count, is_assigned = 0, True
        for record in shown:
            variant = variant_of_record[record]
            is_assigned &= variant >= 0 and variant == variant_of_record[shown[0]]
            if variant >= 0 and count < _MAX_VARIANTS_TRIED and (count == 0 or variant != tried_variants[count - 1]):
                tried_variants[count] = variant
                count += 1
        if is_assigned:
            groups[session] = tried_variants[0]
            continue
        tried_variants[count], assigned = latest_variant[group], variant_count
        for variant in tried_variants[: count + 1]:
            is_compatible = variant >= 0
            for record in shown:
                key = variant << 32 | items[record]
                is_compatible = is_compatible and (key not in record_by_key or record_by_key[key] == record)
            if is_compatible:
                assigned = variant
                break
        if assigned == variant_count:
            latest_variant[group] = assigned
            variant_count += 1
        for record in shown:
            record_by_key[assigned << 32 | items[record]] = record
            variant_of_record[record] = assigned
        groups[session] = assigned
