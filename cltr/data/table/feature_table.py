"""The optional features table, keyed by (query, item) or by item."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cltr.data.dataset import IngestionReport, NoteCounter
from cltr.data.factorizer import Factorizer, Vocabulary, combine_keys, extend_in_place
from cltr.data.options import ReaderOptions
from cltr.data.ragged import Array
from cltr.data.table.candidate_values import CandidateValues, CandidateValuesBuilder, Projection
from cltr.data.table.event_columns import iterate_nonblank_batches, parse_required_ids
from cltr.data.table.parsing import parse_categories, parse_ids
from cltr.data.table.roles import ColumnRoles
from cltr.data.table.schema_inference import SchemaInference
from cltr.errors import InputError


@dataclass(frozen=True, eq=False)
class FeatureTable:
    name: str
    values: CandidateValues
    pairs: Factorizer  # factorizes (query, item) codes to rows; the query code is 0 if keyed by item
    has_query_key: bool
    contexts: pl.Series | None  # indexed by query code

    def find_rows(self, queries: Array, items: Array) -> Array:
        """Return the row of each of the [n] query and item codes, or -1 for none."""
        return self.pairs.find_keys(combine_keys(queries * self.has_query_key, items))

    def join_candidates(self, queries: Array, items: Array, report: IngestionReport) -> Projection:
        """Left-join [candidates] query and item codes to the table. Unmatched rows of either side are reported."""
        rows = self.find_rows(queries, items)
        keys = "query and item" if self.has_query_key else "item"
        if (unmatched_count := int((rows < 0).sum())) == len(rows):
            raise InputError(f"{self.name} has no row for any {keys} of {report.source}. Use the same ids in both.")
        if unmatched_count:
            report.notes.append(
                f"{unmatched_count:,} candidates have no row in {self.name}, so those features are missing."
            )
        if unused_count := len(self.values) - np.count_nonzero(np.bincount(rows[rows >= 0])):
            report.notes.append(f"{self.name}: {unused_count:,} rows match no candidate's {keys} and were not used.")
        return Projection.from_values(self.values, rows)


def read_feature_table(
    roles: ColumnRoles, options: ReaderOptions, queries: Vocabulary, items: Vocabulary, report: IngestionReport
) -> tuple[FeatureTable, dict[str, str]]:
    """Read and deduplicate `roles.table`. Return it with a description of each column.

    Args:
        queries: The query vocabulary shared with the log; extended in place.
        items: The item vocabulary shared with the log; extended in place.
    """
    roles.require_roles("item")
    table, inference = roles.table, SchemaInference(roles, options)
    schema = inference.scan_table()
    values, pairs, hashes = CandidateValuesBuilder(schema, table.name), Factorizer(), np.empty(0, np.uint64)
    contexts: list[pl.Series] = []
    notes = NoteCounter()
    keys = roles.get_columns("query", "item")
    batches = table.iterate_batches([*keys, *roles.get_columns("context"), *schema.columns])
    for batch in iterate_nonblank_batches(batches, keys, notes):
        item_codes = items.encode_ids(parse_required_ids(batch, roles, "item"))
        query_codes = np.zeros_like(item_codes)
        if "query" in roles:
            known_query_count = len(queries)
            query_codes = queries.encode_ids(parse_ids(batch, roles.get_columns("query")))
            if "context" in roles:
                codes, first_rows = np.unique(query_codes, return_index=True)
                row_contexts = parse_categories(batch, roles.get_columns("context")).cast(pl.String)
                contexts.append(row_contexts.gather(first_rows[codes >= known_query_count]))
        rows, first_rows = pairs.encode_keys(combine_keys(query_codes, item_codes))
        batch_values = CandidateValues.from_batch(batch, schema, notes)
        batch_hashes = batch_values.hash_rows(np.zeros(len(batch), np.uint64))
        extend_in_place(hashes, batch_hashes[first_rows])
        batch.raise_for_invalid_rows(
            hashes[rows] != batch_hashes,
            roles["item"],
            f", which an earlier row{' of this query' * ('query' in roles)} gives other values. "
            "Keep one row for each, or put features that change in the log itself.",
        )
        notes["{:,} rows repeat an earlier one and were skipped."] += len(batch) - len(first_rows)
        values.append_rows(batch_values, first_rows)
    if not len(values):
        raise InputError(f"{table.name} has no rows. It needs one for each item, or for each item of each query.")
    report.notes += table.notes + [f"{table.name}: {note}" for note in notes.format_notes()]
    query_contexts = pl.concat(contexts) if contexts else None
    feature_table = FeatureTable(table.name, values.build_values(), pairs, "query" in roles, query_contexts)
    return feature_table, inference.descriptions
