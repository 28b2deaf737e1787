"""Writing files atomically, and only over files that cltr wrote."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cltr.errors import InputError

TEMPORARY_PREFIX = ".cltr-partial-"
_MALFORMED_FILE_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error)

type Signature = Callable[[Path], bool]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to create a file or directory at, and move it to `path` once the block succeeds."""
    with create_staging_directory(path.parent) as staging_directory:
        temporary_path = staging_directory / path.name
        yield temporary_path
        for file in [temporary_path] if temporary_path.is_file() else filter(Path.is_file, temporary_path.rglob("*")):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        if temporary_path.is_dir() and path.is_dir():
            path.rename(staging_directory / f"{path.name}.replaced")
        temporary_path.replace(path)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`. An OSError from writing in it names `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=parent))
    try:
        yield directory
    except OSError as error:
        if error.errno and Path(str(error.filename or directory)).absolute().is_relative_to(directory):
            error.filename = str(parent)
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def move_into(source: Path, directory: Path) -> None:
    """Move the file or directory `source` into `directory`. An existing subdirectory keeps its other entries."""
    target = directory / source.name
    if source.is_dir() and target.is_dir():
        for entry in sorted(source.iterdir()):
            move_into(entry, target)
    else:
        source.replace(target)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def is_own_file(path: Path, signature: Signature) -> bool:
    """Whether `path` is a regular file that matches `signature`. cltr writes no symbolic links."""
    try:
        return not path.is_symlink() and path.is_file() and signature(path)
    except _MALFORMED_FILE_ERRORS:
        return False


def check_writable(directory: Path) -> None:
    """Raise InputError unless `directory` is writable, or can be created."""
    existing = next(filter(os.path.lexists, (directory, *directory.absolute().parents)))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"{existing} is not a writable directory. Choose another out=.")


def check_replaceable(path: Path, signature: Signature, *, overwrite: bool) -> None:
    """Raise InputError unless cltr may write the file `path`.

    Args:
        path: The output file, which need not exist.
        signature: Recognises cltr's own output. Any other existing file is kept, unless it is empty.
        overwrite: Whether cltr's own output may be replaced.
    """
    check_writable(path.parent)
    if not os.path.lexists(path):
        return
    if not is_own_file(path, lambda file: file.stat().st_size == 0 or signature(file)):
        raise InputError(
            f"{path} was not written by cltr, or is damaged, so it is kept. Move it, or choose another out=."
        )
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another out=, or pass overwrite=true to replace it.")
