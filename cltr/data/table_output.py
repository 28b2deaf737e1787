"""Writing a table as CSV, TSV or Parquet, optionally compressed. The path's suffixes select the format."""

import io
from collections.abc import Sequence
from compression import lzma, zstd
from pathlib import Path

import polars as pl

from cltr.data.lines import OPENERS
from cltr.files import write_atomically

# Leading apostrophes are part of the pattern, so that `=1` and `'=1` stay distinct after escaping.
_FORMULA = r"^'*([\t\r\n]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def write_table(table: pl.DataFrame, path: Path) -> int:
    """Write `table` to `path` atomically, and return the number of cells that were escaped.

    In CSV and TSV, text that a spreadsheet would evaluate gets a leading apostrophe, in the header too. Signed numbers
    such as `-5` are unchanged. Parquet is exact.
    """
    separator, escaped_count = _get_separator(path), 0
    # polars reports a full disk as one of its own exceptions, so it only encodes.
    encoded = io.BytesIO()
    if separator is None:
        table.write_parquet(encoded)
    else:
        table, escaped_count = _escape_formulas(table)
        table.write_csv(encoded, separator=separator)
    with write_atomically(path) as temporary, _open_stream(temporary, "wb") as stream:
        stream.write(encoded.getvalue())
    return escaped_count


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Return whether `path` is a table with exactly these `columns`, in the format that `write_table` would use."""
    separator = _get_separator(path)
    try:
        with _open_stream(path, "rb") as stream:
            if separator is None:
                return list(pl.read_parquet_schema(stream.read())) == list(columns)
            header = separator.join(columns).encode() + b"\n"
            return stream.read(len(header)) == header
    except pl.exceptions.PolarsError, lzma.LZMAError, zstd.ZstdError:
        return False


def _get_separator(path: Path) -> str | None:
    """Return the field separator, or None for Parquet."""
    uncompressed = path.with_suffix("") if path.suffix[1:].lower() in OPENERS else path
    return {".parquet": None, ".tsv": "\t"}.get(uncompressed.suffix.lower(), ",")


def _open_stream(path: Path, mode: str) -> io.BufferedIOBase:
    return OPENERS.get(path.suffix[1:].lower(), open)(path, mode)


def _escape_formulas(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    header, escaped_count = _escape_series(pl.Series(table.columns, dtype=pl.String))
    columns = []
    for name, column in zip(header, table, strict=True):
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column, count = _escape_series(column.cast(pl.String))
            escaped_count += count
        columns.append(column.alias(name))
    return pl.DataFrame(columns), escaped_count


def _escape_series(values: pl.Series) -> tuple[pl.Series, int]:
    is_formula = values.str.contains(_FORMULA)
    if not is_formula.any():
        return values, 0
    is_formula = (is_formula & ~values.str.contains(_NUMBER)).fill_null(False)
    return ("'" + values).zip_with(is_formula, values), int(is_formula.sum())
