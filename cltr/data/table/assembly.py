"""The last stage: `Candidates` and a `ClickLog` from a staged log, in an order independent of the input's."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cltr.data import fingerprints, ids, ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import IngestionReport
from cltr.data.factorizer import Factorizer, Vocabulary, combine_keys, split_keys
from cltr.data.limits import MAX_FITTED_CONTEXTS
from cltr.data.ragged import Array
from cltr.data.table import variants
from cltr.data.table.candidate_values import Projection, gather_features, gather_remainders, gather_scores
from cltr.data.table.event_columns import UNSHOWN
from cltr.data.table.feature_table import FeatureTable
from cltr.data.table.impressions import DistinctRecords, finalize_positions
from cltr.data.table.pools import CandidatePool, ColumnDependencies
from cltr.data.table.roles import SCORE_ROLES
from cltr.data.table.schema_inference import get_natural_sort_key
from cltr.data.table.sessions import QueryGroups
from cltr.errors import InputError
from cltr.threads import map_parallel

MISSING_CONTEXT = "(missing)"


@dataclass(frozen=True, eq=False)
class StagedLog:
    """The result of both passes. `log.queries` indexes `groups`, and `log.rows` indexes `records`."""

    log: ClickLog
    records: DistinctRecords
    groups: QueryGroups
    queries: Vocabulary | None  # None where the log has neither queries nor sessions
    items: Vocabulary
    feature_table: FeatureTable | None


def assemble_dataset(staged: StagedLog, report: IngestionReport, *, catalogue: bool) -> tuple[Candidates, ClickLog]:
    """Build the candidate sets, and re-index the log by candidate row.

    Args:
        staged: The output of `sort_single_rows`. Its arrays are overwritten in place, so it cannot be reused.
        report: Receives notes.
        catalogue: Whether every item is a candidate in every session.
    """
    log, records, table = staged.log, staged.records, staged.feature_table
    has_unshown_rows = log.positions.max() == UNSHOWN
    pool, dependencies = _choose_pool(staged, report, catalogue=catalogue, has_unshown_rows=has_unshown_rows)
    if dependencies:
        variant_of_session, representatives = dependencies.assign_variants(log)
    elif has_unshown_rows and not log.single_rows:
        variant_of_session, representatives = variants.group_by_identical_records(log)
    else:
        variant_of_session, representatives = variants.group_by_compatible_records(log, records)
    # Single-row sessions do not record their lists, so the items logged for a query serve as its candidates.
    has_pooled_rows = log.single_rows and len(representatives) < log.session_count
    log = replace(log, queries=variant_of_session, shown_only=not (pool or has_unshown_rows or has_pooled_rows))
    if log.shown_only:
        report.notes.append("Only shown items are known, so a target can only reorder what each session showed.")

    queries = staged.groups.queries[records.groups[representatives]]
    if pool and table and table.has_query_key and "label" in table.values.schema.scores:
        # A labelled query is usable for testing even if it has no session.
        queries = np.append(queries, np.setdiff1d(split_keys(table.pairs.keys)[0], queries))
        representatives = np.pad(representatives, (0, len(queries) - len(representatives)), constant_values=-1)
    query_ids = staged.queries.texts.gather(queries) if staged.queries else _create_sequential_ids(len(queries))
    all_items = None
    if catalogue and dependencies and (sample_size := dependencies.choose_sample_size(log, table, len(queries))):
        all_items, pool = _sample_catalogue(staged, dependencies, sample_size, report)
    row_variants, row_items, row_records = _factorize_candidates(log, staged, pool, queries, report)
    log = finalize_positions(log, report)
    query_keys = staged.queries.canonical_keys[queries] if staged.queries else np.zeros(len(queries), np.uint64)
    item_hashes = ids.mix_bits(staged.items.canonical_keys[row_items])
    log = fingerprints.assign_fingerprints(log, query_keys, item_hashes)

    # Score ties are broken by row order, so rows are sorted by item hash, independent of position, click and label.
    variant_order = ids.argsort_ids(query_ids)
    variant_indices = ragged.invert_permutation(variant_order)
    offsets = ragged.compute_offsets(np.bincount(row_variants)[variant_order])
    row_order = np.argsort(variant_indices[row_variants], kind="stable")
    row_order = row_order[ragged.argsort_descending(item_hashes[row_order].view(np.int64), offsets)]
    ragged.remap_codes(log.queries, variant_indices)
    ragged.remap_codes(log.rows, ragged.invert_permutation(row_order))
    row_variants, row_items = row_variants[row_order], row_items[row_order]

    if dependencies:
        projections = dependencies.create_projections(representatives[row_variants], row_items)
    else:
        projections = [Projection.from_values(records.values, row_records[row_order])]
    if table:
        # `_sample_catalogue` has already reported the unmatched rows.
        table_report = report if all_items is None else IngestionReport(report.source)
        projections.append(table.join_candidates(queries[row_variants], row_items, table_report))
    candidates = build_candidates(
        projections,
        offsets=offsets,
        query_ids=query_ids.gather(variant_order),
        item_ids=staged.items.texts.gather(row_items),
        report=report,
    )
    if dependencies and all_items:
        candidates = replace(candidates, catalogue=all_items, query_features=tuple(dependencies.session_features))
    if (contexts := _get_variant_contexts(staged, representatives, queries)) is not None:
        names = contexts.unique().sort()
        codes = contexts.gather(variant_order).cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
        candidates = replace(candidates, contexts=codes, context_names=tuple(names))
        if len(names) > MAX_FITTED_CONTEXTS:
            report.notes.append(
                f"Of {len(names):,} contexts, the {MAX_FITTED_CONTEXTS} with the most impressions get their own "
                "examination curve. The others share one."
            )
    return candidates, log


def build_candidates(
    projections: list[Projection], *, offsets: Array, query_ids: pl.Series, item_ids: pl.Series, report: IngestionReport
) -> Candidates:
    """Gather features and scores into `Candidates`.

    Args:
        projections: The sources of the columns. Their matrices may be permuted in place.
        offsets: [queries + 1] bounds of each query's candidate rows.
        query_ids: [queries] string ids.
        item_ids: [candidates] string ids.
        report: Receives notes.
    """
    feature_names = (name for projection in projections for name in projection.features)
    names = tuple(sorted(feature_names, key=get_natural_sort_key))
    logging_scores, targets, labels = (gather_scores(projections, role) for role in SCORE_ROLES)
    if logging_scores is not None and (count := np.isnan(logging_scores).sum()):
        report.notes.append(f"{count:,} candidates have no logging score, so no logging score is used.")
        logging_scores = None
    if targets is not None and (count := np.isnan(targets).sum()):
        raise InputError(f"{report.source}: {count:,} candidates have no target score. Add their rows to the features.")
    return Candidates(
        features=gather_features(projections, names, source_name=report.source),
        remainders=gather_remainders(projections),
        offsets=offsets,
        feature_names=names,
        query_ids=query_ids.rename("query"),
        item_ids=item_ids.rename("item"),
        categories={
            name: values
            for projection in projections
            for name, values in projection.values.schema.categories.items()
            if name in projection.features
        },
        labels=None if labels is None or np.isnan(labels).all() else labels.astype(np.float32),
        logging_scores=logging_scores,
        target_scores=targets,
    )


def sort_single_rows(staged: StagedLog) -> StagedLog:
    """Sort a log without a session column by time and row hash, since it has no id to sort by."""
    if not staged.log.single_rows:
        return staged
    log, records, groups = staged.log, staged.records, staged.groups
    record_hashes = records.values.hash_rows(staged.items.numbering.keys[records.items])
    hash_inputs = [record_hashes[log.rows], log.positions, log.clicks]
    if staged.queries:
        hash_inputs.append(staged.queries.numbering.keys[groups.queries[log.queries]])
    if groups.contexts is not None:
        hash_inputs.append(ids.compute_keys(groups.contexts)[log.queries])
    optional_fields = (log.rewards, log.propensities, log.randomized, log.rankers, log.users)
    row_hashes = ids.hash_columns(*hash_inputs, *(column for column in optional_fields if column is not None))
    order = np.lexsort((row_hashes,) if log.times is None else (row_hashes, log.times))
    return replace(staged, log=log.select_sessions(order))


def _choose_pool(
    staged: StagedLog, report: IngestionReport, *, catalogue: bool, has_unshown_rows: bool
) -> tuple[CandidatePool, ColumnDependencies] | tuple[None, None]:
    """Return the candidate pool and the column dependencies, or `None`s if only the logged rows are candidates."""
    table = staged.feature_table
    if catalogue:
        pool = CandidatePool(np.arange(len(staged.items), dtype=np.int32))
    elif table and table.has_query_key and staged.queries and not has_unshown_rows:
        pool = CandidatePool.from_feature_table(table, len(staged.queries))
    else:
        return None, None
    dependencies = ColumnDependencies.infer_from_log(staged.log, staged.records, pool, len(staged.items))
    if (columns := dependencies.shown_only_columns) and not catalogue:
        report.notes.append(
            f"{columns[0]!r} is known only for shown items, so the features table's other rows are not candidates. "
            "To use them, move such columns to that table or list them in data.ignore."
        )
        return None, None
    if (target := staged.records.values.schema.scores.get("target")) in columns:
        raise InputError(
            f"{report.source}: {target!r} scores only the shown items, but data.candidates is catalogue. "
            "Put the scores in the table that data.features names."
        )
    report.columns |= dict.fromkeys(columns, "unused: known only for shown items, not for the whole catalogue")
    return pool, dependencies


def _sample_catalogue(
    staged: StagedLog, dependencies: ColumnDependencies, sample_size: int, report: IngestionReport
) -> tuple[Candidates, CandidatePool]:
    """Return all items as one query, in item-hash order, and a pool of the first `sample_size` items."""
    offsets = np.array([0, len(staged.items)])
    item_hashes = ids.mix_bits(staged.items.canonical_keys).view(np.int64)
    items = ragged.argsort_descending(item_hashes, offsets).astype(np.int32)
    projections = dependencies.create_projections(np.zeros_like(items), items)
    if table := staged.feature_table:
        projections.append(table.join_candidates(items, items, report))
    report.notes.append(
        f"Each query holds the items that it showed and a sample of {sample_size:,} of the catalogue's {len(items):,}. "
        "A target is still evaluated on the whole catalogue."
    )
    # `build_candidates` permutes the projected matrices in place.
    all_items = build_candidates(
        deepcopy(projections),
        offsets=offsets,
        query_ids=_create_sequential_ids(1),
        item_ids=staged.items.texts.gather(items),
        report=report,
    )
    return all_items, CandidatePool(items[:sample_size])


def _factorize_candidates(
    log: ClickLog, staged: StagedLog, pool: CandidatePool | None, queries: Array, report: IngestionReport
) -> tuple[Array, Array, Array]:
    """Remap `log.rows` from records to candidates, in place. Return each candidate's variant, item and record."""
    pairs = Factorizer()
    if pool:
        tables = [staged.records.values, *([staged.feature_table.values] if staged.feature_table else [])]
        width = sum(len(values.schema.features) for values in tables)
        pool_pairs = pool.expand_candidates(queries, width, source_name=report.source, log_row_count=len(log.rows))
        pairs = Factorizer(combine_keys(*pool_pairs))
    items, pool_records = staged.records.items, np.full(len(pairs), -1, np.int32)
    record_variants = variants.find_record_variants(log.queries, log.offsets, log.rows, len(items))
    if record_variants is None:
        records = _factorize_impressions(log, items, pairs)
        return *split_keys(pairs.keys), np.append(pool_records, records)
    # No record belongs to two variants, so factorizing the records is sufficient.
    used, row_of_record = np.flatnonzero(record_variants >= 0).astype(np.int32), np.empty(len(items), np.int32)
    if pool:
        row_of_record[used], first_rows = pairs.encode_keys(combine_keys(record_variants[used], items[used]))
        rows = *split_keys(pairs.keys), np.append(pool_records, used[first_rows])
    else:
        # A variant has one record for each of its items.
        row_of_record[used], rows = (np.arange(len(used)), (record_variants[used], items[used], used))
    ragged.remap_codes(log.rows, row_of_record)
    return rows


