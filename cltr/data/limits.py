"""Size limits of the readers, checked before allocation."""

import os
from pathlib import Path

from cltr.errors import InputError

MAX_FEATURES = 100_000
MAX_POSITION = 32_000  # positions are int16
MAX_ROWS = 2**31 - 1  # rows are indexed by int32
FLOAT32_MAX_EXACT_INTEGER = 2**24
MAX_LINE_BYTES = 16 << 20
MAX_INFERRED_CATEGORY_VALUES = 256  # a text column with more values is categorical only if data.categories lists it
MAX_CATEGORY_VALUES = 100_000
MAX_FITTED_CONTEXTS = 100  # further contexts share the pooled examination curve
MAX_CURVE_CELLS = 50_000_000  # queries × positions, where examination depends on the query
MAX_REPEATED_ROWS = 5_000_000  # candidate rows that repeat a catalogue or a features table for each query
ROWS_PER_INPUT_ROW = 100  # scales the two limits above with the size of the input

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def is_within_limits(row_count: int, feature_count: int) -> bool:
    """Return whether a feature matrix of this shape is within the size and memory limits."""
    return (
        row_count <= MAX_ROWS
        and feature_count <= MAX_FEATURES
        and _estimate_bytes(row_count, feature_count) <= get_memory_limit()
    )


def check_matrix_size(row_count: int, feature_count: int, *, source: str, remedy: str) -> None:
    """Raise InputError, naming the input and the `remedy`, if a feature matrix of this shape exceeds the limits."""
    if not is_within_limits(row_count, feature_count):
        gigabytes = _estimate_bytes(row_count, feature_count) / 1e9
        raise InputError(
            f"{source}: {row_count:,} rows of {feature_count:,} features need {gigabytes:,.1f} GB. The limits are this "
            f"machine's {get_memory_limit() / 1e9:,.1f} GB, {MAX_ROWS:,} rows and {MAX_FEATURES:,} features. {remedy}"
        )


def check_repeated_rows(row_count: int, input_row_count: int, *, source: str, remedy: str) -> None:
    """Raise InputError if `row_count` candidate rows exceed the limit for `input_row_count` rows from `source`."""
    limit = max(MAX_REPEATED_ROWS, ROWS_PER_INPUT_ROW * input_row_count)
    if row_count > limit:
        raise InputError(
            f"{source}: repeating the candidates for each query needs {row_count:,} rows, past the limit of "
            f"{limit:,}. {remedy}"
        )


def _estimate_bytes(row_count: int, feature_count: int) -> int:
    return row_count * (4 * feature_count + 32)  # float32 values, and each row's ids and indices


def get_memory_limit() -> float:
    """Return the bytes of physical memory, or the cgroup's limit if that is lower."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = _CGROUP_LIMIT_PATH.read_text().strip() if _CGROUP_LIMIT_PATH.exists() else ""
    return min(physical, int(allowed)) if allowed.isdigit() else physical
