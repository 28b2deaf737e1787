"""A batch of input rows, with the file and row number of each for error messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from cltr.data import ids, ragged
from cltr.data.factorizer import Factorizer
from cltr.data.ragged import Array
from cltr.data.table.files import TableFile
from cltr.errors import InputError
from cltr.threads import map_parallel

_MAX_REPORTED_ROWS = 5
# Batches parsed concurrently. The sequential consumer is the bottleneck beyond this.
_BATCH_THREADS = 4


@dataclass(frozen=True)
class NamedColumns:
    """A frame's columns by input name. They stay in the frame, where repeated strings may share storage."""

    frame: pl.DataFrame
    keys: dict[str, str]  # input name -> name in the frame; polars would parse some input names as regexes

    def __getitem__(self, name: str) -> pl.Series:
        return self.frame.get_column(self.keys[name])

    def get_dtype(self, name: str) -> pl.DataType:
        return self._dtypes[self.keys[name]]

    def select_columns(self, names: Iterable[str]) -> pl.DataFrame:
        return self.frame[[self.keys[name] for name in names]]

    @cached_property
    def _dtypes(self) -> dict[str, pl.DataType]:
        return dict(zip(self.frame.columns, self.frame.dtypes, strict=True))


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of one file, or of several small files that share a decimal mark."""

    files: Sequence[TableFile]
    columns: NamedColumns
    rows: Array  # each row's number in its file
    file_indices: Array  # each row's index in `files`
    is_sharded: bool  # see `InputTable.is_sharded`

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def file(self) -> TableFile:
        return self.files[0]

    def select_rows(self, indices: Array, columns: Sequence[str] | None = None) -> RowBatch:
        frame = self.columns.frame if columns is None else self.columns.select_columns(columns)
        subset = NamedColumns(frame[indices], self.columns.keys)
        return replace(self, columns=subset, rows=self.rows[indices], file_indices=self.file_indices[indices])

    def raise_for_invalid_rows(self, is_invalid: Array | pl.Series, column: str, message: str) -> None:
        """Raise an `InputError` that names the file and the rows, if any row is invalid.

        Args:
            is_invalid: [rows] mask. Nulls count as valid.
            column: The column whose first invalid value is quoted.
            message: The text after that value, ending with the remedy.
        """
        if is_invalid.any():
            indices = np.flatnonzero(is_invalid.fill_null(False) if isinstance(is_invalid, pl.Series) else is_invalid)
            value = self.columns[column][int(indices[0])]
            formatted = "empty" if value is None or value == "" else repr(str(value)[:60])
            raise InputError(f"{self.format_location(indices)}: {column!r} is {formatted}{message}")

    def format_location(self, indices: Array) -> str:
        """Format the file names and row numbers of the first few `indices`."""
        locations, reported = [], indices[:_MAX_REPORTED_ROWS]
        for file_index in np.unique(self.file_indices[reported]):
            rows = self.rows[reported[self.file_indices[reported] == file_index]]
            locations.append(f"{self.files[file_index].name}, row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}")
        return "; ".join(locations) + " and more" * (len(indices) > _MAX_REPORTED_ROWS)


class DictionaryEncoding:
    """A dictionary encoding of some columns of a batch, so that each distinct string is processed only once."""

    def __init__(self, batch: RowBatch, columns: Sequence[str]) -> None:
        self._batch, self._distinct_rows, self._codes = batch, batch, np.empty(0, np.int32)
        columns = list(dict.fromkeys(columns))
        if len(columns) > 1 or not batch.columns.get_dtype(columns[0]).is_integer():
            hashes = [column.to_numpy() for column in batch.columns.select_columns(columns).select(pl.all().hash())]
            keys = ids.hash_columns(*hashes) if len(hashes) > 1 else hashes[0]
            self._codes, first_rows = Factorizer().encode_keys(keys)
            self._distinct_rows = batch.select_rows(first_rows, columns)

    def map_values(self, convert: Callable[[RowBatch], Array]) -> Array:
        """Apply the row-wise function `convert` to the distinct rows, and broadcast its result to all rows."""
        if len(self._distinct_rows) < len(self._batch):
            # On an error, convert all rows, so that the message names every invalid row.
            with suppress(InputError):
                return ragged.gather_values(convert(self._distinct_rows), self._codes)
        return convert(self._batch)


def map_batches[Result](
    parse_batch: Callable[[RowBatch, int], Result], batches: Iterable[RowBatch]
) -> Iterator[Result]:
    """Apply `parse_batch(batch, row_offset)` in parallel, and yield the results in order."""

    def iterate_with_offsets() -> Iterator[tuple[RowBatch, int]]:
        row_offset = 0
        for batch in batches:
            yield batch, row_offset
            row_offset += len(batch)

    return map_parallel(lambda task: parse_batch(*task), iterate_with_offsets(), _BATCH_THREADS)
