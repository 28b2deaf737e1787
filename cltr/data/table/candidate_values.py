"""Storage of per-candidate values: the feature matrix, and score columns such as the label."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from cltr.data.dataset import NoteCounter
from cltr.data.factorizer import extend_in_place, resize_in_place
from cltr.data.ids import hash_columns, mix_bits
from cltr.data.limits import FLOAT32_MAX_EXACT_INTEGER, check_matrix_size, is_within_limits
from cltr.data.ragged import Array
from cltr.data.table.batch import RowBatch
from cltr.data.table.parsing import parse_categories, parse_numbers
from cltr.jit import jit

_INVALID_FEATURE_REMEDY = "Correct the value, or list the column in data.categories or data.ignore."


@dataclass(frozen=True)
class ValueSchema:
    """The feature and score columns of a table."""

    features: dict[str, str]  # name -> column, in the order of the matrix
    categories: dict[str, tuple[str, ...]]  # name -> values
    scores: dict[str, str]  # role -> column

    @property
    def columns(self) -> list[str]:
        return [*self.features.values(), *self.scores.values()]


@dataclass(frozen=True, eq=False)
class CandidateValues:
    schema: ValueSchema
    features: Array  # [rows, features] float32
    scores: Array  # [rows, scores] float64
    remainders: dict[str, Array]  # as `Candidates.remainders`; a feature whose remainders are all 0 has no entry

    @staticmethod
    def from_batch(batch: RowBatch, schema: ValueSchema, notes: NoteCounter) -> CandidateValues:
        """Parse and validate the columns of `schema` in `batch`."""
        features = _parse_feature_matrix(batch, schema)
        scores = np.empty((len(batch), len(schema.scores)))
        for index, (role, column) in enumerate(schema.scores.items()):
            scores[:, index] = parse_numbers(batch, column)
            if role == "target":
                is_missing = np.isnan(scores[:, index])
                batch.raise_for_invalid_rows(is_missing, column, ". The target needs a score for every candidate.")
            batch.raise_for_invalid_rows(np.isinf(scores[:, index]), column, ". Give a finite number.")
        notes["{:,} feature values are infinite in float32 and were read as missing."] += _canonicalize_floats(features)
        _canonicalize_floats(scores)
        return CandidateValues(schema, features, scores, _compute_remainders(batch, schema, features))

    def __len__(self) -> int:
        return len(self.features)

    def hash_rows(self, seeds: Array) -> Array:
        """Return [rows] uint64 hashes of all values of each row, combined with the [rows] `seeds`."""
        hashes = _hash_row_bits(seeds, self.features.view(np.uint32), self.scores.view(np.uint64))
        for name, remainders in self.remainders.items():
            # A remainder of 0 must hash as an absent one does, since another batch may have no entry for `name`.
            rows = np.flatnonzero(remainders)
            hashes[rows] = hash_columns(hashes[rows], remainders[rows], np.full(len(rows), zlib.crc32(name.encode())))
        return hashes

    def get_exact_column(self, name: str, index: int) -> Array:
        """Return the [rows] feature `name`, which is column `index`, in float64 if it has remainders."""
        column = self.features[:, index]
        return column.astype(np.float64) + self.remainders[name] if name in self.remainders else column


class CandidateValuesBuilder:
    """Accumulates `CandidateValues` batch by batch. `source_name` identifies the table in errors."""

    def __init__(self, schema: ValueSchema, source_name: str) -> None:
        self._schema, self._source_name = schema, source_name
        self._features = np.empty((0, len(schema.features)), np.float32)
        self._scores = np.empty((0, len(schema.scores)))
        self._remainders: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self._scores)

    def reserve_rows(self, row_count: int) -> None:
        """Preallocate the matrix. A single allocation gets huge pages, and fills several times as fast."""
        width = self._features.shape[1]
        if row_count > len(self._features) and is_within_limits(row_count, width):
            stored, self._features = self._features[: len(self)], np.empty((row_count, width), np.float32)
            self._features[: len(self)] = stored

    def append_rows(self, values: CandidateValues, rows: Array) -> None:
        """Append the rows of `values` at the increasing indices `rows`."""
        start, end = len(self), len(self) + len(rows)
        check_matrix_size(end, self._features.shape[1], source=self._source_name, remedy="Use fewer rows or features.")
        if not len(rows):
            return
        if end > len(self._features):
            resize_in_place(self._features, end)
        indexer = slice(None) if len(rows) == len(values) else rows
        self._features[start:end] = values.features[indexer]
        extend_in_place(self._scores, values.scores[indexer])
        for name in values.remainders.keys() - self._remainders.keys():
            self._remainders[name] = np.zeros(start, np.float32)
        for name, stored in self._remainders.items():
            remainders = values.remainders[name][indexer] if name in values.remainders else np.zeros(len(rows))
            extend_in_place(stored, remainders)

    def build_values(self) -> CandidateValues:
        resize_in_place(self._features, len(self))
        return CandidateValues(self._schema, self._features, self._scores, self._remainders)


@dataclass(frozen=True, eq=False)
class Projection:
    """A subset of the columns of `values`. `rows` is each candidate's row index in `values`, or -1 for none."""

    values: CandidateValues
    rows: Array
    features: Collection[str]
    scores: Collection[str]

    @staticmethod
    def from_values(values: CandidateValues, rows: Array) -> Projection:
        return Projection(values, rows, values.schema.features, values.schema.scores)


