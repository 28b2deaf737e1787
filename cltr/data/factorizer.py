"""Incremental factorisation: dense int32 codes for keys that arrive in batches."""

import numpy as np
import polars as pl

from cltr.data import ids
from cltr.data.ids import mix_bits
from cltr.data.ragged import Array
from cltr.jit import jit

_INITIAL_NEW_KEYS = 1 << 16  # a batch with more new keys than this grows the table a second time


def resize_in_place(array: Array, length: int) -> None:
    """Resize axis 0 in place, which remaps the pages of a large array and copies nothing. No view of it may exist."""
    # NumPy zero-fills the new elements of a writeable array, and holds the GIL while it does.
    array.flags.writeable = False
    array.resize((length, *array.shape[1:]), refcheck=False)
    array.flags.writeable = True


def extend_in_place(array: Array, values: Array) -> None:
    """Append `values` to `array` in place. No view of `array` may exist."""
    size = len(array)
    resize_in_place(array, size + len(values))
    array[size:] = values


def combine_keys(first: Array, second: Array) -> Array:
    """Pack two [n] arrays of int32 codes into [n] uint64 keys."""
    keys = first.astype(np.uint64)
    keys <<= 32
    keys |= second.astype(np.uint32)
    return keys


def split_keys(keys: Array) -> tuple[Array, Array]:
    """Invert `combine_keys`. The results are views of `keys`."""
    second, first = keys.view(np.int32).reshape(-1, 2).T
    return first, second


class Factorizer:
    """A hash table that assigns codes to uint64 keys in order of first appearance, at about 16 bytes per key."""

    def __init__(self, distinct_keys: Array | None = None) -> None:
        self.keys = np.empty(0, np.uint64) if distinct_keys is None else distinct_keys
        self._slots = np.empty(0, np.int32)
        self._reserve_slots(0)

    def __len__(self) -> int:
        return len(self.keys)

    def encode_keys(self, keys: Array) -> tuple[Array, Array]:
        """Return the codes of [n] `keys`, adding unknown ones, and the first index of each new key."""
        codes = np.empty(len(keys), np.int32)
        # Most keys repeat, and a small table fits in the CPU cache.
        encoded_count, first_indices = self._insert_keys(keys, codes, min(len(keys), _INITIAL_NEW_KEYS))
        if encoded_count < len(keys):
            _, later_indices = self._insert_keys(keys[encoded_count:], codes[encoded_count:], len(keys) - encoded_count)
            first_indices = np.append(first_indices, encoded_count + later_indices)
        return codes, first_indices

    def find_keys(self, keys: Array) -> Array:
        """Return the codes of [n] `keys`, with -1 for unknown ones. Concurrent calls are safe."""
        codes = np.empty(len(keys), np.int32)
        _probe_keys(keys, self.keys, self._slots, codes, -1)
        return codes

    def _insert_keys(self, keys: Array, codes: Array, max_new_keys: int) -> tuple[int, Array]:
        self._reserve_slots(max_new_keys)
        encoded_count, first_indices, new_keys = _probe_keys(keys, self.keys, self._slots, codes, max_new_keys)
        if len(new_keys):
            extend_in_place(self.keys, new_keys)
        return encoded_count, first_indices

    def _reserve_slots(self, new_count: int) -> None:
        min_slots = (len(self) + new_count) * 3 // 2 + 1
        if min_slots > len(self._slots):
            del self._slots
            self._slots = _build_slots(self.keys, 1 << min_slots.bit_length())


class Vocabulary:
    """Assigns codes to ids, and stores the text of each distinct id."""

    def __init__(self) -> None:
        self.numbering = Factorizer()
        self._texts = [pl.Series(dtype=pl.String)]
        self._has_float_suffix = False

    def __len__(self) -> int:
        return len(self.numbering)

    def encode_ids(self, values: pl.Series) -> Array:
        """Return the codes of the ids in `values`, adding unknown ones."""
        codes, first_indices = self.numbering.encode_keys(ids.compute_keys(values))
        if len(first_indices):
            new_ids = values if len(first_indices) == len(values) else values.gather(first_indices)
            self._has_float_suffix |= ids.has_float_suffix(new_ids)
            texts = new_ids.cast(pl.String).fill_null("") if new_ids.has_nulls() else new_ids.cast(pl.String)
            # Concatenation copies the strings, which would otherwise keep the whole batch's buffer alive.
            self._texts.append(texts if new_ids.dtype.is_integer() else texts + "")
        return codes

    @property
    def canonical_keys(self) -> Array:
        return ids.compute_canonical_keys(self.texts) if self._has_float_suffix else self.numbering.keys

    @property
    def texts(self) -> pl.Series:
        return pl.concat(self._texts, rechunk=True)


@jit(inline="always")
def _get_first_slot(key: np.uint64, slot_mask: int) -> np.int64:
    """Map sequential keys to adjacent slots, which avoids most cache misses in a large table."""
    return np.int64(mix_bits(key | np.uint64(slot_mask)) + key) & slot_mask


@jit(inline="always")
def _get_probe_step(key: np.uint64) -> np.int64:
    """The step is odd, so that it visits every slot, and depends on `key`, so that it skips occupied runs."""
    return np.int64(mix_bits(key) >> np.uint64(32)) | 1


@jit(nogil=True)
def _build_slots(keys: Array, size: int) -> Array:
    slots = np.full(size, -1, np.int32)
    for code, key in enumerate(keys):
        slot = _get_first_slot(key, size - 1)
        while slots[slot] >= 0:
            slot = (slot + _get_probe_step(key)) & (size - 1)
        slots[slot] = code
    return slots


@jit(nogil=True)
def _probe_keys(
    keys: Array, known_keys: Array, slots: Array, codes: Array, max_new_keys: int
) -> tuple[int, Array, Array]:
    """Fill `codes` by double hashing. Stop before exceeding `max_new_keys` insertions; -1 only looks keys up.

    A slot holds a code, whose key is in `known_keys` or `new_keys`. Returns the number of keys encoded, the index of
    each new key's first occurrence, and the new keys.
    """
    first_indices, new_keys = np.empty(max(max_new_keys, 0), np.int64), np.empty(max(max_new_keys, 0), np.uint64)
    known_count, new_count, slot_mask, code = len(known_keys), 0, len(slots) - 1, -1
    for index, key in enumerate(keys):
        if not index or key != keys[index - 1]:
            slot = _get_first_slot(key, slot_mask)
            code = slots[slot]
            while code >= 0 and key != (known_keys[code] if code < known_count else new_keys[code - known_count]):
                slot = (slot + _get_probe_step(key)) & slot_mask
                code = slots[slot]
            if code < 0 and new_count == max_new_keys:
                return index, first_indices, new_keys
            if code < 0 and new_count < max_new_keys:
                code = slots[slot] = known_count + new_count
                first_indices[new_count], new_keys[new_count] = index, key
                new_count += 1
        codes[index] = code
    return len(keys), first_indices[:new_count], new_keys[:new_count]
