"""Reading plain or compressed text files in blocks of complete lines."""

import codecs
import re
import zlib
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from pathlib import Path

from cltr.data.limits import MAX_LINE_BYTES
from cltr.errors import InputError

OPENERS: dict[str, Callable[..., BufferedIOBase]] = {
    "gz": partial(gzip.open, compresslevel=6),
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": zstd.open,
}
_ROTATION = r"(?:[._-]\d[\dtz:._-]*)?"  # what log rotation appends: .1, -20260131 or .2026-01-31
_SUFFIXES = re.compile(rf"(\.[a-z]+)?{_ROTATION}(?:\.({'|'.join(OPENERS)}){_ROTATION})?$")


def parse_suffixes(path: Path) -> tuple[str, str]:
    """Return the format and compression of `path`, each "" if absent: `clicks.csv.2.gz` gives (".csv", "gz")."""
    format_suffix, compression = _SUFFIXES.findall(path.name.lower())[0]
    return (format_suffix, compression) if compression or format_suffix[1:] not in OPENERS else ("", format_suffix[1:])


@contextmanager
def open_decompressed(path: Path) -> Iterator[BufferedIOBase]:
    """Open `path` for reading bytes. A failure to open or to read it raises `InputError`."""
    try:
        with OPENERS.get(parse_suffixes(path)[1], open)(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"{path} can't be read: {error}. Check the file, or copy it again.") from error


def iterate_blocks(path: Path, size: int) -> Iterator[tuple[bytearray, bool]]:
    """Yield newline-terminated blocks of about `size` bytes, each with whether the file had that final newline."""
    with open_decompressed(path) as stream:
        size = min(size, (1 << 16) + 16 * path.stat().st_size)  # zeroing a large buffer would dominate for a small file
        while True:
            # The extra capacity holds the rest of the last line, which avoids a reallocation.
            block = bytearray(size + size // 16)
            if not (byte_count := stream.readinto(memoryview(block)[:size])):
                return
            block[byte_count:] = stream.readline(MAX_LINE_BYTES)
            if len(block) - byte_count == MAX_LINE_BYTES:
                raise InputError(f"{path} has a line longer than {MAX_LINE_BYTES >> 20} MB. Write one row per line.")
            if block.startswith(codecs.BOM_UTF8):
                del block[: len(codecs.BOM_UTF8)]
            yield (block, True) if block.endswith(b"\n") else (block + b"\n", False)