def gather_features(projections: list[Projection], names: tuple[str, ...], *, source_name: str) -> Array:
    """Return the [candidates, names] matrix. A projection with all features is permuted in place to save a copy."""
    row_count = len(projections[0].rows)
    check_matrix_size(row_count, len(names), source=source_name, remedy="Use fewer candidates or features.")
    for projection in projections:
        if tuple(projection.values.schema.features) == names and len(projection.features) == len(names):
            matrix = projection.values.features
            resize_in_place(matrix, max(len(matrix), row_count))
            _take_rows_in_place(matrix, projection.rows.astype(np.int32, copy=False))
            resize_in_place(matrix, row_count)
            return matrix
    matrix = np.empty((row_count, len(names)), np.float32)
    column_indices = {name: index for index, name in enumerate(names)}
    for projection in projections:
        stored = enumerate(projection.values.schema.features)
        pairs = [(index, column_indices[name]) for index, name in stored if name in projection.features]
        rows = projection.rows.astype(np.int32, copy=False)
        _copy_columns(projection.values.features, rows, np.array(pairs, np.int64).reshape(-1, 2), matrix)
    return matrix


def gather_remainders(projections: list[Projection]) -> dict[str, Array]:
    """Return `Candidates.remainders` for the matrix that `gather_features` returns."""
    return {
        name: np.where(projection.rows >= 0, remainders[projection.rows], 0)
        for projection in projections
        for name, remainders in projection.values.remainders.items()
        if name in projection.features
    }


def gather_scores(projections: list[Projection], role: str) -> Array | None:
    """Return the [candidates] scores of `role`, NaN where missing, or `None` if no projection has them."""
    for projection in projections:
        if role in projection.scores:
            column = projection.values.scores[:, list(projection.values.schema.scores).index(role)]
            return np.where(projection.rows >= 0, column[projection.rows], np.nan)
    return None


def _parse_feature_matrix(batch: RowBatch, schema: ValueSchema) -> Array:
    if not schema.features:
        return np.empty((len(batch), 0), np.float32)
    columns, converted = list(schema.features.values()), []
    for name, column in schema.features.items():
        dtype, key = batch.columns.get_dtype(column), batch.columns.keys[column]
        if name in schema.categories:
            strings = parse_categories(batch, [column]).cast(pl.String)
            converted.append(strings.cast(pl.Enum(schema.categories[name]), strict=False).to_physical().alias(key))
        elif not dtype.is_numeric() and (dtype != pl.String or batch.file.decimal_comma):
            converted.append(pl.Series(key, parse_numbers(batch, column, remedy=_INVALID_FEATURE_REMEDY)))
    frame = batch.columns.select_columns(columns)
    frame = parsed = frame.with_columns(converted) if converted else frame
    if set(frame.dtypes) != {pl.Float32()}:
        # Cast all columns at once, in parallel. Only columns with cast failures go through `parse_numbers`.
        parsed = frame.cast({pl.String: pl.Float64}, strict=False).cast(pl.Float32)
    matrix = parsed.to_numpy(order="c", writable=True)
    for index in np.flatnonzero(np.greater(parsed.null_count().row(0), frame.null_count().row(0))).tolist():
        with np.errstate(over="ignore"):
            matrix[:, index] = parse_numbers(batch, columns[index], remedy=_INVALID_FEATURE_REMEDY)
    return matrix


