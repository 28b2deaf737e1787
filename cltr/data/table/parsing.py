"""Parsing of columns into ids, categories and numbers, from typed or from string input."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cltr.data import ids
from cltr.data.ragged import Array
from cltr.data.table.batch import RowBatch

_NULL_CATEGORY_TOKENS = ["", "NULL", "null", "NaN", "nan", "\\N"]
_NULL_NUMBER_TOKENS = ["", "null", "nan", "\\n", "na", "n/a", "#n/a", "<na>", "none", "nat", "-"]
_BOOLEAN_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_BOOLEAN_LETTERS = {"t": "1", "f": "0", "y": "1", "n": "0"}


def parse_ids(batch: RowBatch, columns: Sequence[str]) -> pl.Series:
    """Return [rows] ids as integers or stripped strings, null where empty. Several `columns` form a composite id."""
    parts = [_cast_to_id(batch.columns[column]) for column in columns]
    if batch.is_sharded:
        parts = list(map(_strip_zero_fraction, parts))
    return parts[0] if len(parts) == 1 else _join_key_parts(parts)


def parse_categories(batch: RowBatch, columns: Sequence[str]) -> pl.Series:
    """Return [rows] category values. Unlike in `parse_ids`, tokens such as NULL are missing values."""
    parts = []
    for column in columns:
        values = _strip_zero_fraction(_cast_to_id(batch.columns[column]))
        if values.dtype == pl.String:
            values = values.set(values.is_in(_NULL_CATEGORY_TOKENS), None)
        parts.append(values)
    return parts[0] if len(parts) == 1 else _join_key_parts(parts)


def parse_numbers(
    batch: RowBatch, column: str, *, remedy: str = "Correct the value.", allow_letters: bool = False
) -> Array:
    """Return [rows] float64 values of `column`, NaN where missing. Raise `InputError` for non-numeric text.

    Args:
        remedy: The last sentence of the error message.
        allow_letters: Whether t, f, y and n are booleans too.
    """
    values, is_text = try_parse_numbers(batch, column, allow_letters=allow_letters)
    example = "-1234,5 (see data.decimal_comma)" if batch.file.decimal_comma else "-1234.5"
    batch.raise_for_invalid_rows(is_text, column, f", which is not a plain number such as {example}. {remedy}")
    return values


def try_parse_numbers(batch: RowBatch, column: str, *, allow_letters: bool = False) -> tuple[Array, Array]:
    """Like `parse_numbers`, but return a [rows] mask of the non-numeric cells with the values instead of raising."""
    series = batch.columns[column]
    if series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy(), np.zeros(len(series), bool)
    if isinstance(series.dtype, pl.Duration):
        return series.dt.total_microseconds().to_numpy() / 1e6, np.zeros(len(series), bool)
    text = _cast_to_id(series)
    if batch.file.decimal_comma:
        # A point may be a thousands separator here, so it is made to fail parsing.
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    parsed = text.cast(pl.Float64, strict=False)
    values, is_text = parsed.to_numpy(writable=True), np.zeros(len(series), bool)
    if parsed.null_count() > text.null_count():
        is_unparsed = (parsed.is_null() & text.is_not_null()).to_numpy()
        cleaned = text.filter(is_unparsed).str.to_lowercase().str.replace("−", "-", literal=True)
        booleans = _BOOLEAN_WORDS | _BOOLEAN_LETTERS if allow_letters else _BOOLEAN_WORDS
        reparsed = cleaned.replace(booleans).cast(pl.Float64, strict=False)
        values[is_unparsed] = reparsed.to_numpy()
        is_text[is_unparsed] = (reparsed.is_null() & ~cleaned.is_in(_NULL_NUMBER_TOKENS)).to_numpy()
    return values, is_text


def drop_blank_rows(batch: RowBatch, columns: Sequence[str]) -> RowBatch:
    """Drop the rows in which all `columns` are null or whitespace."""
    if any(batch.columns.get_dtype(name) != pl.String and not batch.columns[name].has_nulls() for name in columns):
        return batch
    is_blank = np.ones(len(batch), bool)
    for series in sorted((batch.columns[column] for column in columns), key=pl.Series.null_count):
        if series.dtype == pl.String:
            is_blank &= (series.str.strip_chars() == "").fill_null(True).to_numpy()
        else:
            is_blank &= series.is_null().to_numpy()
        if not is_blank.any():
            return batch
    return batch.select_rows(np.flatnonzero(~is_blank))


def _cast_to_id(series: pl.Series) -> pl.Series:
    if series.dtype.is_integer():
        return series
    if series.dtype.is_float():
        # Pandas casts an integer column to float if it has a missing value.
        return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = series.bin.encode("hex") if series.dtype == pl.Binary else series.cast(pl.String).str.strip_chars()
    return text.set(is_empty, None) if (is_empty := text == "").any() else text


def _strip_zero_fraction(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String and values.str.ends_with(".0").any():
        return pl.select(ids.strip_float_suffix(pl.lit(values))).to_series()
    return values


def _join_key_parts(parts: list[pl.Series]) -> pl.Series:
    frame = pl.DataFrame({str(index): part.cast(pl.String) for index, part in enumerate(parts)})
    composite_key = pl.concat_str(pl.all().fill_null(""), separator=ids.SEPARATOR)
    return frame.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(composite_key)).to_series()
