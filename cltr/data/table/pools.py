"""Candidate pools from outside the session: the features table's rows for its query, or the whole catalogue."""

from dataclasses import dataclass

import numpy as np

from cltr.data import ids, ragged
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import split_keys
from cltr.data.limits import check_matrix_size, check_repeated_rows
from cltr.data.ragged import Array
from cltr.data.table import variants
from cltr.data.table.candidate_values import Projection
from cltr.data.table.feature_table import FeatureTable
from cltr.data.table.impressions import DistinctRecords

MAX_UNSAMPLED_ROWS = 1_000_000  # queries × items
UNSAMPLED_ROWS_PER_LOG_ROW = 20
SAMPLED_ROWS = 200_000
_MAX_SCORED_ROWS = 50_000_000  # queries × items, where a model must score the catalogue once for each query


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """The item codes that are candidates for each query."""

    items: Array
    offsets: Array | None = None  # indexed by query code; None if every query has all items

    @staticmethod
    def from_feature_table(table: FeatureTable, query_count: int) -> CandidatePool:
        queries, items = split_keys(table.pairs.keys)
        offsets = ragged.compute_offsets(np.bincount(queries, minlength=query_count))
        return CandidatePool(items[np.argsort(queries, kind="stable")], offsets)

    def expand_candidates(
        self, queries: Array, feature_count: int, *, source_name: str, log_row_count: int
    ) -> tuple[Array, Array]:
        """Return the [candidates] variant indices and item codes, after checking the memory limits.

        Args:
            queries: [variants] query codes.
            feature_count: The width of the feature matrix that will be allocated.
            source_name: The table to name in errors.
            log_row_count: The size of the log, which bounds the allowed expansion.
        """
        sizes = np.full(len(queries), len(self.items)) if self.offsets is None else np.diff(self.offsets)[queries]
        remedy = (
            "Name a query column, list the features that vary by session in data.ignore, "
            "or give fewer candidates for each query in data.features."
        )
        check_repeated_rows(int(sizes.sum()), log_row_count + len(self.items), source=source_name, remedy=remedy)
        check_matrix_size(int(sizes.sum()), feature_count, source=source_name, remedy=remedy)
        if self.offsets is None:
            return ragged.get_segment_ids(ragged.compute_offsets(sizes)), np.tile(self.items, len(queries))
        rows, offsets = ragged.select_segments(self.offsets, queries)
        return ragged.get_segment_ids(offsets), self.items[rows]


@dataclass(frozen=True, eq=False)
class ColumnDependencies:
    """The log columns that are a function of the session or of the item, and thus known for unshown candidates."""

    records: DistinctRecords
    record_of_item: Array
    session_features: list[str]  # features such as the user's age
    item_features: list[str]  # features such as the brand
    item_score_roles: list[str]

    @staticmethod
    def infer_from_log(
        log: ClickLog, records: DistinctRecords, pool: CandidatePool, item_count: int
    ) -> ColumnDependencies:
        record_of_item = np.full(item_count, -1, np.int32)
        record_of_item[records.items] = np.arange(len(records.items))
        are_all_items_logged = bool((record_of_item[pool.items] >= 0).all())
        has_lists = len(log.rows) > log.session_count
        session_features, item_features, schema = [], [], records.values.schema
        for index, name in enumerate(schema.features):
            values = records.values.get_exact_column(name, index)
            if has_lists and variants.is_constant_within_sessions(values, log.offsets, log.rows):
                session_features.append(name)
            elif are_all_items_logged and ragged.is_function_of(values, records.items):
                item_features.append(name)
            elif not has_lists and ragged.is_function_of(values, records.groups):
                session_features.append(name)
        scores = zip(schema.scores, records.values.scores.T, strict=True)
        item_score_roles = [
            role for role, values in scores if are_all_items_logged and ragged.is_function_of(values, records.items)
        ]
        return ColumnDependencies(records, record_of_item, session_features, item_features, item_score_roles)

    @property
    def shown_only_columns(self) -> list[str]:
        schema, available = self.records.values.schema, {*self.session_features, *self.item_features}
        features = [column for name, column in schema.features.items() if name not in available]
        return features + [column for role, column in schema.scores.items() if role not in self.item_score_roles]

    def assign_variants(self, log: ClickLog) -> tuple[Array, Array]:
        """Group sessions by query group and session features. Return as `factorize_variants` does."""
        values, session_names = self.records.values, set(self.session_features)
        names = enumerate(values.schema.features)
        columns = (values.get_exact_column(name, index) for index, name in names if name in session_names)
        keys = ids.hash_columns(self.records.groups, *columns)
        return variants.factorize_variants(log, lambda chunk: keys[chunk.rows[chunk.offsets[:-1]]])

    def choose_sample_size(self, log: ClickLog, table: FeatureTable | None, variant_count: int) -> int | None:
        """Return how many catalogue items to add to each variant's shown items, or `None` for all of them."""
        row_count = variant_count * len(self.record_of_item)
        roles = {*self.item_score_roles, *(table.values.schema.scores if table else ())}
        # Exposures under logging scores or shuffles, and the ideal DCG of labels, depend on every candidate.
        needs_all_items = roles - {"target"} or (log.randomized is not None and log.randomized.any())
        if (
            row_count <= max(MAX_UNSAMPLED_ROWS, UNSAMPLED_ROWS_PER_LOG_ROW * len(log.rows))
            or needs_all_items
            or (table and table.has_query_key)
            or (self.session_features and row_count > _MAX_SCORED_ROWS)
        ):
            return None
        return 1 + SAMPLED_ROWS // variant_count

    def create_projections(self, variant_records: Array, items: Array) -> list[Projection]:
        """Project session columns from [candidates] `variant_records`, and item columns by [candidates] `items`."""
        values = self.records.values
        return [
            Projection(values, variant_records, set(self.session_features), ()),
            Projection(values, self.record_of_item[items], set(self.item_features), self.item_score_roles),
        ]
