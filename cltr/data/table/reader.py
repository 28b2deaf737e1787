"""The entry points: read a click log, or candidates to score, from a main table and an optional features table."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from cltr.data import ids, ragged
from cltr.data.dataset import Dataset, IngestionReport, NoteCounter
from cltr.data.factorizer import Factorizer, Vocabulary
from cltr.data.judged import resolve_relevant_grade
from cltr.data.options import ROLES, ReaderOptions
from cltr.data.table.aggregated_rows import raise_for_aggregated_rows
from cltr.data.table.assembly import StagedLog, assemble_dataset, build_candidates, sort_single_rows
from cltr.data.table.candidate_values import CandidateValues, CandidateValuesBuilder, Projection
from cltr.data.table.event_columns import iterate_nonblank_batches, parse_required_ids
from cltr.data.table.feature_table import FeatureTable, read_feature_table
from cltr.data.table.impressions import read_impressions
from cltr.data.table.input_table import InputTable
from cltr.data.table.leakage_filter import remove_leaking_features
from cltr.data.table.parsing import parse_ids
from cltr.data.table.roles import SCORE_ROLES, ColumnRoles, assign_roles, get_configured_columns, validate_column_names
from cltr.data.table.schema_inference import SchemaInference
from cltr.data.table.sessions import read_sessions
from cltr.errors import InputError


class _ReaderState:
    """The setup that both entry points share: column roles, vocabularies, the features table and schema inference."""

    def __init__(
        self,
        main_table: InputTable,
        features: InputTable | None,
        options: ReaderOptions,
        roles: Iterable[str],
        configured: dict[str, str],
    ) -> None:
        self.report = IngestionReport(main_table.name, notes=list(main_table.notes))
        self.queries, self.items = Vocabulary(), Vocabulary()
        self.feature_table: FeatureTable | None = None
        self._feature_descriptions: dict[str, str] = {}
        self.roles = assign_roles(main_table, roles, configured, options.feature_columns or ())
        if "query" not in self.roles and "session" in self.roles:
            self.roles.columns["query"] = self.roles.columns["session"]
        if features:
            self.roles.require_roles("item")
            score_roles = [role for role in roles if role in SCORE_ROLES]
            feature_roles = self._assign_feature_roles(features, options, score_roles, configured)
            self.feature_table, self._feature_descriptions = read_feature_table(
                feature_roles, options, self.queries, self.items, self.report
            )
        joined_schema = self.feature_table.values.schema if self.feature_table else None
        self.inference = SchemaInference(self.roles, options, joined_schema=joined_schema)

    def report_columns(self) -> None:
        table, descriptions = self.roles.table, self.inference.descriptions
        self.report.columns = {column: descriptions[column] for column in [*table.schema, *table.ignored]}
        for column, description in self._feature_descriptions.items():
            if self.report.columns.setdefault(column, description) != description:
                self.report.columns[f"{column} (features table)"] = description

    def _assign_feature_roles(
        self, table: InputTable, options: ReaderOptions, score_roles: list[str], configured: dict[str, str]
    ) -> ColumnRoles:
        listed = options.feature_columns or ()
        roles = assign_roles(table, ["query", "item", "context", *score_roles], configured, listed)
        sessions_are_queries = self.roles.get_columns("session") == self.roles.get_columns("query")
        if sessions_are_queries and (sessions := assign_roles(table, ["session"], configured, listed).columns):
            roles.columns.setdefault("query", sessions["session"])
        if "query" not in roles:
            roles.columns.pop("context", None)
        elif "query" not in self.roles:
            self.roles.require_roles("query")
        return roles


def read_click_log(
    main_table: InputTable, features: InputTable | None, options: ReaderOptions, target_column: str | None
) -> Dataset:
    """Read a click log through the stages listed in the package docstring.

    Args:
        main_table: One row for each impression.
        features: A table keyed by (query, item) or by item.
        options: The `data` configuration.
        target_column: A column of target scores, which is excluded from the features.
    """
    configured = get_configured_columns(options, target_column)
    validate_column_names([main_table, *filter(None, [features])], configured, options)
    state = _ReaderState(main_table, features, options, (*ROLES, "target"), configured)
    roles, report = state.roles, state.report
    roles.require_roles("item", "position", "click")
    raise_for_aggregated_rows(roles)
    if "session" not in roles:
        report.notes.append("There is no session column, so each row is a list of its own.")
    sessions, groups = read_sessions(roles, state.inference, state.queries, options.time_format, report)
    schema = state.inference.build_schema()
    state.report_columns()
    log, records = read_impressions(roles, sessions, schema, state.items, report, options.position_base)
    queries = state.queries if "query" in roles else None
    staged = StagedLog(log, records, groups, queries, state.items, state.feature_table)
    del log, records  # `staged` may replace them with smaller arrays
    staged = remove_leaking_features(sort_single_rows(staged), report, is_listed=options.feature_columns is not None)
    candidates, log = assemble_dataset(staged, report, catalogue=options.candidates == "catalogue")
    return Dataset(candidates, report, log, relevant_grade=resolve_relevant_grade(candidates.labels, options))


def read_scoring_candidates(main_table: InputTable, features: InputTable | None, options: ReaderOptions) -> Dataset:
    """Read candidates to score, with the features in `options.feature_columns`.

    Rows are grouped into lists by session, or else by query. The arguments are those of `read_click_log`.
    """
    id_roles = ("session", "query", "item")
    configured = {role: name for role, name in get_configured_columns(options).items() if role in id_roles}
    validate_column_names([main_table, *filter(None, [features])], configured, ReaderOptions())
    state = _ReaderState(main_table, features, options, id_roles, configured)
    roles, report, table = state.roles, state.report, state.feature_table
    schema = state.inference.scan_table()
    state.report_columns()
    values, list_factorizer = CandidateValuesBuilder(schema, main_table.name), Factorizer()
    list_codes, query_codes, item_ids = [], [], []
    notes, query_columns, session_columns = NoteCounter(), roles.get_columns("query"), roles.get_columns("session")
    columns = [*roles.get_columns(*id_roles), *schema.columns] or list(main_table.schema)[:1]
    # Scores for a frame are returned as an array aligned with its rows, so blank rows are kept.
    batches = main_table.iterate_batches(columns)
    for batch in iterate_nonblank_batches(batches, columns, notes) if main_table.is_csv else batches:
        queries = parse_ids(batch, query_columns) if query_columns else pl.Series(np.ones(len(batch), int))
        query_codes.append(state.queries.encode_ids(queries))
        sessions = [ids.compute_canonical_keys(parse_ids(batch, session_columns))] if session_columns else []
        list_codes.append(list_factorizer.encode_keys(ids.hash_columns(query_codes[-1], *sessions))[0])
        row_numbers = pl.Series(np.arange(len(values), len(values) + len(batch)) + 1)
        batch_items = parse_required_ids(batch, roles, "item") if "item" in roles else row_numbers
        item_ids.append(batch_items.cast(pl.String) + "")
        values.append_rows(CandidateValues.from_batch(batch, schema, notes), np.arange(len(batch)))
    if not len(values):
        raise InputError(f"{main_table.name} has no rows. It needs one for each item to score.")
    report.rows = len(values)
    report.notes += notes.format_notes()
    if "query" not in roles:
        report.notes.append("There is no query column, so all rows are ranked as one list.")

    list_of_row = np.concatenate(list_codes)
    order = np.argsort(list_of_row, kind="stable")
    offsets = ragged.compute_offsets(np.bincount(list_of_row))
    query_of_row, items = np.concatenate(query_codes)[order], pl.concat(item_ids, rechunk=True).gather(order)
    projections = [Projection.from_values(values.build_values(), order)]
    if table:
        projections.append(table.join_candidates(query_of_row, state.items.encode_ids(items), report))
    query_ids = state.queries.texts.gather(query_of_row[offsets[:-1]])
    candidates = build_candidates(projections, offsets=offsets, query_ids=query_ids, item_ids=items, report=report)
    is_reordered = (np.diff(list_of_row) < 0).any()
    return Dataset(replace(candidates, input_order=np.argsort(order) if is_reordered else None), report)