def _factorize_impressions(log: ClickLog, items: Array, pairs: Factorizer) -> Array:
    """Factorize `log.rows` by (variant, item), in place. Return one record for each new pair."""

    def compute_pair_keys(chunk: ClickLog) -> tuple[ClickLog, Array]:
        return chunk, combine_keys(ragged.repeat_segments(chunk.queries, chunk.offsets), items.take(chunk.rows))

    records = []
    for chunk, keys in map_parallel(compute_pair_keys, log.iterate_chunks(), max_threads=2):
        rows, first_rows = pairs.encode_keys(keys)
        records.append(chunk.rows[first_rows])
        chunk.rows[:] = rows
    return np.concatenate(records)


def _get_variant_contexts(staged: StagedLog, representatives: Array, queries: Array) -> pl.Series | None:
    """Return each variant's context: that of its sessions, else that of its query in the features table."""
    table, contexts = staged.feature_table, None
    if staged.groups.contexts is not None:
        contexts = staged.groups.contexts.gather(staged.records.groups[representatives])
        contexts = contexts.set(pl.Series(representatives < 0), None)
    if table and table.contexts is not None:
        query_contexts = table.contexts.extend_constant(None, 1).gather(np.minimum(queries, len(table.contexts)))
        contexts = query_contexts if contexts is None else contexts.zip_with(contexts.is_not_null(), query_contexts)
    return None if contexts is None else contexts.fill_null(MISSING_CONTEXT)


def _create_sequential_ids(count: int) -> pl.Series:
    return pl.int_range(1, count + 1, eager=True).cast(pl.String)
