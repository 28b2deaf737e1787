"""Sorting and hashing ids, with equal results for ids stored as text and as integers."""

from typing import Any

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.jit import jit

_MINUS, _ZERO = b"-0"
SEPARATOR = " | "  # between the components of a multi-column id


def argsort_ids(ids: pl.Series) -> Array:
    """Return the indices of a stable sort of `ids`: integers by value, then other text by its bytes."""
    frame = pl.DataFrame({"number": ids.cast(pl.Int64, strict=False), "id": ids})
    return frame.select(pl.arg_sort_by("number", "id", nulls_last=True, maintain_order=True)).to_series().to_numpy()


def compute_keys(ids: pl.Series) -> Array:
    """Return a uint64 for each id: its value if it is an integer, else a hash. Saved models depend on these."""
    if ids.dtype.is_integer() and not (numbers := ids.cast(pl.Int64, strict=False)).has_nulls():
        return numbers.to_numpy().astype(np.uint64)
    text = ids.cast(pl.String).fill_null("")
    joined = np.frombuffer(text.str.join("").cast(pl.Binary).item(), np.uint8)
    return _compute_text_keys(joined, ragged.compute_offsets(text.str.len_bytes().to_numpy()))


def has_float_suffix(ids: pl.Series) -> bool:
    """Return whether a component of any of `ids` ends in `.0`."""
    return ids.dtype == pl.String and bool(ids.str.contains(r"\.0( \||$)").any())


def strip_float_suffix(text: pl.Expr) -> pl.Expr:
    """Replace 7.0 by 7, since an integer column with nulls is often exported as floats."""
    return text.str.replace(r"^(-?\d+)\.0$", "$1")


def compute_canonical_keys(ids: pl.Series) -> Array:
    """Return keys that are unchanged by exporting integer ids as floats: 7.0 has the key of 7."""
    if has_float_suffix(ids):
        ids = ids.str.split(SEPARATOR).list.eval(strip_float_suffix(pl.element())).list.join(SEPARATOR)
    return compute_keys(ids)


def hash_ids(ids: pl.Series) -> Array:
    """Return a uint64 for each id, whose order is independent of the order of the ids."""
    return mix_bits(compute_keys(ids))


@jit(nogil=True)
def mix_bits(value: Any) -> Any:
    """Apply the SplitMix64 bijection to a uint64 or an array of them. A sum of results is a good hash of a set."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def hash_columns(first: Array, *others: Array) -> Array:
    """Return [n] uint64 hashes of the rows of some [n] integer or float columns."""
    result = np.zeros(len(first), np.uint64)
    for column in (first, *others):
        bits = column.view(f"u{column.itemsize}") if column.dtype.kind == "f" else column
        update_hashes(result, bits.astype(np.uint64, copy=False))
    return result


@jit(nogil=True)
def update_hashes(hashes: Array, column: Array) -> Array:
    """Mix the [n] integer `column` into the [n] uint64 `hashes` in place, and return them."""
    for index in range(len(hashes)):
        hashes[index] = mix_bits(hashes[index] ^ np.uint64(column[index]))
    return hashes


@jit(nogil=True)
def _compute_text_keys(text: Array, offsets: Array) -> Array:
    """Return the value of text that round-trips through int64 (`007` and `+7` do not), else its FNV-1a hash."""
    result = np.empty(len(offsets) - 1, np.uint64)
    for index in range(len(result)):
        start, end = offsets[index], offsets[index + 1]
        first_digit = start + (end > start and text[start] == _MINUS)
        is_integer = 0 < end - first_digit <= 19 and (text[first_digit] != _ZERO or end - start == 1)
        digest, value = np.uint64(0xCBF29CE484222325), np.uint64(0)
        for offset in range(start, end):
            digest = (digest ^ np.uint64(text[offset])) * np.uint64(0x100000001B3)
            if offset >= first_digit:
                is_integer &= _ZERO <= text[offset] <= _ZERO + 9
                value = value * np.uint64(10) + np.uint64(text[offset] - _ZERO)
        if is_integer and value < np.uint64(2**63):
            digest = np.uint64(0) - value if first_digit > start else value
        result[index] = digest
    return result
