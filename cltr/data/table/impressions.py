"""The second pass over a log: scatter each row into its session's range of preallocated arrays.

A *record* is a distinct (query group, item, values) tuple. Each row stores only the index of its record, so feature
memory is proportional to the number of records, not to the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cltr.data import ids, ragged
from cltr.data.click_log import IMPRESSION_FIELDS, ClickLog
from cltr.data.dataset import IngestionReport, NoteCounter
from cltr.data.factorizer import Factorizer, Vocabulary, extend_in_place
from cltr.data.ragged import Array
from cltr.data.table.batch import DictionaryEncoding, RowBatch, map_batches
from cltr.data.table.candidate_values import CandidateValues, CandidateValuesBuilder, ValueSchema
from cltr.data.table.event_columns import UNSHOWN, parse_event_columns, parse_positions, parse_required_ids, scan_log
from cltr.data.table.position_base import PositionBase, infer_position_base
from cltr.data.table.roles import ColumnRoles
from cltr.data.table.sessions import SessionIndex, compute_session_keys
from cltr.errors import InputError
from cltr.jit import jit

_PREALLOCATION_SHARE = 1 / 32  # preallocate a record for each row if none repeats in this share of the log


@dataclass(frozen=True, eq=False)
class DistinctRecords:
    """The deduplicated rows of a log: [records] group codes, item codes and values."""

    groups: Array
    items: Array
    values: CandidateValues


def read_impressions(
    roles: ColumnRoles,
    sessions: SessionIndex,
    schema: ValueSchema,
    items: Vocabulary,
    report: IngestionReport,
    position_base: int | None,
) -> tuple[ClickLog, DistinctRecords]:
    """Read all rows into a log whose `queries` index query groups and whose `rows` index the returned records.

    Each session is sorted by position, with its unshown rows last.

    Args:
        sessions: The result of the first pass.
        schema: The feature and score columns to read.
        items: The item vocabulary; extended in place.
        position_base: 0 or 1, or `None` to infer it.
    """
    notes = NoteCounter()
    columns, records = _scatter_rows(roles, sessions, schema, items, notes)
    log = ClickLog(
        queries=sessions.groups,
        offsets=sessions.offsets,
        fingerprints=sessions.keys,
        single_rows="session" not in roles,
        **columns | sessions.columns,  # type: ignore[arg-type]
    )
    if not log.clicks.any():
        raise InputError(
            f"{roles.table.name} has no click: {roles['click']!r} is 0 or empty in all {report.rows:,} rows. "
            "Check the export, or name another column with data.columns.click=NAME."
        )
    if log.rewards is not None and not log.rewards.any():
        raise InputError(f"{roles.table.name}: no click has a reward. List {roles['reward']!r} in data.ignore.")
    log = _sort_and_deduplicate(log, records, roles, len(items), notes)
    report.notes += notes.format_notes()
    return _apply_position_base(log, roles, position_base, report), records


def finalize_positions(log: ClickLog, report: IngestionReport) -> ClickLog:
    """Drop the unshown rows, which must already be among the candidates, and make positions 0-based, in place."""
    if unshown_count := sum(np.count_nonzero(chunk.positions == UNSHOWN) for chunk in log.iterate_chunks()):
        report.notes.append(f"{unshown_count:,} rows have no position, and count as candidates that were not shown.")
        log = _filter_impressions(log, lambda chunk: np.flatnonzero(chunk.positions != UNSHOWN))
        if (is_empty := log.offsets[1:] == log.offsets[:-1]).any():
            if not log.single_rows:
                report.notes.append(f"{is_empty.sum():,} sessions show nothing and were left out.")
            log = log.select_sessions(~is_empty)
    if log.positions.min() > 0:
        np.subtract(log.positions, 1, out=log.positions)
    else:
        report.notes.append("Positions start at 0 in the log, and at 1 in what is reported.")
    return log


class _ParsedBatch(NamedTuple):
    """The results for one batch that do not depend on earlier batches."""

    sessions: Array  # -1 for a session that the first pass did not see
    items: DictionaryEncoding
    values: CandidateValues
    hashes: Array  # of the values and the session's group
    fields: dict[str, Array]
    notes: NoteCounter


def _scatter_rows(
    roles: ColumnRoles, sessions: SessionIndex, schema: ValueSchema, items: Vocabulary, notes: NoteCounter
) -> tuple[dict[str, Array], DistinctRecords]:
    table = roles.table
    record_groups, record_items = np.empty(0, np.int32), np.empty(0, np.int32)
    record_values, row_count = CandidateValuesBuilder(schema, table.name), int(sessions.offsets[-1])
    session_factorizer, record_factorizer = Factorizer(sessions.keys), Factorizer()
    fill_counts, rows_read = np.zeros(len(sessions.keys), np.int32), 0
    columns: dict[str, Array] = {}

    def parse_batch(batch: RowBatch, row_offset: int) -> _ParsedBatch:
        session_indices = session_factorizer.find_keys(compute_session_keys(batch, roles, row_offset))
        batch_notes = NoteCounter()
        values = CandidateValues.from_batch(batch, schema, batch_notes)
        hashes = values.hash_rows(ragged.gather_values(sessions.groups, session_indices))
        fields = parse_event_columns(batch, roles, batch_notes)
        item_ids = DictionaryEncoding(batch, roles.get_columns("item"))
        return _ParsedBatch(session_indices, item_ids, values, hashes, fields, batch_notes)

    batches = scan_log(roles, [*roles.get_columns("reward", "propensity"), *schema.columns], notes)
    for rows in map_batches(parse_batch, batches):
        destinations = _allocate_destinations(rows.sessions, sessions.offsets, fill_counts)
        if destinations.min() < 0:
            break
        rows_read += len(destinations)
        notes.update(rows.notes)
        item_codes = rows.items.map_values(lambda batch: items.encode_ids(parse_required_ids(batch, roles, "item")))
        codes, first_rows = record_factorizer.encode_keys(ids.update_hashes(rows.hashes, item_codes))
        if len(record_factorizer) == rows_read > _PREALLOCATION_SHARE * row_count:
            record_values.reserve_rows(row_count)
        record_values.append_rows(rows.values, first_rows)
        extend_in_place(record_groups, sessions.groups[rows.sessions[first_rows]])
        extend_in_place(record_items, item_codes[first_rows])
        # Most logs are sorted by session, and a slice is faster than an index array.
        index = slice(destinations[0], destinations[-1] + 1) if (np.diff(destinations) == 1).all() else destinations
        for name, field in (rows.fields | {"rows": codes}).items():
            if name not in columns:
                columns[name] = np.empty(row_count, field.dtype)
            columns[name][index] = field
    else:
        if rows_read == row_count:
            return columns, DistinctRecords(record_groups, record_items, record_values.build_values())
    raise InputError(f"{table.name} changed while it was being read. Run the command again.")


def _sort_and_deduplicate(
    log: ClickLog, records: DistinctRecords, roles: ColumnRoles, item_count: int, notes: NoteCounter
) -> ClickLog:
    """Sort each session by position, and keep only the highest row of each repeated item."""
    last_session_of_item = np.full(item_count, -1, np.int32)
    if _is_sorted_and_unique(log.offsets, log.positions, log.rows, records.items, last_session_of_item):
        return log
    last_session_of_item[:], session_offset = -1, 0

    def select_indices(chunk: ClickLog) -> Array:
        nonlocal session_offset
        item_codes = records.items[chunk.rows]
        kept, conflict_index = _argsort_unique_items(
            chunk.offsets, chunk.positions, chunk.clicks, item_codes, last_session_of_item, session_offset
        )
        session_offset += chunk.session_count
        if conflict_index >= 0:
            assert chunk.fingerprints is not None
            session_key = chunk.fingerprints[chunk.session_of_impression[conflict_index]]
            raise _create_duplicate_position_error(roles, session_key, chunk.positions[conflict_index])
        duplicate_count = len(chunk.rows) - len(kept)
        notes["{:,} rows repeat an item within a session; only its highest row was kept."] += duplicate_count
        notes["{:,} clicks were on those repeats."] += int(chunk.clicks.sum() - chunk.clicks[kept].sum())
        return kept

    return _filter_impressions(log, select_indices)


def _apply_position_base(
    log: ClickLog, roles: ColumnRoles, position_base: int | None, report: IngestionReport
) -> ClickLog:
    """Return a log that is 0-based exactly if it has a row at position 0, as `finalize_positions` assumes."""
    if position_base == 0:
        if log.positions.min() > 0:
            np.add(log.positions, 1, out=log.positions, where=log.positions != UNSHOWN)
        return log
    inferred = infer_position_base(log.offsets, log.positions, log.clicks)
    if inferred == PositionBase.ONE or (inferred == PositionBase.ZERO and position_base is None):
        return log
    is_zero = log.positions == 0
    zero_count = np.count_nonzero(is_zero)
    location = next(
        batch.format_location(indices)
        for batch in scan_log(roles)
        if len(indices := np.flatnonzero(parse_positions(batch, roles) == 0))
    )
    if inferred != PositionBase.STRAY_ZEROS or not log.clicks[~is_zero].any():
        cause = "data.position_base is 1" if position_base else "other sessions count from 1"
        raise InputError(
            f"{location}: {roles['position']!r} is 0 in {zero_count:,} rows, but {cause}. Give all sessions one "
            "position base, or set data.position_base=0 if all count from 0 and an advert may take the top slot."
        )
    report.notes.append(
        f"{zero_count:,} rows with position 0 were left out, since the log counts from 1 (see data.position_base): "
        f"{location}."
    )
    log = _filter_impressions(log, lambda chunk: np.flatnonzero(chunk.positions))
    return log.select_sessions(log.offsets[1:] > log.offsets[:-1])


def _filter_impressions(log: ClickLog, select_indices: Callable[[ClickLog], Array]) -> ClickLog:
    """Compact the log in place to the impressions whose indices `select_indices` returns for each chunk."""
    names = [name for name in IMPRESSION_FIELDS if getattr(log, name) is not None]
    sizes, end = [], 0
    for chunk in log.iterate_chunks():
        kept = select_indices(chunk)
        for name in names:
            getattr(log, name)[end : end + len(kept)] = getattr(chunk, name)[kept]
        sizes.append(np.bincount(chunk.session_of_impression[kept], minlength=chunk.session_count).astype(np.int32))
        end += len(kept)
    if end == len(log.rows):
        return log
    np.cumsum(np.concatenate(sizes), out=log.offsets[1:])
    return replace(log, **{name: getattr(log, name)[:end] for name in names})


def _create_duplicate_position_error(roles: ColumnRoles, session_key: np.uint64, position: int) -> InputError:
    """Scan the table again to locate the rows, since row numbers are not stored."""
    locations, session = [], None
    for batch in scan_log(roles):
        sessions = parse_required_ids(batch, roles, "session")
        in_session = ids.compute_canonical_keys(sessions) == session_key
        matches = np.flatnonzero(in_session & (parse_positions(batch, roles) == position))
        if len(matches):
            locations.append(batch.format_location(matches))
            session = str(sessions[int(matches[0])])
    return InputError(
        f"{'; '.join(locations[:3])}: session {session!r} has two items at position {position}. A session is one shown "
        "list; give each list its own id, or join columns into one, as in data.columns.session='user,time'."
    )


@jit(nogil=True)
def _allocate_destinations(sessions: Array, offsets: Array, fill_counts: Array) -> Array:
    """Return the next free index in each row's session, or -1 if the first pass counted too few rows."""
    destinations = np.full(len(sessions), -1, np.int64)
    for row, session in enumerate(sessions):
        if session >= 0 and offsets[session] + fill_counts[session] < offsets[session + 1]:
            destinations[row] = offsets[session] + fill_counts[session]
            fill_counts[session] += 1
    return destinations


