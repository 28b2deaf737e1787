"""Numba kernels that parse a block of SVMlight lines: `label [qid:ID] id:value ... [# comment]`.

Every block ends with a newline, which terminates each inner loop, so there are no bounds checks. Indices are unsigned,
which removes numba's negative-index check on every byte.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic
from numpy import uint64

from cltr.data.limits import MAX_FEATURES
from cltr.data.ragged import Array
from cltr.jit import jit

INVALID_LABEL, INVALID_PAIR, DUPLICATE_ID, ID_TOO_LARGE, EXTRA_ROW = range(1, 6)

_NEWLINE, _RETURN, _SPACE, _TAB, _HASH, _COLON, _POINT, _PLUS, _MINUS, _ZERO, _EQUALS, _E = b"\n\r \t#:.+-0=e"
_QID, _DOCID, _NAN, _INFINITY = (np.frombuffer(word, np.uint8) for word in (b"qid:", b"docid", b"nan", b"infinity"))
_LOWER_CASE_BIT = 32
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_ONE = uint64(1)
_STRIDE_BYTES = 128
_LOOKAHEAD_BYTES = 32
_BYTE_ONES = uint64(0x0101010101010101)  # a 1 in each byte

_kernel = jit(nogil=True, error_model="numpy")
_inlined = jit(error_model="numpy", forceinline=True)


@intrinsic
def _count_trailing_zeros(typing_context: Any, value: Any) -> Any:
    """Return the number of trailing zero bits of a uint64, which is 64 for 0."""
    return types.uint64(types.uint64), lambda context, builder, _, arguments: builder.cttz(
        arguments[0], context.get_constant(types.boolean, False)
    )


@intrinsic
def _cast_to_pointer(typing_context: Any, address: Any, array: Any) -> Any:
    """Return the integer `address` as a pointer to the element type of `array`."""
    pointer = types.CPointer(array.dtype)
    return pointer(address, array), lambda context, builder, _, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(pointer)
    )


@_inlined
def _borrow_array(array: Array) -> Array:
    """Return a view of the C-contiguous `array` without a reference count. The kernel's caller keeps `array` alive.

    Numba otherwise updates the count atomically around each helper call, which nearly doubles the time to parse.
    """
    return carray(_cast_to_pointer(array.ctypes.data, array), array.shape)  # type: ignore[call-arg]


@_kernel
def scan_block(text: Array) -> tuple[int, int, int, int, int]:
    """Return the row count, line count, minimum and maximum feature id, and the line of the maximum id."""
    row_count = line = max_id_line = 0
    min_id, max_id = MAX_FEATURES, -1
    cursor = uint64(0)
    while cursor < uint64(len(text)):
        cursor = _skip_blanks(text, cursor)
        if not _is_data_end(text[cursor]):
            row_count += 1
            cursor = _skip_blanks(text, _find_field_end(text, cursor))
            cursor = _skip_known_ids(text, cursor, min_id, max_id)
            while not _is_data_end(text[cursor]):
                feature_id, end = _parse_integer(text, cursor)
                if end > cursor and text[end] == _COLON and feature_id <= MAX_FEATURES:
                    min_id = min(min_id, feature_id)
                    if feature_id > max_id:
                        max_id, max_id_line = feature_id, line
                cursor = _skip_blanks(text, _find_field_end(text, end))
        cursor = _find_line_end(text, cursor)
        line += text[cursor] == _NEWLINE
        cursor += _ONE
    return row_count, line, min_id, max_id, max_id_line


@_kernel
def parse_block(
    text: Array, column_of_id: Array, features: Array, labels: Array, lines: Array, widths: Array, id_buffer: Array
) -> tuple[int, np.int64, int, int]:
    """Parse a block into preallocated arrays.

    Args:
        text: [bytes] uint8, ending with a newline.
        column_of_id: [MAX_FEATURES + 1] each feature id's column in `features`, or -1 to skip it.
        features: [rows, columns] C-contiguous, zero-initialised output. Values that overflow float32 become NaN.
        labels: [rows] output.
        lines: [rows] output: each row's line index within the block.
        widths: [rows] output: each row's number of `id:value` pairs.
        id_buffer: [bytes] output: `qid docid ` for each row.

    Returns:
        The error code (0 for none), its byte offset, the bytes written to `id_buffer` and the count of infinite values.
    """
    text, column_of_id, features = _borrow_array(text), _borrow_array(column_of_id), _borrow_array(features)
    last_row_of_id = np.full(MAX_FEATURES + 1, -1, np.int32)
    row = line = id_length = infinite_count = 0
    cursor = uint64(0)
    while cursor < uint64(len(text)):
        cursor = _skip_blanks(text, cursor)
        if not _is_data_end(text[cursor]):
            if row == len(labels):
                return EXTRA_ROW, np.int64(cursor), id_length, infinite_count
            label, end = _parse_number(text, cursor)
            if end == cursor or not abs(label) < _FLOAT32_OVERFLOW:
                return INVALID_LABEL, np.int64(cursor), id_length, infinite_count
            cursor = end = _skip_blanks(text, end)
            if _count_matching_bytes(text, cursor, _QID) == len(_QID):
                cursor += uint64(len(_QID))
                end = _find_field_end(text, cursor)
            id_length = _append_id(id_buffer, id_length, text, cursor, end)
            cursor = _skip_blanks(text, end)
            width = 0
            while not _is_data_end(text[cursor]):
                cursor, width = _parse_simple_pairs(text, cursor, width, column_of_id, last_row_of_id, row, features)
                if _is_data_end(text[cursor]):
                    break
                feature_id, colon = _parse_integer(text, cursor)
                if colon == cursor or text[colon] != _COLON:
                    return INVALID_PAIR, np.int64(cursor), id_length, infinite_count
                value, end = _parse_number(text, colon + _ONE)
                if end == colon + _ONE:
                    return INVALID_PAIR, np.int64(cursor), id_length, infinite_count
                if feature_id > MAX_FEATURES:
                    return ID_TOO_LARGE, np.int64(cursor), id_length, infinite_count
                if last_row_of_id[uint64(feature_id)] == row:
                    return DUPLICATE_ID, np.int64(cursor), id_length, infinite_count
                last_row_of_id[uint64(feature_id)] = row
                if abs(value) >= _FLOAT32_OVERFLOW:
                    value = np.nan
                    infinite_count += 1
                column = column_of_id[uint64(feature_id)]
                if column >= 0:
                    features[uint64(row), uint64(column)] = value
                width += 1
                cursor = _skip_blanks(text, end)
            start, end = _find_docid(text, cursor)
            id_length = _append_id(id_buffer, id_length, text, start, end)
            labels[row], lines[row], widths[row] = label, line, width
            row += 1
        cursor = _find_line_end(text, cursor)
        line += text[cursor] == _NEWLINE
        cursor += _ONE
    return 0, np.int64(0), id_length, infinite_count


@_inlined
def _parse_simple_pairs(
    text: Array, cursor: uint64, width: int, column_of_id: Array, last_row_of_id: Array, row: int, features: Array
) -> tuple[uint64, int]:
    """Fast path: parse fields of the form `12:0.345 `, eight bytes at a time, and stop at any other field."""
    while cursor + uint64(_LOOKAHEAD_BYTES) < uint64(len(text)):
        feature_id, colon = _parse_short_digits(text, cursor)
        if colon == cursor or text[colon] != _COLON or feature_id > MAX_FEATURES or last_row_of_id[feature_id] == row:
            break
        is_negative = text[colon + _ONE] == _MINUS
        first = colon + uint64(2) if is_negative else colon + _ONE
        if text[first + _ONE] == _POINT and _is_digit(text[first]):
            integer_part, point = uint64(text[first] - _ZERO), first + _ONE
        else:
            integer_part, point = _parse_short_digits(text, first)
        value, end = np.float64(np.int64(integer_part)), point
        if text[point] == _POINT:
            fraction, end = _parse_short_digits(text, point + _ONE)
            scale = _POWERS_OF_TEN[end - point - _ONE]
            value = (value * scale + np.int64(fraction)) / scale
        if point == first or text[end] != _SPACE or value >= 1e7:
            break
        last_row_of_id[feature_id] = row
        column = column_of_id[feature_id]
        if column >= 0:
            features[uint64(row), uint64(column)] = -value if is_negative else value
        cursor, width = end + _ONE, width + 1
    return _skip_blanks(text, cursor), width


@_inlined
def _parse_short_digits(text: Array, cursor: uint64) -> tuple[uint64, uint64]:
    """Return the value of up to eight digits, and their end offset."""
    word = uint64(0)
    for index in range(8):
        word |= uint64(text[cursor + uint64(index)]) << uint64(8 * index)
    word ^= _BYTE_ONES * uint64(_ZERO)
    non_digits = (word | (word + _BYTE_ONES * uint64(6))) & (_BYTE_ONES * uint64(0xF0))  # nonzero in non-digit bytes
    bits = _count_trailing_zeros(non_digits) & uint64(0x78)  # type: ignore[call-arg]
    # Shift the digits to the high bytes, then combine adjacent groups of 1, 2 and 4 digits (SWAR).
    word = word << (uint64(64) - bits) if bits else uint64(0)
    word = (word * uint64(10 * 2**8 + 1) >> uint64(8)) & uint64(0x00FF00FF00FF00FF)
    word = (word * uint64(100 * 2**16 + 1) >> uint64(16)) & uint64(0x0000FFFF0000FFFF)
    return word * uint64(10_000 * 2**32 + 1) >> uint64(32), cursor + (bits >> uint64(3))


@_inlined
def _skip_known_ids(text: Array, start: uint64, min_id: int, max_id: int) -> uint64:
    """Return the offset of a later field of the line, such that every skipped id is in [min_id, max_id].

    The inner loop is branchless, so LLVM vectorises it. It stops at any id of more than three digits.
    """
    low, high = np.int16(min(min_id, 1000)), np.int16(min(max_id, 999))
    cursor = start
    while uint64(4) <= cursor < uint64(max(len(text) - _STRIDE_BYTES, 0)):
        must_stop = False
        for step in range(_STRIDE_BYTES):
            index = cursor + uint64(step)
            ones, tens = np.uint8(text[index - _ONE] - _ZERO), np.uint8(text[index - uint64(2)] - _ZERO)
            hundreds, thousands = np.uint8(text[index - uint64(3)] - _ZERO), np.uint8(text[index - uint64(4)] - _ZERO)
            has_tens = tens < 10
            has_hundreds = has_tens & (hundreds < 10)
            feature_id = np.int16(ones + 10 * (tens if has_tens else 0) + 100 * (hundreds if has_hundreds else 0))
            is_new = (feature_id < low) | (feature_id > high) | (has_hundreds & (thousands < 10))
            must_stop |= _is_data_end(text[index]) | ((text[index] == _COLON) & (ones < 10) & is_new)
        if must_stop:
            break
        cursor += uint64(_STRIDE_BYTES)
    while cursor > start and not _is_blank(text[cursor - _ONE]):
        cursor -= _ONE
    return _skip_blanks(text, cursor)


@_inlined
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@_inlined
def _is_line_end(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)


@_inlined
def _is_data_end(byte: int) -> bool:
    return _is_line_end(byte) | (byte == _HASH)


@_inlined
def _is_field_end(byte: int) -> bool:
    return byte <= _HASH and (_is_blank(byte) | _is_data_end(byte))


@_inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@_inlined
def _skip_blanks(text: Array, cursor: uint64) -> uint64:
    while _is_blank(text[cursor]):
        cursor += _ONE
    return cursor


@_inlined
def _find_field_end(text: Array, cursor: uint64) -> uint64:
    while not _is_field_end(text[cursor]):
        cursor += _ONE
    return cursor


@_inlined
def _find_line_end(text: Array, cursor: uint64) -> uint64:
    while not _is_line_end(text[cursor]):
        cursor += _ONE
    return cursor


@_inlined
def _count_matching_bytes(text: Array, cursor: uint64, word: Array) -> int:
    """Return the length of the case-insensitive common prefix of `text[cursor:]` and the lower-case `word`."""
    count = 0
    while count < len(word) and (text[cursor] | _LOWER_CASE_BIT) == word[count] and text[cursor] > _SPACE:
        count += 1
        cursor += _ONE
    return count


@_inlined
def _parse_integer(text: Array, cursor: uint64) -> tuple[int, uint64]:
    """Return the value of the digits at `cursor`, capped at 10^15 to prevent overflow, and their end offset."""
    value = 0
    while _is_digit(text[cursor]):
        value = min(value * 10 + (text[cursor] - _ZERO), 10**15)
        cursor += _ONE
    return value, cursor


@_inlined
def _parse_sign(text: Array, cursor: uint64) -> tuple[int, uint64]:
    return -1 if text[cursor] == _MINUS else 1, cursor + uint64((text[cursor] == _MINUS) | (text[cursor] == _PLUS))


@_inlined
def _append_digits(text: Array, cursor: uint64, mantissa: int) -> tuple[int, int, uint64]:
    """Return `mantissa` extended to at most 18 digits, the number of digits dropped, and their end offset."""
    dropped = 0
    while _is_digit(text[cursor]):
        if mantissa < 10**17:
            mantissa = mantissa * 10 + (text[cursor] - _ZERO)
        else:
            dropped += 1
        cursor += _ONE
    return mantissa, dropped, cursor


@_inlined
def _parse_number(text: Array, start: uint64) -> tuple[float, uint64]:
    """Return the number that fills the rest of the field and its end offset, which is `start` if it is invalid."""
    sign, first = _parse_sign(text, start)
    mantissa, power, cursor = _append_digits(text, first, 0)
    has_digits = bool(cursor > first)
    if text[cursor] == _POINT:
        mantissa, dropped, end = _append_digits(text, cursor + _ONE, mantissa)
        decimals = np.int64(end - cursor) - 1
        power, has_digits, cursor = power + dropped - int(decimals), has_digits or bool(decimals > 0), end
    if not has_digits:
        is_nan = _count_matching_bytes(text, first, _NAN) == len(_NAN)
        length = len(_NAN) if is_nan else _count_matching_bytes(text, first, _INFINITY)
        cursor = first + uint64(length)
        is_complete = length in (len(_NAN), len(_INFINITY)) and _is_field_end(text[cursor])
        return np.nan if is_nan else np.inf, cursor if is_complete else start
    if (text[cursor] | _LOWER_CASE_BIT) == _E:
        exponent_sign, first = _parse_sign(text, cursor + _ONE)
        exponent, cursor = _parse_integer(text, first)
        if cursor == first:
            return np.nan, start
        power += exponent_sign * exponent
    scale = _POWERS_OF_TEN[uint64(min(abs(power), len(_POWERS_OF_TEN) - 1))]
    magnitude = mantissa / scale if power < 0 else mantissa * scale
    return sign * magnitude, cursor if _is_field_end(text[cursor]) else start


@_inlined
def _find_docid(text: Array, cursor: uint64) -> tuple[uint64, uint64]:
    """Return the start and end offsets of ID in a comment `#docid = ID`; they are equal if there is none."""
    if text[cursor] == _HASH:
        cursor = _skip_blanks(text, cursor + _ONE)
        if _count_matching_bytes(text, cursor, _DOCID) == len(_DOCID):
            cursor = _skip_blanks(text, cursor + uint64(len(_DOCID)))
            if text[cursor] == _EQUALS or text[cursor] == _COLON:
                start = end = _skip_blanks(text, cursor + _ONE)
                while not (_is_blank(text[end]) or _is_line_end(text[end])):
                    end += _ONE
                return start, end
    return cursor, cursor


@_inlined
def _append_id(id_buffer: Array, id_length: int, text: Array, start: uint64, end: uint64) -> int:
    while start < end:
        id_buffer[id_length] = text[start]
        id_length += 1
        start += _ONE
    id_buffer[id_length] = _SPACE
    return id_length + 1
