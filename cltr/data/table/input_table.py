"""An input table: shards with a common schema, scanned as a stream of batches."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cltr.data.options import ReaderOptions
from cltr.data.table.batch import NamedColumns, RowBatch
from cltr.data.table.files import TableFile, open_file, open_frame, wrap_read_errors
from cltr.data.table.paths import ShardListing, find_shards
from cltr.errors import InputError

BATCH_CELLS = 2_000_000
SAMPLE_CELLS = 200_000
MIN_BATCH_ROWS = 2000
MAX_UNSTREAMED_BYTES = 256 << 10  # for a smaller file, starting a stream costs more than one read
_MAX_CACHED_BYTES = 32 << 20  # on disk, for all shards; trades memory for opening each shard only once
_TEXT_DTYPES = (pl.String, pl.Boolean, pl.Null, pl.Categorical, pl.Enum)


class InputTable:
    """Files or a frame with a common schema. Each pass scans them again, except for small shards, which are cached."""

    def __init__(self, name: str, files: list[TableFile], ignore: Iterable[str], notes: list[str]) -> None:
        self.name, self._files, self.notes = name, _unify_column_names(files), notes
        # Each shard is typed on its own, so the id 7 may be written 7.0 in those that have a missing value.
        self.is_sharded = len(files) > 1
        schema: dict[str, pl.DataType] = {}
        for file in self._files:
            for column, dtype in (dict.fromkeys(file.partitions, pl.String()) | file.schema).items():
                # A text column that is empty in one shard is often saved there as floats.
                if not (isinstance(schema.get(column), pl.String) and dtype.is_numeric()):
                    schema[column] = dtype
        if not schema:
            raise InputError(f"{name} is empty. It needs one row for each item of each list.")
        ignored = set(map(normalize_name, ignore))
        self.ignored = [column for column in schema if normalize_name(column) in ignored]
        self.schema = {column: dtype for column, dtype in schema.items() if normalize_name(column) not in ignored}

    @classmethod
    def from_frame(cls, frame: Any, name: str, options: ReaderOptions) -> InputTable:
        """Wrap a polars or pandas frame. `name` identifies it in messages."""
        return cls(name, [open_frame(frame, name)], options.ignore, [])

    @classmethod
    def from_path(cls, path: Path, options: ReaderOptions, shards: ShardListing | None = None) -> InputTable:
        """Open `shards`, by default all those of `path`."""
        shards = shards or find_shards(path)
        files = [
            replace(open_file(file, options.decimal_comma), partitions=keys) for file, keys in shards.files.items()
        ]
        preamble_lines = sum(file.preamble_lines for file in files)
        notes = {
            f"{path}: {len(files):,} files were read as one table.": len(files) > 1,
            f"{path}: {preamble_lines:,} lines above the header were skipped.": preamble_lines,
            f"{path}: commas in numbers are decimal marks.": any(file.decimal_comma for file in files),
        }
        name = files[0].name if len(files) == 1 else str(path)
        return cls(name, files, options.ignore, [*filter(notes.get, notes), *shards.notes])

    @property
    def is_csv(self) -> bool:
        return any(file.has_overflow_column for file in self._files)

    def find_column(self, name: str) -> str | None:
        """Return the column `name`, else the one that differs only in case, spaces, hyphens or underscores."""
        matches = [name] if name in self.schema else self._columns_by_normalized_name.get(normalize_name(name), [])
        if len(matches) > 1:
            raise InputError(f"{self.name}: both {matches[0]!r} and {matches[1]!r} could be {name!r}. Rename one.")
        return matches[0] if matches else None

    def suggest_column(self, name: str) -> str:
        """Format a suggestion for the unknown column `name`."""
        if close_matches := difflib.get_close_matches(name, self.schema, n=1):
            return f"The nearest is {close_matches[0]!r}."
        formatted = ", ".join(repr(column[:40]) for column in list(self.schema)[:12])
        return f"Its columns are {formatted}{' and more' * (len(self.schema) > 12)}."

    def iterate_sample(self, columns: Iterable[str]) -> Iterator[RowBatch]:
        """Yield the first rows of `columns`, in at most one batch."""
        return islice(self.iterate_batches(columns, is_sample=True), 1)

    def iterate_batches(self, columns: Iterable[str], *, is_sample: bool = False) -> Iterator[RowBatch]:
        """Scan `columns` in file order. With `is_sample`, only the first rows of each file may be read."""
        columns = list(dict.fromkeys(columns))
        for file in self._files:
            missing = (column for column in columns if column not in file.schema and column not in file.partitions)
            if not file.is_sparse and (column := next(missing, None)):
                raise InputError(
                    f"{file.name} has no column {column!r}, though other files of {self.name} do. "
                    "Add it, or list it in data.ignore."
                )
        return iter(self._cached_batches or self._read_batches(columns, is_sample=is_sample))

    @cached_property
    def _cached_batches(self) -> list[RowBatch]:
        sizes = [file.byte_count for file in self._files]
        is_cached = len(sizes) > 1 and max(sizes) < MAX_UNSTREAMED_BYTES and sum(sizes) < _MAX_CACHED_BYTES
        return list(self._read_batches(list(self.schema), is_sample=False)) if is_cached else []

    def _read_batches(self, columns: list[str], *, is_sample: bool) -> Iterator[RowBatch]:
        batch_size = max(MIN_BATCH_ROWS, (SAMPLE_CELLS if is_sample else BATCH_CELLS) // max(len(columns), 4))
        pending: list[RowBatch] = []
        row_count = 0
        for file in self._files:
            for batch in self._read_file(file, columns, batch_size, is_sample=is_sample):
                if pending and not _can_concatenate(pending[0], batch):
                    yield _concatenate_batches(pending)
                    pending, row_count = [], 0
                pending.append(batch)
                row_count += len(batch)
                # Each batch has a fixed cost downstream, so small files share one.
                if 2 * row_count >= batch_size:
                    yield _concatenate_batches(pending)
                    pending, row_count = [], 0
        if pending:
            yield _concatenate_batches(pending)

    def _read_file(
        self, file: TableFile, columns: list[str], batch_size: int, *, is_sample: bool
    ) -> Iterator[RowBatch]:
        indices = {name: index for index, name in enumerate(file.schema)}
        keys = {column: str(index) for index, column in enumerate(columns)}
        expressions = {
            key: pl.nth(indices[column]) if column in indices else pl.lit(file.partitions.get(column), pl.String)
            for column, key in keys.items()
        }
        # One stored column is always selected, since constants alone would give one row.
        expressions["last"] = pl.nth(file.last_named_index).is_null()
        if file.has_overflow_column:
            expressions["overflow"] = pl.nth(len(indices))
        first_row = file.first_row
        with wrap_read_errors(file.name):
            for scan in file.scan():
                scan = scan.select(**expressions)
                frames: Iterable[pl.DataFrame]
                if is_sample or file.byte_count < MAX_UNSTREAMED_BYTES:
                    scan = scan.head(batch_size) if is_sample else scan
                    frames = scan.collect(engine="in-memory").iter_slices(batch_size)
                else:
                    frames = scan.collect_batches(chunk_size=batch_size)
                for frame in filter(len, frames):
                    rows = np.arange(first_row, first_row + len(frame))
                    first_row += len(frame)
                    file_indices = np.zeros(len(rows), np.int32)
                    batch = RowBatch([file], NamedColumns(frame, keys), rows, file_indices, self.is_sharded)
                    if file.has_overflow_column:
                        _raise_for_extra_fields(batch, frame.drop_in_place("overflow"))
                        if frame.get_column("last").any():
                            file.check_row_lengths()
                    yield batch

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.schema:
            columns.setdefault(normalize_name(column), []).append(column)
        return columns


def normalize_name(name: str) -> str:
    """Case-fold a column name and remove its spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _unify_column_names(files: list[TableFile]) -> list[TableFile]:
    """Give `f0` and `F0` of different files the first spelling, unless some file has both as separate columns."""
    spellings: dict[str, str] = {}
    ambiguous: set[str] = set()
    headers = dict.fromkeys(tuple(file.partitions | file.schema) for file in files)
    for header in headers:
        spellings = {normalize_name(name): name for name in header} | spellings
        ambiguous.update(name for name, count in Counter(map(normalize_name, header)).items() if count > 1)
    spellings = {key: name for key, name in spellings.items() if key not in ambiguous}
    names = {name: spellings.get(normalize_name(name), name) for name in set().union(*headers)}

    def rename_keys[Value](columns: dict[str, Value]) -> dict[str, Value]:
        return {names[name]: value for name, value in columns.items()}

    return [replace(file, schema=rename_keys(file.schema), partitions=rename_keys(file.partitions)) for file in files]


