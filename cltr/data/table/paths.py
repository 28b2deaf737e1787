"""Resolve a file, a glob or a directory to its shards, and name the files that are not read."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from cltr.data.lines import parse_suffixes
from cltr.data.table.files import TABLE_SUFFIXES
from cltr.errors import InputError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_NAMED_FILES = 20


@dataclass(frozen=True)
class ShardListing:
    files: dict[Path, dict[str, str | None]]  # file -> the column values of its `key=value` directories
    notes: list[str]  # name the skipped files


def find_shards(path: Path, suffixes: Collection[str] = TABLE_SUFFIXES, entries: Sequence[Path] = ()) -> ShardListing:
    """List the files to read, each once, in order of name.

    Args:
        path: A file, a glob or a directory. Symlinks are followed.
        suffixes: The formats to read from a directory. A file that `path` or `entries` matches may have any suffix.
        entries: If given, the only entries of the directory `path` to read.
    """
    root, matches = path, list(entries) or [path]
    if not path.exists():
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207 (it may be absolute)
    if not matches:
        raise InputError(f"{path} is not a file or directory, and matches none. Check the path.")
    if path.is_file():
        return ShardListing({path: {}}, [])

    skip_reasons: dict[Path, str | None] = {}
    for directory in filter(Path.is_dir, matches):
        for file in _walk_files(directory):
            is_supported = parse_suffixes(file)[0] in suffixes
            if not _is_hidden(file.relative_to(directory)):
                skip_reasons[file] = None if is_supported else f"the suffix is none of {', '.join(suffixes)}"
            elif is_supported:
                skip_reasons[file] = "a name in the path starts with . or _"
    skip_reasons |= {match: None for match in matches if not match.is_dir()}
    shards: dict[Path, Path] = {}
    for file in sorted(skip_reasons, key=lambda file: (file.is_symlink(), file)):
        if skip_reasons[file]:
            continue
        if not file.is_file():
            raise InputError(f"{file} is a broken symlink or not a regular file. Restore its target, or remove it.")
        if len(skip_reasons) > 1 and not file.stat().st_size:
            skip_reasons[file] = "empty"
        elif shards.setdefault(file.resolve(), file) != file:
            skip_reasons[file] = "another path leads to the same file"
    if not shards:
        raise InputError(f"{path} holds no file with data that ends in {', '.join(suffixes)}. Name the file itself.")
    notes = [
        describe_skipped_files(root, [file for file in skip_reasons if skip_reasons[file] == reason], reason)
        for reason in sorted(set(filter(None, skip_reasons.values())))
    ]
    files = {file: _parse_partitions(file.relative_to(root).parent) for file in sorted(shards.values())}
    return ShardListing(files, notes)


def find_named_entries(directory: Path, name: str) -> list[Path]:
    """List the tables and subdirectories `name` and `name.*`, and with those the numbered ones, as `name-2.csv`."""
    entries = [entry for entry in list_entries(directory) if entry.is_dir() or _is_table(entry)]
    if not any(entry.name.partition(".")[0] == name for entry in entries):
        return []
    return [entry for entry in entries if re.match(rf"{name}($|\.|[-_ ]?\(?\d)", entry.name)]


def list_entries(directory: Path) -> list[Path]:
    """List the entries of `directory` except hidden metadata, or none if it is not a directory."""
    entries = sorted(directory.iterdir()) if directory.is_dir() else []
    return [entry for entry in entries if not _is_hidden(Path(entry.name)) or _is_table(entry)]


def describe_skipped_files(root: Path, skipped: Iterable[Path], reason: str) -> str:
    """Format a note that names the `skipped` paths, relative to `root`."""
    names = sorted(str(path.relative_to(root)) for path in skipped)
    remainder = f" and {len(names) - _MAX_NAMED_FILES:,} more" * (len(names) > _MAX_NAMED_FILES)
    return f"{root}: not read ({reason}): {', '.join(names[:_MAX_NAMED_FILES])}{remainder}."


def _walk_files(root: Path) -> Iterator[Path]:
    def raise_unreadable(error: OSError) -> None:
        raise InputError(f"{error.filename} can't be listed: {error.strerror}. Check its permissions.") from error

    for directory, subdirectories, names in root.walk(on_error=raise_unreadable, follow_symlinks=True):
        if directory.is_symlink() and directory.resolve() in map(Path.resolve, directory.parents) and directory != root:
            subdirectories.clear()  # a symlink cycle
        else:
            yield from map(directory.joinpath, names)


def _is_table(path: Path) -> bool:
    return parse_suffixes(path)[0] in TABLE_SUFFIXES


def _is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def _parse_partitions(directory: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in directory.parts if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
