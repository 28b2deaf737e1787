"""A cache of parsed SVMlight files in the user's cache directory, which later runs memory-map."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from cltr.data.svmlight import SvmlightRows
from cltr.files import write_atomically

MIN_BYTES = 64 << 20  # smaller inputs parse too fast for a cache to pay off
_FORMAT_VERSION = 1
_STALE_WRITE_SECONDS = 3600


def load_or_parse(paths: list[Path], options: object, parse: Callable[[], SvmlightRows]) -> SvmlightRows:
    """Return the result of `parse`, from the cache if the files are unchanged. A cache error counts as a miss.

    Args:
        paths: The files that `parse` reads.
        options: A JSON-serialisable value of everything else that the result depends on.
        parse: Called on a miss.
    """
    if sum(path.stat().st_size for path in paths) < MIN_BYTES:
        return parse()
    try:
        entry = _get_entry_directory(paths, options)
    except RuntimeError:  # `expanduser` found no home directory
        return parse()
    with suppress(OSError, ValueError, EOFError, pl.exceptions.PolarsError):
        return _load_entry(entry)
    parsed = parse()
    if entry == _get_entry_directory(paths, options):  # the files did not change while they were parsed
        _store_entry(entry, parsed)
    return parsed


def _get_entry_directory(paths: list[Path], options: object) -> Path:
    """Return `<paths and options>/<file metadata>`, so that stale entries are siblings of the current one."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "cltr"
    states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in map(Path.stat, paths)]
    inputs = _compute_digest([str(path.resolve()) for path in paths], options)
    return root / inputs / _compute_digest(_FORMAT_VERSION, states)


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


def _load_entry(entry: Path) -> SvmlightRows:
    names, notes = json.loads((entry / "about.json").read_bytes())
    # Copy-on-write, because torch requires writable arrays.
    features = np.asarray(np.load(entry / "features.npy", mmap_mode="c"))
    return SvmlightRows(features, pl.read_parquet((entry / "rows.parquet").read_bytes()), tuple(names), notes)


def _store_entry(entry: Path, parsed: SvmlightRows) -> None:
    with suppress(OSError, pl.exceptions.PolarsError):
        for other in entry.parent.glob("*"):
            is_temporary = other.name.startswith(".")
            if not is_temporary or time.time() - other.stat().st_mtime > _STALE_WRITE_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
        entry.parent.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(entry.parent).free < 2 * parsed.features.nbytes:
            return  # leave disk space for the run's outputs
        with write_atomically(entry) as temporary:
            temporary.mkdir()
            np.save(temporary / "features.npy", parsed.features)
            parsed.rows.write_parquet(temporary / "rows.parquet")
            (temporary / "about.json").write_text(json.dumps([parsed.feature_names, parsed.notes]))