@jit(nogil=True)
def _is_sorted_and_unique(
    offsets: Array, positions: Array, records: Array, items: Array, last_session_of_item: Array
) -> bool:
    """Whether positions increase within every session and no item repeats, as in most logs."""
    for session in range(len(offsets) - 1):
        previous = -1
        for row in range(offsets[session], offsets[session + 1]):
            item = items[records[row]]
            if positions[row] <= previous or last_session_of_item[item] == session:
                return False
            previous, last_session_of_item[item] = positions[row], session
    return True


@jit(nogil=True)
def _argsort_unique_items(
    offsets: Array, positions: Array, clicks: Array, items: Array, last_session_of_item: Array, first_session: int
) -> tuple[Array, int]:
    """Return the sorted indices to keep, and the index of a row that shares its position with another item, or -1."""
    kept, count = np.arange(len(items)), 0
    for session in range(len(offsets) - 1):
        start, end = offsets[session], offsets[session + 1]
        # Shell sort is in place and linear on sorted input. At equal positions, the clicked row sorts first.
        gap = end - start
        while gap > 1:
            gap = gap // 3 + 1 if gap > 12 else 1
            for index in range(start + gap, end):
                inserted, cursor = kept[index], index
                key = 2 * positions[inserted] - clicks[inserted]
                while cursor - gap >= start and 2 * positions[kept[cursor - gap]] - clicks[kept[cursor - gap]] > key:
                    kept[cursor] = kept[cursor - gap]
                    cursor -= gap
                kept[cursor] = inserted
        previous = -1
        for index in range(start, end):
            row = kept[index]
            if previous >= 0 and positions[row] == positions[previous] != UNSHOWN and items[row] != items[previous]:
                return kept, row
            previous = row
            if last_session_of_item[items[row]] != first_session + session:
                last_session_of_item[items[row]] = first_session + session
                kept[count] = row
                count += 1
    return kept[:count], -1
