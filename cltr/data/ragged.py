"""Ragged arrays as flat `values` and [segments + 1] `offsets`: segment i is values[offsets[i]:offsets[i + 1]]."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltr.jit import jit

Array = NDArray[Any]

_MAX_INSERTION_SORT_SIZE = 128  # for longer segments, quadratic time costs more than a call to NumPy


def compute_offsets(sizes: Array) -> Array:
    """Return the [segments + 1] int64 offsets of segments with these `sizes`."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    # `np.cumsum(sizes, dtype=np.int64)` would allocate an int64 copy of `sizes`.
    offsets[1:] = sizes
    return np.cumsum(offsets, out=offsets)


def repeat_segments(values: Array, offsets: Array) -> Array:
    """Expand [segments, ...] `values` to [elements, ...]."""
    return np.repeat(values, np.diff(offsets), axis=0)


def get_segment_ids(offsets: Array) -> Array:
    """Return [elements] int32: each element's segment."""
    return repeat_segments(np.arange(len(offsets) - 1, dtype=np.int32), offsets)


def get_local_indices(offsets: Array) -> Array:
    """Return [elements] int64: each element's index within its segment."""
    return _concatenate_ranges(np.zeros(len(offsets) - 1, np.int64), offsets)


def select_segments(offsets: Array, segments: Array) -> tuple[Array, Array]:
    """Return the element indices of `segments`, in that order, and the offsets of the selection."""
    starts = offsets[segments]
    new_offsets = compute_offsets(offsets[segments + 1] - starts)
    return _concatenate_ranges(starts, new_offsets), new_offsets


def invert_permutation(order: Array) -> Array:
    """Return int32 `inverse` such that `inverse[order[i]] == i`."""
    result = np.empty(len(order), np.int32)
    result[order] = np.arange(len(order), dtype=np.int32)
    return result


def compute_exclusive_cumsum(values: Array, offsets: Array) -> Array:
    """Return the sum of the preceding elements of each segment. `values` is [elements] or [elements, columns]."""
    matrix = values.reshape(len(values), int(np.prod(values.shape[1:])))
    return _accumulate_segments(matrix, offsets).reshape(values.shape)


@jit(nogil=True)
def compute_exclusive_cumprod(values: Array, offsets: Array) -> Array:
    """Return [elements] float64: the product of the preceding `values` of each segment."""
    result = np.ones(len(values))
    for segment in range(len(offsets) - 1):
        for element in range(offsets[segment] + 1, offsets[segment + 1]):
            result[element] = result[element - 1] * values[element - 1]
    return result


def argsort_descending(values: Array, offsets: Array) -> Array:
    """Return [elements] indices that stably sort each segment in descending order, with NaN last."""
    keys = values if values.dtype == np.int64 else values.astype(np.float64, copy=False)
    order = _argsort_short_segments(keys, offsets)
    long_segments = np.flatnonzero(np.diff(offsets) > _MAX_INSERTION_SORT_SIZE)
    for start, end in zip(offsets[long_segments].tolist(), offsets[long_segments + 1].tolist(), strict=True):
        order[start:end] = start + np.argsort(-values[start:end], kind="stable")
    return order


def compute_ranks(values: Array, offsets: Array) -> Array:
    """Return [elements] ranks within each segment, 0 for the highest value. Ties keep their order."""
    result = np.empty(len(values), np.int64)
    result[argsort_descending(values, offsets)] = get_local_indices(offsets)
    return result


@jit(nogil=True)
def sum_segments(values: Array, offsets: Array) -> Array:
    """Return [segments] float64 sums, 0 for an empty segment."""
    result = np.zeros(len(offsets) - 1)
    for segment in range(len(result)):
        for element in range(offsets[segment], offsets[segment + 1]):
            result[segment] += values[element]
    return result


def is_function_of(values: Array, codes: Array) -> bool:
    """Whether [n] `values` are equal wherever [n] `codes` are."""
    value_by_code = np.empty(int(codes.max()) + 1, values.dtype)
    value_by_code[codes] = values
    return np.array_equal(value_by_code[codes], values, equal_nan=True)


def count_codes(codes: Array, count: int) -> Array:
    """Return `np.bincount(codes, minlength=count)` without an int64 copy. Every code must be below `count`."""
    result = np.zeros(count, np.int64)
    accumulate_counts(result, codes)
    return result


@jit(nogil=True)
def accumulate_counts(counts: Array, codes: Array) -> None:
    """Add the number of occurrences of each of `codes` to `counts`, in place."""
    for code in codes:
        counts[code] += 1


@jit(nogil=True)
def sum_by_code(codes: Array, values: Array, count: int) -> Array:
    """Return `np.bincount(codes, values, count)` in one pass, without copies. Every code must be below `count`."""
    result = np.zeros(count)
    for index, code in enumerate(codes):
        result[code] += values[index]
    return result


@jit(nogil=True)
def gather_values(values: Array, codes: Array) -> Array:
    """Return `values[codes]` without an int64 copy of `codes`."""
    result = np.empty(len(codes), values.dtype)
    for index, code in enumerate(codes):
        result[index] = values[code]
    return result


@jit(nogil=True)
def remap_codes(codes: Array, mapping: Array) -> None:
    """Compute `codes[:] = mapping[codes]` without a copy."""
    for index, code in enumerate(codes):
        codes[index] = mapping[code]


@jit(nogil=True)
def _concatenate_ranges(starts: Array, offsets: Array) -> Array:
    result = np.empty(offsets[-1], np.int64)
    for segment, start in enumerate(starts):
        for element in range(offsets[segment], offsets[segment + 1]):
            result[element] = start + element - offsets[segment]
    return result


@jit(nogil=True)
def _accumulate_segments(values: Array, offsets: Array) -> Array:
    result = np.zeros_like(values)
    for segment in range(len(offsets) - 1):
        for element in range(offsets[segment] + 1, offsets[segment + 1]):
            for column in range(values.shape[1]):
                result[element, column] = result[element - 1, column] + values[element - 1, column]
    return result


@jit(nogil=True)
def _argsort_short_segments(values: Array, offsets: Array) -> Array:
    """Insertion sort, which runs faster than a general sort on short segments and compiles far faster."""
    order = np.empty(len(values), np.int64)
    for segment in range(len(offsets) - 1):
        start, end = offsets[segment], offsets[segment + 1]
        for element in range(start, end if end - start <= _MAX_INSERTION_SORT_SIZE else start):
            value, index = values[element], element
            while index > start and value == value and not values[order[index - 1]] >= value:
                order[index] = order[index - 1]
                index -= 1
            order[index] = element
    return order