def _compute_remainders(batch: RowBatch, schema: ValueSchema, features: Array) -> dict[str, Array]:
    """Parse again in float64 the columns of `features` that hold values too large for float32 to keep integers."""
    remainders, columns = {}, list(schema.features.items())
    for index in np.flatnonzero(_flag_large_columns(features)):
        (name, column), rounded = columns[index], features[:, index]
        differences = np.where(abs(rounded) >= FLOAT32_MAX_EXACT_INTEGER, parse_numbers(batch, column) - rounded, 0)
        if differences.any():
            remainders[name] = differences.astype(np.float32)
    return remainders


@jit(nogil=True)
def _flag_large_columns(matrix: Array) -> Array:
    is_large = np.zeros(matrix.shape[1], np.bool_)
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            is_large[column] |= abs(matrix[row, column]) >= np.float32(FLOAT32_MAX_EXACT_INTEGER)
    return is_large


@jit(nogil=True)
def _canonicalize_floats(matrix: Array) -> int:
    """Replace -0 by 0, and NaNs and infinities by one NaN, so that equal values hash equally. Count the infinities."""
    flat, infinite_count = matrix.reshape(-1), 0
    for index in range(len(flat)):
        value = flat[index]
        infinite_count += int(np.isinf(value))
        flat[index] = (value if value != 0 else 0) if np.isfinite(value) else np.nan
    return infinite_count


@jit(nogil=True)
def _hash_row_bits(seeds: Array, features: Array, scores: Array) -> Array:
    result = np.empty(len(seeds), np.uint64)
    for row in range(len(seeds)):
        # A sum of independent terms vectorizes, unlike a hash chain.
        total = np.uint64(0)
        for column in range(features.shape[1]):
            total += mix_bits(np.uint64(column << 32) | np.uint64(features[row, column]))
        total = mix_bits(mix_bits(total) ^ np.uint64(seeds[row]))
        for score in scores[row]:
            total = mix_bits(total ^ score)
        result[row] = total
    return result


@jit(nogil=True)
def _take_rows_in_place(matrix: Array, sources: Array) -> None:
    """Assign `matrix[i] = matrix[sources[i]]` for all i at once, with NaN for -1, by following permutation cycles."""
    width = matrix.shape[1]
    destinations = np.full(len(matrix), -1, np.int32)
    for row in range(len(sources) - 1, -1, -1):
        if sources[row] >= 0:
            destinations[sources[row]] = row
    is_pending, row_buffer = destinations >= 0, np.empty(width, matrix.dtype)
    for start in range(len(matrix)):
        row = start
        if is_pending[row]:
            for column in range(width):
                row_buffer[column] = matrix[row, column]
        while is_pending[row]:
            is_pending[row], row = False, destinations[row]
            for column in range(width):
                row_buffer[column], matrix[row, column] = matrix[row, column], row_buffer[column]
    for row, source in enumerate(sources):
        if source < 0 or destinations[source] != row:
            for column in range(width):
                matrix[row, column] = matrix[destinations[source], column] if source >= 0 else np.nan


@jit(nogil=True)
def _copy_columns(values: Array, rows: Array, column_pairs: Array, matrix: Array) -> None:
    for row, source in enumerate(rows):
        for pair in range(len(column_pairs)):
            matrix[row, column_pairs[pair, 1]] = values[source, column_pairs[pair, 0]] if source >= 0 else np.nan
