"""Parsing of datetimes, epoch numbers and strings into seconds since 1970."""

import numpy as np
import polars as pl

from cltr.data.ragged import Array
from cltr.data.table.batch import RowBatch
from cltr.data.table.parsing import parse_categories, try_parse_numbers
from cltr.errors import InputError

_TIME_OF_DAY_FORMATS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p", "")
_UNAMBIGUOUS_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_AMBIGUOUS_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y")
_AMBIGUOUS_DATE_PREFIX = r"^\d{1,2}/"
# Dates without separators, by their number of digits.
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Spreadsheets count days from 30 December 1899. These are the first of 1970, 2000 and 2060.
_EPOCH_SERIAL_DAY, _MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 25_569, 36_526, 58_441


class TimestampParser:
    """Parses one column. The numeric format and the day/month order are inferred once, for all batches."""

    def __init__(self, column: str, time_format: str | None) -> None:
        self._column, self._format = column, time_format
        self._ambiguous_date: str | None = None

    def parse_seconds(self, batch: RowBatch) -> Array:
        """Return [rows] float64 seconds since 1970, NaN where missing."""
        series = batch.columns[self._column]
        if series.dtype in (pl.Date, pl.Datetime):
            return _convert_datetime_to_seconds(series)
        text = parse_categories(batch, [self._column]).cast(pl.String)
        self._format = self._format or self._infer_numeric_format(batch, text)
        if self._format not in (None, "epoch", "days"):
            try:
                seconds = _parse_with_formats(text, [self._format])
            except pl.exceptions.PolarsError as error:
                reason = str(error).splitlines()[0]
                raise InputError(f"data.time_format={self._format!r} is not a strptime pattern: {reason}") from error
            is_unparsed = np.isnan(seconds) & text.is_not_null().to_numpy()
        else:
            numbers, is_unparsed = try_parse_numbers(batch, self._column)
            seconds = (_convert_days_to_seconds if self._format == "days" else convert_epoch_to_seconds)(numbers)
            if is_unparsed.any():
                ambiguous_dates = self._infer_day_month_order(batch, text)
                seconds[is_unparsed] = parse_timestamps(text.filter(is_unparsed), ambiguous_dates)
                is_unparsed &= np.isnan(seconds)
        batch.raise_for_invalid_rows(
            is_unparsed,
            self._column,
            ", which is not in a known time format. Give its pattern, as in data.time_format='%d/%m/%Y %H:%M', "
            "or list the column in data.ignore.",
        )
        return seconds

    def _infer_numeric_format(self, batch: RowBatch, text: pl.Series) -> str | None:
        """Return "epoch" or a compact date format, or `None` if the column is empty in this batch."""
        numbers, is_text = try_parse_numbers(batch, self._column)
        is_number = np.isfinite(numbers)
        if not is_number.any():
            return "epoch" if is_text.any() else None
        minimum, maximum = numbers[is_number].min(), numbers[is_number].max()
        if minimum >= _MIN_SERIAL_DAY and maximum < _MAX_SERIAL_DAY:
            batch.raise_for_invalid_rows(
                is_number,
                self._column,
                ", which could be a spreadsheet's serial day, or seconds. Say which, with "
                "data.time_format=days or data.time_format=epoch.",
            )
        for digits, pattern in _COMPACT_FORMATS.items():
            if minimum >= 2000 * 10 ** (digits - 4) and maximum < 2060 * 10 ** (digits - 4):
                return "epoch" if np.isnan(_parse_with_formats(text.drop_nulls(), [pattern])).any() else pattern
        return "epoch"

    def _infer_day_month_order(self, batch: RowBatch, text: pl.Series) -> list[str]:
        is_ambiguous = text.str.contains(_AMBIGUOUS_DATE_PREFIX)
        if self._ambiguous_date is None and is_ambiguous.any():
            sample = text.filter(is_ambiguous).unique()
            failure_counts = {
                date: np.isnan(_parse_with_formats(sample, _add_time_formats([date]))).sum()
                for date in _AMBIGUOUS_DATE_FORMATS
            }
            if len(set(failure_counts.values())) == 1:
                batch.raise_for_invalid_rows(
                    is_ambiguous,
                    self._column,
                    ", in which the day or the month could come first. Say which, as in "
                    "data.time_format='%d/%m/%Y %H:%M'.",
                )
            self._ambiguous_date = min(failure_counts, key=failure_counts.__getitem__)
        return [self._ambiguous_date] if self._ambiguous_date else []


def convert_epoch_to_seconds(numbers: Array) -> Array:
    """Convert seconds, milliseconds, microseconds or nanoseconds since 1970. The unit is inferred by magnitude."""
    exponents = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers))
    return np.where(np.isfinite(numbers), numbers / 1000.0**exponents, np.nan)


def _convert_days_to_seconds(numbers: Array) -> Array:
    """Convert spreadsheet serial days. Round to seconds, since a spreadsheet saves about five decimals."""
    return np.where(np.isfinite(numbers), np.round((numbers - _EPOCH_SERIAL_DAY) * 86_400), np.nan)


def parse_timestamps(text: pl.Series, ambiguous_dates: list[str] | None = None) -> Array:
    """Return [rows] seconds since 1970, NaN where parsing fails. The default time zone is UTC.

    Args:
        text: [rows] strings.
        ambiguous_dates: The date formats for strings such as 01/02/2024. By default these fail to parse.
    """
    runs = text.rle().struct.unnest()  # a session's rows mostly share their time
    normalized = runs["value"].str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(Z|UTC)$", "")
    is_ambiguous = normalized.str.contains(_AMBIGUOUS_DATE_PREFIX).fill_null(False).to_numpy()
    seconds = np.empty(len(normalized))
    for mask, dates in ((~is_ambiguous, list(_UNAMBIGUOUS_DATE_FORMATS)), (is_ambiguous, ambiguous_dates or [])):
        seconds[mask] = _parse_with_formats(normalized.filter(mask), _add_time_formats(dates))
    return np.repeat(seconds, runs["len"].to_numpy())


def _add_time_formats(dates: list[str]) -> list[str]:
    return [date + time_of_day for date in dates for time_of_day in _TIME_OF_DAY_FORMATS]


def _parse_with_formats(text: pl.Series, formats: list[str]) -> Array:
    seconds = np.full(len(text), np.nan)
    for pattern in formats:
        if not (is_unparsed := np.isnan(seconds)).any():
            break
        times = text.filter(is_unparsed).str.to_datetime(pattern, time_unit="us", strict=False)
        seconds[is_unparsed] = _convert_datetime_to_seconds(times)
    return seconds


def _convert_datetime_to_seconds(times: pl.Series) -> Array:
    return times.dt.epoch("us").to_numpy() / 1e6
