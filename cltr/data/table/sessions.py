"""The first pass over a log: group by session, count rows and collect the session-level columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from cltr.data import ids, ragged
from cltr.data.dataset import IngestionReport, NoteCounter
from cltr.data.factorizer import Factorizer, Vocabulary, combine_keys, extend_in_place, split_keys
from cltr.data.ragged import Array
from cltr.data.table.batch import DictionaryEncoding, RowBatch, map_batches
from cltr.data.table.event_columns import KEY_ROLES, iterate_nonblank_batches, parse_required_ids, scan_log
from cltr.data.table.parsing import parse_categories, parse_ids, parse_numbers
from cltr.data.table.roles import ColumnRoles
from cltr.data.table.schema_inference import SchemaInference
from cltr.data.table.timestamps import TimestampParser
from cltr.errors import InputError
from cltr.jit import jit

_SESSION_LEVEL_ROLES = ("query", "context", "user", "ranker", "randomized")
_CHUNK_SESSIONS = 1 << 20
_MISSING_VALUE_NOTES = {
    "query": "and count as one empty query",
    "context": "and count as a context of their own",
    "user": "and count as a user each",
    "ranker": "and count as one more ranker",
    "randomized": "and count as not shuffled",
}


@dataclass(frozen=True, eq=False)
class QueryGroups:
    """The distinct (query, context) pairs. Only sessions of the same group can share candidates."""

    queries: Array  # [groups] codes
    contexts: pl.Series | None  # [groups] text, null where missing


@dataclass(frozen=True, eq=False)
class SessionIndex:
    """[sessions] id hashes, row offsets and group codes, sorted by time and then by id."""

    keys: Array
    offsets: Array  # [sessions + 1], including unshown rows
    groups: Array
    columns: dict[str, Array]  # the optional per-session fields of a `ClickLog`


def compute_session_keys(batch: RowBatch, roles: ColumnRoles, row_offset: int) -> Array:
    """Return [rows] uint64 session keys. Without a session column they are row indices, starting at `row_offset`."""
    if "session" not in roles:
        return np.arange(row_offset, row_offset + len(batch), dtype=np.uint64)
    sessions = DictionaryEncoding(batch, roles.get_columns("session"))
    return sessions.map_values(lambda rows: ids.compute_canonical_keys(parse_required_ids(rows, roles, "session")))


def read_sessions(
    roles: ColumnRoles,
    inference: SchemaInference,
    queries: Vocabulary,
    time_format: str | None,
    report: IngestionReport,
) -> tuple[SessionIndex, QueryGroups]:
    """Scan `roles.table` once and index its sessions.

    Args:
        inference: Updated with the same batches, which saves a separate scan.
        queries: The query vocabulary; extended in place.
        time_format: `data.time_format`.
    """
    table, key_columns = roles.table, roles.get_columns(*KEY_ROLES)
    sample = table.iterate_sample([*key_columns, *inference.pending_columns])
    inference.profile_sample(iterate_nonblank_batches(sample, key_columns))
    aggregator = _SessionAggregator(roles, queries, time_format)
    session_roles = [role for role in _SESSION_LEVEL_ROLES if role in roles]
    columns = [*roles.get_columns("time", *session_roles), *inference.pending_columns]

    def parse_batch(batch: RowBatch, row_offset: int) -> tuple[RowBatch, Array, dict[str, DictionaryEncoding]]:
        role_values = {role: DictionaryEncoding(batch, roles.get_columns(role)) for role in session_roles}
        return batch, compute_session_keys(batch, roles, row_offset), role_values

    for batch, keys, role_values in map_batches(parse_batch, scan_log(roles, columns)):
        aggregator.add_batch(batch, keys, role_values)
        inference.profile_batch(batch)
        report.rows += len(batch)
    if not report.rows:
        raise InputError(f"{table.name} has no rows. It needs one for each item of each list.")
    return aggregator.build_index(report)


class _SessionAggregator:
    def __init__(self, roles: ColumnRoles, queries: Vocabulary, time_format: str | None) -> None:
        self._roles, self._queries = roles, queries
        self._contexts = Vocabulary()
        self._factorizers = {role: Factorizer() for role in ("session", "user", "ranker")}
        self._sizes = np.empty(0, np.int32)
        self._role_codes = {role: np.empty(0, np.int32) for role in _SESSION_LEVEL_ROLES if role in roles}
        self._timestamp_parser = TimestampParser(roles["time"], time_format) if "time" in roles else None
        self._times = np.empty(0)

    def add_batch(self, batch: RowBatch, keys: Array, role_values: dict[str, DictionaryEncoding]) -> None:
        sessions, first_rows = self._factorizers["session"].encode_keys(keys)
        extend_in_place(self._sizes, np.zeros(len(first_rows), np.int32))
        ragged.accumulate_counts(self._sizes, sessions)
        for role, stored_codes in self._role_codes.items():
            extend_in_place(stored_codes, np.full(len(first_rows), -1, np.int32))
            codes = role_values[role].map_values(partial(self._encode_role, role=role))
            if (is_conflict := _store_first_codes(stored_codes, sessions, codes)).any():
                composite_key = ",".join(self._roles.get_columns("session", role))
                batch.raise_for_invalid_rows(
                    is_conflict,
                    self._roles[role],
                    f", but an earlier row of that session has another {role}. A session is one shown list; "
                    f"if an id covers several, use a composite key, as in data.columns.session='{composite_key}'.",
                )
        if self._timestamp_parser:
            extend_in_place(self._times, np.full(len(first_rows), np.nan))
            np.fmin.at(self._times, sessions, self._timestamp_parser.parse_seconds(batch))

    def build_index(self, report: IngestionReport) -> tuple[SessionIndex, QueryGroups]:
        """Release each array after use, so that the sessions of a large log are never held twice."""
        keys, notes = self._factorizers.pop("session").keys, NoteCounter()
        if self._timestamp_parser:
            is_time_missing = np.isnan(self._times)
            notes["{:,} sessions have no time, and count as the earliest."] += int(is_time_missing.sum())
            self._times[is_time_missing] = 0 if is_time_missing.all() else np.nanmin(self._times)
        order = _argsort_sessions(keys, self._times if self._timestamp_parser else None)
        keys = keys[order]
        columns: dict[str, Array] = {"times": self._times[order]} if self._timestamp_parser else {}
        del self._times
        role_values = {role: self._role_codes.pop(role)[order] for role in list(self._role_codes)}
        for role, codes in role_values.items():
            notes[f"{{:,}} sessions have no {role}, {_MISSING_VALUE_NOTES[role]}."] += int((codes < 0).sum())
        report.notes += notes.format_notes()
        if "randomized" in role_values:
            columns["randomized"] = role_values["randomized"] > 0
        for role in role_values.keys() & {"user", "ranker"}:
            columns[f"{role}s"] = self._sort_codes_by_id(role, role_values.pop(role))
        group_of_session, groups = self._factorize_groups(role_values, len(keys))
        return SessionIndex(keys, ragged.compute_offsets(self._sizes[order]), group_of_session, columns), groups

    def _encode_role(self, batch: RowBatch, role: str) -> Array:
        """Return [rows] int32 codes, with -1 where empty."""
        if role == "randomized":
            flags = parse_numbers(batch, self._roles[role], allow_letters=True)
            is_invalid = (flags != 0) & (flags != 1) & ~np.isnan(flags)
            batch.raise_for_invalid_rows(is_invalid, self._roles[role], ". Write true or false.")
            return np.nan_to_num(flags, nan=-1).astype(np.int32)
        values = (parse_ids if role == "query" else parse_categories)(batch, self._roles.get_columns(role))
        codes, non_null = np.full(len(batch), -1, np.int32), values.drop_nulls()
        rows = values.is_not_null().to_numpy() if values.has_nulls() else slice(None)
        if role in self._factorizers:
            codes[rows] = self._factorizers[role].encode_keys(ids.compute_keys(non_null))[0]
        else:
            codes[rows] = (self._queries if role == "query" else self._contexts).encode_ids(non_null)
        return codes

    def _sort_codes_by_id(self, role: str, codes: Array) -> Array:
        """Re-encode in order of id instead of first appearance. Missing values get the highest codes."""
        keys, is_empty = self._factorizers.pop(role).keys, codes < 0
        codes = np.append(np.argsort(np.argsort(keys)), len(keys)).astype(np.int32)[codes]
        if role == "user":
            codes[is_empty] += np.arange(is_empty.sum(), dtype=np.int32)
        return codes

    def _factorize_groups(self, role_values: dict[str, Array], session_count: int) -> tuple[Array, QueryGroups]:
        queries = role_values["query"] if "query" in role_values else np.arange(session_count, dtype=np.int32)
        if (is_empty := queries < 0).any():
            queries[is_empty] = self._queries.encode_ids(pl.Series([""]))[0]
        if "context" not in role_values:
            return queries, QueryGroups(np.arange(queries.max() + 1, dtype=np.int32), None)
        pairs = Factorizer()
        for start in range(0, session_count, _CHUNK_SESSIONS):
            chunk = slice(start, start + _CHUNK_SESSIONS)
            queries[chunk] = pairs.encode_keys(combine_keys(queries[chunk], role_values["context"][chunk]))[0]
        query_of_group, context_of_group = split_keys(pairs.keys)
        contexts = self._contexts.texts.extend_constant(None, 1).gather(context_of_group)
        return queries, QueryGroups(query_of_group, contexts)


def _argsort_sessions(keys: Array, times: Array | None) -> Array | slice:
    """Order by time, then by key. Return a slice for sorted input, the usual case, to avoid copying the columns."""
    is_increasing = keys[1:] > keys[:-1]
    if times is None:
        return slice(None) if is_increasing.all() else np.argsort(keys)
    is_increasing = np.where(times[1:] == times[:-1], is_increasing, times[1:] > times[:-1])
    return slice(None) if is_increasing.all() else np.lexsort((keys, times))


@jit(nogil=True)
def _store_first_codes(stored_codes: Array, sessions: Array, codes: Array) -> Array:
    """Store each session's first code, and return a mask of the rows with a different code."""
    is_conflict = np.zeros(len(codes), np.bool_)
    for row, session in enumerate(sessions):
        if stored_codes[session] < 0:
            stored_codes[session] = codes[row]
        is_conflict[row] = codes[row] >= 0 and codes[row] != stored_codes[session]
    return is_conflict
