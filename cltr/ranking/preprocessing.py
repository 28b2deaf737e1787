"""Feature preprocessing: from raw features to a model's input matrix."""

from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.jit import jit
from cltr.ranking.columns import MAX_Z_SCORE, Column, IndicatorColumn, MissingIndicator, NumericColumn, Scaling
from cltr.ranking.scaling import fit_origin, fit_scaling
from cltr.threads import map_slices

_SAMPLE_ROWS = 10_000
_CELLS_PER_TASK = 1 << 23
_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))
_UNSCALED, _LINEAR, _LOGARITHMIC, _MISSING, _EQUALS = range(5)
_COLUMN_TYPES: dict[str, type[Column]] = {
    "number": NumericColumn,
    "missing": MissingIndicator,
    "equals": IndicatorColumn,
}


@dataclass(frozen=True)
class Preprocessor:
    columns: tuple[Column, ...]

    @classmethod
    def fit(cls, candidates: Candidates, rows: Array | None = None, *, standardise: bool = True) -> Preprocessor:
        """Choose the columns and fit their scaling. Constant features are dropped.

        Args:
            candidates: The raw features.
            rows: Indices or a [rows] mask of the training rows; all rows by default.
            standardise: Whether to scale numeric features. Trees use them unscaled.
        """
        rows = _to_stored_rows(_to_row_indices(candidates, rows), candidates.feature_row_indices)
        task_rows = 1 + _CELLS_PER_TASK // (1 + len(candidates.feature_names))
        ranges = np.array(
            map_slices(lambda part: _compute_feature_ranges(candidates.features, rows[part]), len(rows), task_rows)
        )
        minima, maxima, has_missing = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0), ranges[:, 2].max(axis=0)
        sampled = np.sort(np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False))
        sample = candidates.features[rows[sampled]]
        columns: list[Column] = []
        for index, name in enumerate(candidates.feature_names):
            varies = minima[index] < maxima[index]
            sometimes_missing = has_missing[index] and minima[index] <= maxima[index]
            if name in candidates.categories:
                if varies or sometimes_missing:
                    codes = np.unique(candidates.features[rows, index])
                    labels = (candidates.categories[name][int(code)] for code in codes[~np.isnan(codes)])
                    columns += [IndicatorColumn(name, value) for value in sorted(labels)]
                continue
            # Append the extremes, since a sparse feature may be constant within the sample.
            values, origin = np.append(sample[:, index], [minima[index], maxima[index]]), 0.0
            if name in candidates.remainders and minima[index] <= maxima[index]:
                exact = candidates.features[rows, index].astype(np.float64) + candidates.remainders[name][rows]
                exact = np.append(exact[sampled], [np.nanmin(exact), np.nanmax(exact)])
                if origin := fit_origin(exact[np.isfinite(exact)]):
                    values = (exact - origin).astype(np.float32)
            if varies or origin:
                columns.append(
                    NumericColumn(name, fit_scaling(values[np.isfinite(values)]) if standardise else None, origin)
                )
            if sometimes_missing:
                columns.append(MissingIndicator(name))
        return cls(tuple(columns))

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features in use, numeric and categorical."""
        return tuple(dict.fromkeys(column.feature for column in self.columns))

    @cached_property
    def category_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.feature for column in self.columns if isinstance(column, IndicatorColumn)))

    @cached_property
    def origins(self) -> dict[str, float]:
        """The nonzero origins, by feature name."""
        return {
            column.feature: column.origin
            for column in self.columns
            if isinstance(column, NumericColumn) and column.origin
        }

    def transform(self, candidates: Candidates, rows: Array | None = None) -> Array:
        """Return the finite float32 [rows, width] matrix of `rows`: indices, a mask, or None for all rows."""
        return self.bind(candidates)(_to_row_indices(candidates, rows))

    def bind(self, candidates: Candidates) -> BoundPreprocessor:
        """Resolve feature names and category values in `candidates` once, for transforming many chunks of rows."""
        self._validate_features(candidates)
        feature_indices = {name: index for index, name in enumerate(candidates.feature_names)}
        codes = {
            name: {value: code for code, value in enumerate(candidates.categories[name])}
            for name in self.category_names
        }
        kinds = np.full(self.width, _UNSCALED, np.int8)
        constants = np.tile(np.array([0, 1, 0, 1], np.float32), (self.width, 1))
        for index, column in enumerate(self.columns):
            if isinstance(column, IndicatorColumn):
                kinds[index], constants[index, 0] = _EQUALS, codes[column.feature].get(column.value, np.nan)
            elif isinstance(column, MissingIndicator):
                kinds[index] = _MISSING
            elif column.scaling:
                center, scale, logarithmic, mean, spread = astuple(column.scaling)
                kinds[index] = _LOGARITHMIC if logarithmic else _LINEAR
                constants[index] = center, 1 / scale, mean, 1 / spread
        sources = np.array([feature_indices[column.feature] for column in self.columns], np.uint32)
        shifts = tuple(
            (index, column.origin, candidates.remainders.get(column.feature))
            for index, column in enumerate(self.columns)
            if isinstance(column, NumericColumn) and column.origin
        )
        return BoundPreprocessor(
            candidates.features, candidates.feature_row_indices, sources, kinds, constants.T.copy(), shifts
        )

    def to_json(self) -> list[dict[str, object]]:
        """Serialise the columns for model.json. A zero `origin` is omitted."""
        names = {kind: name for name, kind in _COLUMN_TYPES.items()}
        entries = [{"kind": names[type(column)], **asdict(column)} for column in self.columns]
        return [{key: value for key, value in entry.items() if (key, value) != ("origin", 0)} for entry in entries]

    @classmethod
    def from_json(cls, description: list[dict[str, Any]]) -> Preprocessor:
        columns = []
        for entry in description:
            fields = {key: value for key, value in entry.items() if key != "kind"}
            if fields.get("scaling"):
                fields["scaling"] = Scaling(**fields["scaling"])
            columns.append(_COLUMN_TYPES[entry["kind"]](**fields))
        return cls(tuple(columns))

    def _validate_features(self, candidates: Candidates) -> None:
        present = set(candidates.feature_names)
        if absent_names := [name for name in self.feature_names if name not in present]:
            suffix = f" and {len(absent_names) - 5} more" if len(absent_names) > 5 else ""
            raise InputError(
                f"The model needs features that the data lacks: {', '.join(map(repr, absent_names[:5]))}{suffix}. "
                "Add those columns; their values may be empty."
            )
        for name in self.feature_names:
            if (name in self.category_names) != (name in candidates.categories):
                expected, actual = ("text", "numbers") if name in self.category_names else ("numbers", "text")
                raise InputError(
                    f"Feature {name!r} held {expected} in training but holds {actual} here. Convert it to {expected}."
                )


@dataclass(frozen=True, eq=False)
class BoundPreprocessor:
    """A preprocessor bound to one feature matrix. Maps [rows] indices to a float32 [rows, width] matrix."""

    features: Array
    stored_rows: Array | None
    feature_indices: Array  # [width] the index of each column's feature
    kinds: Array  # [width] the transformation of each column
    constants: Array  # [4, width] the centre, 1/scale, the mean and 1/spread
    shifts: tuple[tuple[int, float, Array | None], ...]  # the index, origin and remainders of each shifted column

    def __call__(self, rows: Array) -> Array:
        matrix = np.empty((len(rows), len(self.feature_indices)), np.float32)
        features, rows, sources = self.features, _to_stored_rows(rows, self.stored_rows), self.feature_indices
        if self.shifts:
            features = features[np.ix_(rows, sources)]
            for index, origin, remainders in self.shifts:
                exact = features[:, index].astype(np.float64) + (0 if remainders is None else remainders[rows])
                features[:, index] = exact - origin
            rows, sources = np.arange(len(rows)), np.arange(len(sources), dtype=np.uint32)
        _transform_rows(features, rows, sources, self.kinds, self.constants, matrix)
        return matrix


def _to_stored_rows(rows: Array, stored_rows: Array | None) -> Array:
    return (rows if stored_rows is None else stored_rows[rows]).astype(np.int64, copy=False)


def _to_row_indices(candidates: Candidates, rows: Array | None) -> Array:
    # Indexing checks the bounds, which the compiled loops do not.
    all_rows = np.arange(candidates.row_count)
    return all_rows if rows is None else all_rows[rows]


@jit(nogil=True)
def _compute_feature_ranges(features: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Return each feature's finite minimum and maximum over `rows`, and whether it has a missing value."""
    feature_count = features.shape[1]
    minima, maxima = np.full(feature_count, np.inf, np.float32), np.full(feature_count, -np.inf, np.float32)
    has_missing = np.zeros(feature_count, np.bool_)
    for row in rows:
        for index in range(feature_count):
            value = features[row, index]
            finite = abs(value) < np.inf
            minima[index] = value if finite & (value < minima[index]) else minima[index]
            maxima[index] = value if finite & (value > maxima[index]) else maxima[index]
            has_missing[index] |= np.isnan(value)
    return minima, maxima, has_missing


