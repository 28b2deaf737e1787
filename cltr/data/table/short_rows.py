"""Detection of CSV rows with too few fields. Polars pads them with nulls, which would misalign their values."""

from pathlib import Path

import numpy as np

from cltr.data import lines
from cltr.data.ragged import Array
from cltr.data.table.csv_dialect import CsvDialect
from cltr.errors import InputError
from cltr.jit import jit

BLOCK_BYTES = 2 << 20
_QUOTE, _SPACE = b'" '


def raise_for_short_rows(path: Path, dialect: CsvDialect) -> None:
    """Scan the whole file, and raise for the first row that is not blank and ends before the last named column."""
    state = np.array([0, 1, False, False, True], np.int64)
    delimiters = ord(dialect.separator), ord(dialect.line_end)
    for block, _ in lines.iterate_blocks(path, BLOCK_BYTES):
        text = np.frombuffer(block.replace(b"\n", dialect.line_end.encode()), np.uint8)
        if _find_short_row(text, *delimiters, dialect.header_line, dialect.field_count, state):
            raise InputError(
                f"{path}, row {state[0] + 1}: there are {state[1]} fields, but the header has {dialect.field_count}. "
                "Write a separator for each empty value, or copy the file again if it is cut off."
            )


@jit(nogil=True)
def _find_short_row(text: Array, separator: int, line_end: int, header_line: int, expected: int, state: Array) -> bool:
    """Stop at a row with fewer than `expected` fields. `state` persists the parser's variables between blocks."""
    row_index, field_count, has_value, is_quoted, may_open_quote = state
    is_short = False
    for byte in text:
        if row_index < header_line:
            row_index += byte == line_end
        elif is_quoted:
            is_quoted = byte != _QUOTE  # a doubled quote closes the field and opens it again
        elif byte == separator:
            field_count, may_open_quote = field_count + 1, True
        elif byte == line_end:
            if has_value and field_count < expected:
                is_short = True
                break
            row_index, field_count, has_value, may_open_quote = row_index + 1, 1, False, True
        elif byte == _QUOTE and may_open_quote:
            is_quoted = has_value = True
        else:
            has_value, may_open_quote = has_value | (byte > _SPACE), False
    state[0], state[1], state[2], state[3], state[4] = row_index, field_count, has_value, is_quoted, may_open_quote
    return is_short
