"""The saved model: a description in JSON and arrays in safetensors, under one checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import safetensors.numpy

from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.files import write_atomically
from cltr.ranking.architecture import Architecture

FORMAT_VERSION = 2  # format 1 lacks the optional session_sample arrays
_DESCRIPTION_FILE = "model.json"
_WEIGHTS_FILE = "weights.safetensors"


class ModelDescription(TypedDict):
    """The content of model.json, apart from the format and the checksum."""

    architecture: Architecture
    features: list[str]
    preprocessing: list[dict[str, object]]


def write_model_directory(
    path: Path, description: ModelDescription, arrays: dict[str, Array], *, overwrite: bool
) -> None:
    """Write `description` and `arrays` to the directory `path` atomically. `overwrite` replaces only a cltr model."""
    _raise_for_foreign_files(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or pass overwrite=True to replace it.")
    weights = safetensors.numpy.save(arrays)
    document = {"format": "cltr-model", "format_version": FORMAT_VERSION, **description}
    document["checksum"] = _compute_checksum(document, weights)
    with write_atomically(path) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / _WEIGHTS_FILE).write_bytes(weights)
        (temporary_path / _DESCRIPTION_FILE).write_text(
            json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8"
        )


def read_model_directory(path: Path) -> tuple[ModelDescription, dict[str, Array]]:
    """Read the description and the arrays in the directory `path`, verifying the format version and the checksum."""
    if not (path / _DESCRIPTION_FILE).is_file():
        fault = "is not a directory" if path.exists() else "does not exist"
        fault = f"has no {_DESCRIPTION_FILE}" if path.is_dir() else fault
        nested_path = path / "model"
        remedy = (
            f"Did you mean {nested_path}?"
            if nested_path.is_dir()
            else "Pass the model/ directory that `cltr train` wrote."
        )
        raise InputError(f"{path} {fault}, so it is not a saved model. {remedy}")
    try:
        description = json.loads((path / _DESCRIPTION_FILE).read_bytes())
        version = int(description["format_version"])
    except OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError:
        raise make_corruption_error(path, f"{_DESCRIPTION_FILE} cannot be read") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {version}, and this cltr reads up to {FORMAT_VERSION}. Upgrade cltr."
        )
    try:
        weights = (path / _WEIGHTS_FILE).read_bytes()
        if description.pop("checksum", None) != _compute_checksum(description, weights):
            raise make_corruption_error(path, "its checksum does not match")
        return description, safetensors.numpy.load(weights)
    except OSError, safetensors.SafetensorError:
        raise make_corruption_error(path, f"{_WEIGHTS_FILE} cannot be read") from None


def make_corruption_error(path: Path, cause: str) -> InputError:
    return InputError(f"The model in {path} is damaged: {cause}. Copy it again from its source, or train it again.")


def _raise_for_foreign_files(path: Path) -> None:
    """Require `path` to be absent, empty or an unmodified cltr model, since saving replaces the whole directory."""
    entries = path.iterdir() if path.is_dir() else ()
    names = {entry.name for entry in entries if entry.name != ".DS_Store" or entry.is_dir()}
    if path.is_file() or (names and not (names == {_DESCRIPTION_FILE, _WEIGHTS_FILE} and _is_intact_model(path))):
        raise InputError(
            f"{path} exists and is not an unmodified cltr model, so it is kept. Choose another path, or move it."
        )


def _is_intact_model(path: Path) -> bool:
    """Other libraries use the same file names, so only the checksum shows that cltr wrote both files."""
    try:
        read_model_directory(path)
    except InputError:
        return False
    return True


def _compute_checksum(description: Mapping[str, object], weights: bytes) -> str:
    # Hash the parsed JSON, so that line-ending conversion in a checkout does not invalidate the checksum.
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    digest.update(weights)
    return digest.hexdigest()