@jit(nogil=True, error_model="numpy")
def _transform_rows(features: Array, rows: Array, sources: Array, kinds: Array, constants: Array, out: Array) -> None:
    """Write the preprocessed `rows` to `out`. The loops over columns are branchless, so that they vectorise."""
    zero, one, float32_max = np.float32(0), np.float32(1), np.finfo(np.float32).max
    centers, inverse_scales, means, inverse_spreads = constants[0], constants[1], constants[2], constants[3]
    limits = np.empty(len(kinds), np.float32)
    is_identity_mapping, has_logarithms, has_indicators = True, False, False
    for column, kind in enumerate(kinds):
        limits[column] = float32_max if kind == _UNSCALED else MAX_Z_SCORE
        is_identity_mapping &= sources[column] == column
        has_logarithms |= kind == _LOGARITHMIC
        has_indicators |= kind >= _MISSING
    gathered = np.empty((1, len(kinds)), np.float32)
    table = features if is_identity_mapping else gathered

    def scale_value(row: np.uint64, column: int, is_logarithmic: bool) -> np.float32:
        value = (table[row, column] - centers[column]) * inverse_scales[column]
        value = np.copysign(_approximate_log(one + abs(value)), value) if is_logarithmic else value
        value, limit = (value - means[column]) * inverse_spreads[column], limits[column]
        return zero if np.isnan(value) else min(max(value, -limit), limit)

    for output_row in range(len(rows)):
        row = np.uint64(rows[output_row])
        if not is_identity_mapping:
            for column in range(len(kinds)):
                gathered[0, column] = features[row, sources[column]]
            row = np.uint64(0)
        # A single pass from input to output overlaps the arithmetic with the memory latency.
        # Moving `has_logarithms` inside the loop makes the pass three times slower.
        if has_logarithms:
            for column in range(len(kinds)):
                out[output_row, column] = scale_value(row, column, kinds[column] == _LOGARITHMIC)
        else:
            for column in range(len(kinds)):
                out[output_row, column] = scale_value(row, column, False)
        if has_indicators:
            for column in range(len(kinds)):
                kind, raw_value, value = kinds[column], table[row, column], out[output_row, column]
                is_set = ((kind == _EQUALS) & (raw_value == centers[column])) | (
                    (kind == _MISSING) & np.isnan(raw_value)
                )
                out[output_row, column] = one if is_set else zero if kind >= _MISSING else value


@jit(inline="always")
def _approximate_log(value: np.float32) -> np.float32:
    """Compute ln(value) for value ≥ 1 from its exponent and a series in its mantissa. Unlike `log`, it vectorises."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7)))
    return np.float32(np.int32(exponent)) * np.float32(np.log(2)) + ratio * series if value < np.inf else value
