"""Judged sets in SVMlight form (LETOR, Yahoo, MSLR, Istella, LightGBM) as candidates with labels."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from cltr.data import cache, ids, layouts, ragged, svmlight
from cltr.data.candidates import Candidates
from cltr.data.dataset import Dataset, IngestionReport, Split
from cltr.data.limits import MAX_FEATURES
from cltr.data.options import ReaderOptions
from cltr.data.ragged import Array
from cltr.data.split import HELD_OUT_FRACTION, split_ids
from cltr.errors import InputError

_MIN_LABEL_CHANGES = 10  # fewer label changes can all have the same sign in an unsorted file


def read_judged_set(path: Path, options: ReaderOptions) -> Dataset:
    """Read the file or directory `path`. A split that has no file is held out from the training queries."""
    files = layouts.find_files(path, options)
    candidates, file_of_query, report = _read_candidates(path, files, options, feature_ids=None)
    splits = np.array([split for _, split in files], np.int8)[file_of_query]
    _fill_missing_splits(splits, candidates.query_ids, report)
    assert candidates.labels is not None
    grade = resolve_relevant_grade(candidates.labels[splits[candidates.query_of_row] == Split.TRAIN], options)
    return Dataset(candidates, report, splits=splits, relevant_grade=grade)


def read_judged_candidates(path: Path, options: ReaderOptions, feature_names: tuple[str, ...]) -> Dataset:
    """Read the rows at `path` for scoring, with the columns `feature_names`, which must be feature ids."""
    for name in feature_names:
        if not (name.isdecimal() and int(name) <= MAX_FEATURES):
            raise InputError(f"{path} has only numeric feature ids, but the model needs {name!r}. Use data=table.")
    files = layouts.find_files(path, options)
    candidates, _, report = _read_candidates(path, files, options, list(map(int, feature_names)))
    return Dataset(candidates, report)


def resolve_relevant_grade(labels: Array | None, options: ReaderOptions) -> float:
    """Return `options.relevant_grade`, by default 3 if `labels` reach 4 (Yahoo, MSLR) and otherwise 1 (LETOR 4.0)."""
    if options.relevant_grade is not None:
        return options.relevant_grade
    return 3.0 if labels is not None and (labels >= 4).any() else 1.0


def _read_candidates(
    source: Path, files: list[tuple[Path, Split]], options: ReaderOptions, feature_ids: list[int] | None
) -> tuple[Candidates, Array, IngestionReport]:
    """Also returns each query's file index. With `feature_ids`, the rows are for scoring and keep their ids."""
    paths, training_file_count = [path for path, _ in files], sum(split == Split.TRAIN for _, split in files)
    parse = partial(svmlight.parse_files, paths, training_file_count=training_file_count, feature_ids=feature_ids)
    parsed = cache.load_or_parse(paths, (training_file_count, feature_ids), parse) if options.cache else parse()
    is_scoring = feature_ids is not None
    report = IngestionReport(str(source), len(parsed.rows), notes=list(parsed.notes))
    if len(files) > 1:
        file_list = ", ".join(f"{path.name} ({split.name.lower()})" for path, split in files)
        report.notes.insert(0, f"Files: {file_list}.")

    rows = fill_query_ids(parsed.rows, paths, report, is_scoring=is_scoring).with_row_index("row")
    rows = rows.with_columns(first=pl.col("row").first().over("file", "qid"))
    if not is_scoring:
        rows = _deduplicate_ids(rows, report)
    prefix = "row " if rows["docid"].count() else ""  # distinguishes row numbers from the docids of other rows
    rows = rows.with_columns(pl.col("docid").fill_null(prefix + (pl.col("row") + 1).cast(pl.String)))
    features, input_order = parsed.features, None
    rows = rows.sort("first", "row" if is_scoring else _build_row_order(rows, report))
    if not rows["row"].is_sorted():
        features, input_order = features[rows["row"].to_numpy()], rows["row"].arg_sort().to_numpy().astype(np.int64)
    queries = rows.filter(pl.col("first").is_first_distinct())
    candidates = Candidates(
        features=features,
        offsets=ragged.compute_offsets(rows["first"].unique_counts().to_numpy()),
        feature_names=parsed.feature_names,
        query_ids=queries["qid"].rename("query"),
        item_ids=rows["docid"].rename("item"),
        labels=rows["label"].to_numpy(writable=True),
        input_order=input_order,
    )
    return candidates, queries["file"].to_numpy(), report


