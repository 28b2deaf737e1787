"""Block-wise reading of JSON Lines."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from cltr.data import lines
from cltr.errors import InputError

_BLOCK_BYTES = 8 << 20
# Python writes these float literals, which are invalid JSON. Quoted, they parse as numbers.
_BARE_CONSTANT = re.compile(rb'":(?<!\\":) ?(NaN|-?Infinity)(?= ?[,}])')


def iterate_frames(path: Path, schema: Mapping[str, Any] | None = None) -> Iterator[pl.DataFrame]:
    """Yield the records of `path` in blocks. Without a `schema`, each block's is inferred separately."""
    first_line = 1
    for block in (bytes(block) for block, _ in lines.iterate_blocks(path, _BLOCK_BYTES)):
        if b"NaN" in block or b"Infinity" in block:
            block = _BARE_CONSTANT.sub(rb'":"\1"', block)
        if not block.isspace():
            try:
                yield pl.read_ndjson(block, schema=schema, infer_schema_length=None)
            except pl.exceptions.PolarsError as error:
                raise _create_parse_error(path, block, first_line, error) from error
        first_line += block.count(b"\n")


def _create_parse_error(path: Path, block: bytes, first_line: int, error: Exception) -> InputError:
    """Find the first line that is not a JSON object, since polars reports no line number."""
    for line_number, line in enumerate(block.split(b"\n"), first_line):
        try:
            if line.strip() and not isinstance(json.loads(line.decode()), dict):
                raise ValueError("it holds another kind of value")
        except (ValueError, RecursionError) as cause:
            reason = getattr(cause, "msg", cause)
            return InputError(
                f"{path}, line {line_number}: not a JSON object ({reason}). Write one on each line, in UTF-8."
            )
    reason = str(error).splitlines()[0]
    return InputError(f"{path}, from line {first_line}: {reason}. Give each key the same type on every line.")
