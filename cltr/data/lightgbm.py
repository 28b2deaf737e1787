"""Conversion of LightGBM files with a `.position` sidecar, whose labels are logged clicks, to a click table."""

from pathlib import Path

import polars as pl

from cltr.data import ids, layouts, svmlight
from cltr.data.dataset import IngestionReport, Split
from cltr.data.judged import fill_query_ids
from cltr.data.options import ReaderOptions
from cltr.data.table.files import open_frame
from cltr.data.table.input_table import InputTable
from cltr.errors import InputError


def read_lightgbm_log(path: Path, options: ReaderOptions) -> InputTable | None:
    """Return one row for each line, with each group as a session, or `None` if no training file has positions."""
    files = layouts.find_files(path, options)
    sidecars = {file: sidecar for file, _ in files if (sidecar := layouts.find_sidecar(file, "position"))}
    if not any(file in sidecars for file, split in files if split == Split.TRAIN):
        return None
    paths = list(sidecars)
    parsed = svmlight.parse_files(paths, training_file_count=len(paths))
    report = IngestionReport(str(path), notes=parsed.notes)
    rows = fill_query_ids(parsed.rows, paths, report, is_scoring=False)
    sizes = rows["file"].unique_counts()
    positions = pl.concat(map(_read_positions, sidecars.values(), sizes, strict=True))
    session = pl.format("{}:{}", pl.col("file") + 1, "qid") if len(paths) > 1 else pl.col("qid")
    # The format has no item or query ids. Equal features identify an item, and equal item sets a query.
    feature_hashes = pl.Series(ids.hash_columns(*parsed.features.T) >> 1).cast(pl.String)
    rows = rows.with_columns(session=session, item=pl.col("docid").fill_null(feature_hashes))
    occurrence = pl.int_range(pl.len()).over("session", "item")
    numbered_item = pl.format("{} ({})", "item", occurrence)
    rows = rows.with_columns(item=pl.when(occurrence > 0).then(numbered_item).otherwise("item"))
    rows = rows.with_columns(item_hash=ids.hash_ids(rows["item"]))
    query = pl.col("item_hash").sum().over("session")
    log = rows.select("session", "item", query=query, position=positions, click="label")
    log = log.hstack(pl.from_numpy(parsed.features, list(parsed.feature_names), orient="row"))

    report.notes += [f"{file.name} has {sidecars[file].name}, so its labels are logged clicks." for file in paths]
    report.notes += [f"{file.name} has no .position file and was not read." for file, _ in files if file not in paths]
    frames = zip(paths, sizes.cum_sum() - sizes, sizes, strict=True)
    shards = [open_frame(log.slice(start, size), str(file)) for file, start, size in frames]
    return InputTable(str(path), shards, options.ignore, report.notes)


def _read_positions(path: Path, row_count: int) -> pl.Series:
    positions = layouts.read_sidecar(path, "a position")
    if len(positions) != row_count:
        raise InputError(f"{path} has {len(positions):,} positions for {row_count:,} rows. Give one for each row.")
    return positions