def fill_query_ids(rows: pl.DataFrame, paths: list[Path], report: IngestionReport, *, is_scoring: bool) -> pl.DataFrame:
    """Return `rows` with a generated `qid`, sequential across files, for each file that has none.

    Args:
        rows: `SvmlightRows.rows`.
        paths: The files that the `file` column indexes. A `.query` or `.group` sidecar gives the query sizes.
        report: Receives a note for each file that is treated as one query.
        is_scoring: Treat a file without qids or a sidecar as one query, instead of raising InputError.
    """
    files, generated_count = [], 0
    for path, file in zip(paths, rows.partition_by("file"), strict=True):
        lines_without_qid = file.filter(pl.col("qid").is_null())["line"]
        if 0 < len(lines_without_qid) < len(file):
            raise InputError(f"{path}, line {lines_without_qid[0]}: qid is missing, but other lines have one. Add it.")
        if len(lines_without_qid):
            if sizes_file := layouts.find_sidecar(path, "query", "group"):
                sizes = _read_group_sizes(sizes_file, len(file))
            elif is_scoring:
                sizes = np.array([len(file)])
                report.notes.append(f"{path.name} has no qids, so its rows are ranked as one list.")
            else:
                raise InputError(
                    f"{path} has no qids. Add qid:ID after each label, or list each query's size in {path.name}.query."
                )
            numbers = np.repeat(np.arange(len(sizes)), sizes) + generated_count + 1
            file = file.with_columns(qid=pl.Series(numbers).cast(str))
            generated_count += len(sizes)
        files.append(file)
    return pl.concat(files)


def _read_group_sizes(path: Path, row_count: int) -> Array:
    sizes = layouts.read_sidecar(path, "a query's size")
    if sizes.sum() != row_count:
        raise InputError(f"{path}: the sizes add up to {sizes.sum():,}, but there are {row_count:,} rows. Check both.")
    return sizes.filter(sizes > 0).to_numpy()


def _deduplicate_ids(rows: pl.DataFrame, report: IngestionReport) -> pl.DataFrame:
    """Add a suffix to a qid that recurs across files and a docid that recurs in a query, since ids are identities."""
    reused = rows.filter(pl.col("row") == pl.col("first")).filter(~pl.col("qid").is_first_distinct())["first"]
    is_repeated = ~pl.struct("first", "docid").is_first_distinct() & pl.col("docid").is_not_null()
    rows = rows.with_columns(
        is_reused=pl.col("first").is_in(reused.implode()), is_repeated=is_repeated if rows["docid"].count() else False
    )
    if count := len(reused):
        report.notes.append(f"{count:,} qids of an earlier file recur in a later one, as distinct queries.")
    if count := rows.filter("is_repeated").height:
        report.notes.append(f"{count:,} rows repeat a docid within a query, and are treated as distinct items.")
    return rows.with_columns(
        qid=pl.when("is_reused").then(pl.format("{} (file {})", "qid", pl.col("file") + 1)).otherwise("qid"),
        docid=pl.when("is_repeated").then(pl.format("{} (line {})", "docid", "line")).otherwise("docid"),
    )


def _build_row_order(rows: pl.DataFrame, report: IngestionReport) -> pl.Expr:
    """Keep the file order, or shuffle a file that is sorted by label: ties break by row and would leak labels."""
    steps = rows.select("file", step=pl.col("label").diff().over("first").sign()).filter(pl.col("step") != 0)
    by_file = steps.group_by("file").agg(count=pl.len(), balance=pl.col("step").sum().abs())
    is_monotonic = pl.col("count") == pl.col("balance")
    files = by_file.filter(is_monotonic, pl.col("count") >= _MIN_LABEL_CHANGES)["file"].to_list()
    if not files:
        return pl.col("row")
    is_sorted = rows["file"].is_in(files)
    report.notes.append(f"{is_sorted.sum():,} rows were sorted by label, and were shuffled within their queries.")
    return pl.when(is_sorted).then(pl.Series(ids.hash_ids(rows["line"]))).otherwise("row")


def _fill_missing_splits(splits: Array, query_ids: pl.Series, report: IngestionReport) -> None:
    """Reassign training queries in place, by a hash of their ids, to the splits that have no file."""
    fractions = {split: 0.0 if split in splits else HELD_OUT_FRACTION for split in (Split.VALIDATION, Split.TEST)}
    is_training = splits == Split.TRAIN
    splits[is_training] = split_ids(query_ids.filter(is_training), *fractions.values(), seed=0)
    for split in filter(fractions.__getitem__, fractions):
        count = (splits == split).sum()
        report.notes.append(f"There is no {split.name.lower()} file, so {count:,} training queries are held out.")
