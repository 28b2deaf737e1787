"""Opening of one file or data frame, in any supported format."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from cltr.data import json_lines, lines
from cltr.data.limits import MAX_FEATURES
from cltr.data.table.csv_dialect import sniff_dialect
from cltr.data.table.short_rows import raise_for_short_rows
from cltr.errors import InputError

UNNAMED_PREFIX = "unnamed column "


@dataclass(frozen=True)
class TableFile:
    """A lazily scanned shard of a table."""

    name: str
    schema: dict[str, pl.DataType]
    scan: Callable[[], Iterator[pl.LazyFrame]]  # the rows, with columns in the order of `schema`
    partitions: dict[str, str | None] = field(default_factory=dict)  # from its `key=value` directories
    first_row: int = 1  # 1-based number of the first data row, for messages
    has_overflow_column: bool = False  # an extra column after `schema`, which detects rows with too many fields
    is_sparse: bool = False  # whether a record may omit a key, as in JSON Lines
    decimal_comma: bool = False
    preamble_lines: int = 0
    byte_count: float = math.inf  # the size on disk
    last_named_index: int = 0  # in CSV, the column that is null in every row with too few fields
    check_row_lengths: Callable[[], None] = lambda: None


def open_file(path: Path, decimal_comma: bool | None) -> TableFile:
    """Open `path` in the format of its suffix, by default CSV. `decimal_comma=None` infers the decimal mark."""
    suffix = lines.parse_suffixes(path)[0]
    if suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV UTF-8, or as Parquet.")
    with wrap_read_errors(str(path)):
        if suffix in _JSON_SUFFIXES:
            file = _open_json_lines(path)
        elif suffix in _BINARY_SCANNERS:
            scan = partial(_scan_file, path, partial(_BINARY_SCANNERS[suffix], glob=False, hive_partitioning=False))
            file = replace(_wrap_frame(str(path), next(scan())), scan=scan)
        else:
            file = _open_csv(path, decimal_comma)
        return replace(file, byte_count=path.stat().st_size)


def open_frame(frame: Any, name: str) -> TableFile:
    """Wrap a polars or pandas frame. `name` identifies it in messages."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _wrap_frame(name, frame.lazy())
    if not hasattr(frame, "iloc"):
        raise InputError(f"{name} is a {type(frame).__name__}. Pass a polars or pandas DataFrame, or a path.")
    try:
        index_levels = [level for level in frame.index.names if level and level not in frame.columns]
        return _wrap_frame(name, pl.from_pandas(frame.reset_index(index_levels).rename(columns=str)).lazy())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} can't be read: {error}. Give each column one name and one type.") from error


@contextmanager
def wrap_read_errors(name: str) -> Iterator[None]:
    """Convert polars and OS errors to an `InputError` that names the file."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).splitlines()[0][:200]
        raise InputError(
            f"{name} can't be read: {reason}. Check that it is complete, and that text is UTF-8 with its quotes paired."
        ) from error


def _wrap_frame(name: str, frame: pl.LazyFrame) -> TableFile:
    schema = frame.collect_schema()
    columns = _normalize_header(name, schema.names())
    return TableFile(name, dict(zip(columns, schema.dtypes(), strict=True)), lambda: iter([frame]))


def _scan_file(path: Path, scan: Callable[[Path | bytes], pl.LazyFrame]) -> Iterator[pl.LazyFrame]:
    """Polars decompresses only gzip and Zstandard text files. Other files are decompressed in memory."""
    suffix, compression = lines.parse_suffixes(path)
    if not compression or (compression in ("gz", "zst") and suffix not in _BINARY_SCANNERS):
        yield scan(path)
    else:
        with lines.open_decompressed(path) as stream:
            yield scan(stream.read())


def _open_csv(path: Path, decimal_comma: bool | None) -> TableFile:
    dialect = sniff_dialect(path)
    names = _normalize_header(str(path), dialect.header)
    scan = partial(
        pl.scan_csv,
        has_header=False,
        separator=dialect.separator,
        eol_char=dialect.line_end,
        skip_lines=dialect.header_line,
        schema={str(index): pl.String for index in range(len(names) + 1)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )
    return TableFile(
        str(path),
        dict.fromkeys(names, pl.String()),
        partial(_scan_file, path, scan),
        first_row=dialect.header_line + 1,
        has_overflow_column=True,
        decimal_comma=dialect.decimal_comma if decimal_comma is None else decimal_comma,
        preamble_lines=dialect.preamble_lines,
        last_named_index=dialect.field_count - 1,
        check_row_lengths=cache(partial(raise_for_short_rows, path, dialect)),
    )


def _open_json_lines(path: Path) -> TableFile:
    dtypes: dict[str, pl.DataType] = {}
    for frame in json_lines.iterate_frames(path):
        for key, dtype in frame.schema.items():
            if dtype.is_nested() or key not in dtypes:
                dtypes[key] = dtype if dtype.is_nested() else pl.String()
    # Strings preserve every digit of a long integer, and let a key hold both 7 and "007".
    string_schema = dict.fromkeys(dtypes, pl.String)
    schema = dict(zip(_normalize_header(str(path), list(dtypes)), dtypes.values(), strict=True))
    read_frames = partial(json_lines.iterate_frames, path, string_schema)
    return TableFile(str(path), schema, lambda: (frame.lazy() for frame in read_frames()), is_sparse=True)


def _normalize_header(file: str, header: list[str]) -> list[str]:
    if len(header) > MAX_FEATURES:
        raise InputError(f"{file} has {len(header):,} columns, past the limit of {MAX_FEATURES:,}. Keep fewer.")
    names = [name.strip() or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(header, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{file} has {count} columns named {name!r}. The header must give each its own name.")
    return names


_BINARY_SCANNERS: dict[str, Callable[..., pl.LazyFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), pl.scan_parquet),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), pl.scan_ipc),
}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", *_BINARY_SCANNERS, *_JSON_SUFFIXES)
