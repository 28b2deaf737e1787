"""Removal of the features that leak the click or the position from a staged log."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cltr.data import ids, ragged
from cltr.data.dataset import IngestionReport
from cltr.data.factorizer import Factorizer
from cltr.data.leakage.screen import find_leaks
from cltr.data.ragged import Array
from cltr.data.table.assembly import StagedLog, sort_single_rows
from cltr.data.table.candidate_values import CandidateValues
from cltr.data.table.impressions import DistinctRecords

_CHUNK_ROWS = 1 << 16


def remove_leaking_features(staged: StagedLog, report: IngestionReport, *, is_listed: bool) -> StagedLog:
    """Return the staged log that the tables would have given without their leaking columns.

    Args:
        staged: The output of `sort_single_rows`. Its log is rewritten in place.
        report: Receives a note for each leaking column.
        is_listed: Whether `data.feature_columns` is set, in which case leaking columns are reported but kept.
    """
    leaks, table = _screen_features(staged), staged.feature_table
    table_columns = table.values.schema.features if table else {}
    for name, reason in leaks.items():
        column = (staged.records.values.schema.features | table_columns)[name]
        advice = "It is used only because it is listed." if is_listed else "It was left out."
        report.notes.append(f"{column!r} is not a valid feature: {reason}. {advice}")
        if not is_listed:
            qualified = f"{column} (features table)"
            report.columns[qualified if qualified in report.columns else column] = f"unused: {reason}"
    if is_listed:
        return staged
    if table and leaks.keys() & table_columns.keys():
        values = _drop_features(table.values, leaks, np.arange(len(table.values)))
        staged = replace(staged, feature_table=replace(table, values=values))
    if leaks.keys() - table_columns.keys():
        staged = sort_single_rows(_merge_records(staged, leaks))
    return staged


def _screen_features(staged: StagedLog) -> dict[str, str]:
    records, table = staged.records, staged.feature_table
    sources = [records.values, *([table.values] if table else [])]
    locations = {name: (values, index) for values in sources for index, name in enumerate(values.schema.features)}
    queries = staged.groups.queries[records.groups] if staged.queries else np.zeros_like(records.items)
    query_keys = staged.queries.canonical_keys[queries] if staged.queries else queries.astype(np.uint64)
    table_rows = table.find_rows(queries, records.items) if table else queries[:0]

    def get_values(name: str, rows: Array) -> Array:
        values, index = locations[name]
        if values is records.values:
            return values.features[rows, index]
        return np.where(table_rows[rows] >= 0, values.features[table_rows[rows], index], np.nan)

    categories = {name for values in sources for name in values.schema.categories}
    item_keys = staged.items.canonical_keys[records.items]
    return find_leaks(staged.log, query_keys, item_keys, get_values, list(locations), categories=categories)


def _merge_records(staged: StagedLog, dropped: Collection[str]) -> StagedLog:
    """Drop features, and merge the records that differed only in those."""
    records, factorizer, codes, first_rows = staged.records, Factorizer(), [], []
    for start in range(0, len(records.items), _CHUNK_ROWS):
        rows = np.arange(start, min(start + _CHUNK_ROWS, len(records.items)))
        hashes = _drop_features(records.values, dropped, rows).hash_rows(records.groups[rows])
        chunk_codes, chunk_firsts = factorizer.encode_keys(ids.update_hashes(hashes, records.items[rows]))
        codes.append(chunk_codes)
        first_rows.append(start + chunk_firsts)
    ragged.remap_codes(staged.log.rows, np.concatenate(codes))
    kept_rows = np.concatenate(first_rows)
    values = _drop_features(records.values, dropped, kept_rows)
    return replace(staged, records=DistinctRecords(records.groups[kept_rows], records.items[kept_rows], values))


def _drop_features(values: CandidateValues, dropped: Collection[str], rows: Array) -> CandidateValues:
    """Copy the given `rows` without the features named in `dropped`."""

    def filter_keys[Value](by_name: dict[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in by_name.items() if name not in dropped}

    schema = replace(
        values.schema, features=filter_keys(values.schema.features), categories=filter_keys(values.schema.categories)
    )
    indices = np.flatnonzero([name not in dropped for name in values.schema.features])
    remainders = {name: column[rows] for name, column in filter_keys(values.remainders).items()}
    return CandidateValues(schema, values.features[np.ix_(rows, indices)], values.scores[rows], remainders)