def _can_concatenate(first: RowBatch, second: RowBatch) -> bool:
    """Whether the decimal marks agree, and each column has one type or types that survive a cast to text."""
    return first.file.decimal_comma == second.file.decimal_comma and all(
        pair[0] == pair[1]
        or (not first.file.decimal_comma and all(dtype.is_numeric() or dtype in _TEXT_DTYPES for dtype in pair))
        for pair in zip(first.columns.frame.dtypes, second.columns.frame.dtypes, strict=True)
    )


def _concatenate_batches(batches: list[RowBatch]) -> RowBatch:
    if len(batches) == 1:
        return batches[0]
    frames = [batch.columns.frame for batch in batches]
    # Text holds every value exactly, whereas the common supertype Float64 would round long integer ids.
    dtypes = zip(frames[0].columns, *(frame.dtypes for frame in frames), strict=True)
    if mixed_keys := [key for key, first, *others in dtypes if any(other != first for other in others)]:
        frames = [frame.with_columns([_cast_to_text(frame[key]) for key in mixed_keys]) for frame in frames]
    return replace(
        batches[0],
        files=[batch.file for batch in batches],
        columns=NamedColumns(pl.concat(frames, rechunk=True), batches[0].columns.keys),
        rows=np.concatenate([batch.rows for batch in batches]),
        file_indices=np.repeat(np.arange(len(batches)), list(map(len, batches))),
    )


def _cast_to_text(column: pl.Series) -> pl.Series:
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)


def _raise_for_extra_fields(batch: RowBatch, overflow: pl.Series) -> None:
    if overflow.count() and len(indices := (overflow.str.strip_chars() != "").arg_true().to_numpy()):
        raise InputError(
            f"{batch.format_location(indices)}: there are more fields than the header's {len(batch.file.schema)}. "
            "Put quotes around values that hold the separator."
        )
