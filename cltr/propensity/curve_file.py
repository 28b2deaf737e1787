"""The curve file that `cltr bias` writes and `examination=file` reads."""

import json
import math
from pathlib import Path

import numpy as np

from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.files import write_text
from cltr.propensity.curve import ExaminationCurve

__all__ = ["FILE_NAME", "ExaminationCurve", "read_curve", "write_curve"]

FILE_NAME = "examination.json"
FORMAT, FORMAT_VERSION = "cltr-examination", 1
_MAX_BYTES = 64 << 20


def write_curve(path: str | Path, curve: ExaminationCurve) -> None:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "examination": _to_json_list(curve.values),
        "low": _to_json_list(curve.low),
        "high": _to_json_list(curve.high),
        "by_context": {name: _to_json_list(values) for name, values in curve.by_context.items()},
    }
    write_text(Path(path), json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_curve(path: str | Path) -> ExaminationCurve:
    """Read a curve from `path`: the file, or the output directory of `cltr bias`."""
    path = Path(path).expanduser()
    path = path / FILE_NAME if path.is_dir() else path
    content = _load_json(path)
    values = _parse_values(path, "examination", content.get("examination"))
    low, high = (
        None if content.get(key) is None else _parse_values(path, key, content[key], len(values), is_bound=True)
        for key in ("low", "high")
    )
    contexts = content.get("by_context") or {}
    if not isinstance(contexts, dict):
        raise _create_error(path, "by_context must map each context's name to a list")
    by_context = {
        name: _parse_values(path, f"context {name!r}", entry, len(values)) for name, entry in contexts.items()
    }
    return ExaminationCurve(values, low, high, by_context)


def _load_json(path: Path) -> dict[str, object]:
    remedy = f"Give the {FILE_NAME} that `cltr bias` wrote."
    try:
        with path.open("rb") as stream:
            content = json.loads(stream.read(_MAX_BYTES))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {remedy}") from None
    except json.JSONDecodeError as error:
        raise _create_error(path, f"its JSON is invalid at line {error.lineno}") from None
    except ValueError, RecursionError:
        raise _create_error(path, "it is not JSON") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f'{path} is not a curve file: it lacks "format": "{FORMAT}". {remedy}')
    version = content.get("format_version")
    if type(version) is not int or version < 1:
        raise _create_error(path, "it has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has curve format {version}, and this cltr reads up to {FORMAT_VERSION}. Upgrade cltr."
        )
    return content


def _parse_values(path: Path, name: str, values: object, length: int | None = None, *, is_bound: bool = False) -> Array:
    """Validate one array. Examination is a denominator, so only an interval bound may be 0."""
    if not isinstance(values, list) or not (is_bound or any(value is not None for value in values)):
        raise _create_error(path, f"{name} must be a list of numbers")
    if length is not None and len(values) != length:
        raise _create_error(path, f"{name} has {len(values)} positions, and examination has {length}")
    for position, value in enumerate(values, 1):
        is_valid = type(value) in (int, float) and (0 < value < 1e308 or (is_bound and value == 0))
        if value is not None and not is_valid:
            raise _create_error(path, f"position {position} of {name} is {value!r:.40}, not a positive number or null")
    return np.array(values, np.float64)


def _to_json_list(values: Array | None) -> list[float | None] | None:
    return None if values is None else [value if math.isfinite(value) else None for value in values.tolist()]


def _create_error(path: Path, cause: str) -> InputError:
    return InputError(f"The curve in {path} is damaged: {cause}. Correct it, or run `cltr bias` again.")
