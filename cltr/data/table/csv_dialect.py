"""Detection of a CSV file's separator, header row and decimal mark."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cltr.data import lines
from cltr.errors import InputError

_SAMPLE_BYTES = 1 << 16
_SEPARATORS = ",;\t|"
_POINT_DECIMAL = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    line_end: str
    header: list[str]
    header_line: int  # 1-based number of the header's last line
    preamble_lines: int  # non-blank lines above the header
    decimal_comma: bool

    @property
    def field_count(self) -> int:
        """The number of header fields, excluding trailing unnamed ones."""
        return max(index for index, name in enumerate(self.header, 1) if name.strip())


def sniff_dialect(path: Path) -> CsvDialect:
    """Infer the dialect from the first 64 KiB of `path`."""
    block, _ = next(lines.iterate_blocks(path, _SAMPLE_BYTES), (b"", True))
    csv.field_size_limit(max(csv.field_size_limit(), len(block)))
    try:
        text = block.decode()
        separators = [separator for separator in _SEPARATORS if separator in f",{text}"]
        rows_by_separator = {separator: _parse_rows(text, separator) for separator in separators}
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not CSV in UTF-8 ({error}). Save it as CSV UTF-8, or as Parquet.") from error
    if not rows_by_separator[","]:
        raise InputError(f"{path} is empty. It needs a header, then one row for each item of each list.")
    separator = max(rows_by_separator, key=lambda separator: _score_separator(rows_by_separator[separator]))
    rows = rows_by_separator[separator]
    width = _find_modal_width(rows)[0]
    preamble_lines = next((index for index, (_, row) in enumerate(rows) if 2 * _count_nonblank_fields(row) > width), 0)
    header_line, header = rows[preamble_lines]
    fields = [field.strip() for _, row in rows[preamble_lines + 1 :] for field in row]
    line_end = "\r" if "\r" in text.rstrip() and "\n" not in text.rstrip() else "\n"
    return CsvDialect(separator, line_end, header, header_line, preamble_lines, _has_decimal_commas(fields, separator))


def _parse_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    return [(reader.line_num, row) for row in reader if _count_nonblank_fields(row)]


def _count_nonblank_fields(row: list[str]) -> int:
    return sum(bool(field.strip()) for field in row)


def _find_modal_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Return the most frequent field count and the number of rows that have it."""
    return max(Counter(len(row) for _, row in rows).items(), key=lambda pair: pair[::-1], default=(0, 0))


def _score_separator(rows: list[tuple[int, list[str]]]) -> tuple[bool, int, int]:
    width, count = _find_modal_width(rows)
    return width > 1, count, width


def _has_decimal_commas(fields: list[str], separator: str) -> bool:
    """Take a majority vote of the unambiguous numbers. On a tie, a semicolon separator implies decimal commas."""
    if separator != ";" and "," not in "".join(fields):
        return False
    unambiguous = [field for field in fields if not _THOUSANDS.fullmatch(field)]
    for sample in (unambiguous, fields) if separator == ";" else (unambiguous,):
        margin = sum(bool(_COMMA_DECIMAL.fullmatch(field)) - bool(_POINT_DECIMAL.fullmatch(field)) for field in sample)
        if margin:
            return margin > 0
    return separator == ";"
