"""Inference of the position base (0 or 1), robust to a few outlier rows."""

from enum import Enum, auto

import numpy as np

from cltr.data.ragged import Array
from cltr.data.table.event_columns import UNSHOWN
from cltr.jit import jit

# Shares of position 0 among the lists that start at 0 or 1. Raising them catches more logs with stray zeros, and
# misclassifies more 0-based logs whose top slot is usually an advert.
_MAX_STRAY_SHARE = 0.02
_MAX_AMBIGUOUS_SHARE = 0.2
# A smaller minority of lists with the other base is not reported as a mixture: it hardly moves the curve.
_MIN_MIXED_SESSIONS = 5
_MIN_MIXED_SHARE = 0.01
# Significance threshold. Raising it rejects more small logs in which adverts shift lists down.
_MIN_Z_SCORE = 2.5
# The fields of `_summarize_sessions`.
_SESSIONS, _ROWS, _LAST_POSITIONS, _CLICKS, _FIRST_CLICKS, _SECOND_CLICKS = range(6)


class PositionBase(Enum):
    ZERO = auto()
    ONE = auto()
    STRAY_ZEROS = auto()  # 1-based, except for a few rows at 0
    MIXED = auto()


def infer_position_base(offsets: Array, positions: Array, clicks: Array) -> PositionBase:
    """Compare the sessions that start at 0 with those that start at 1.

    Args:
        offsets: [sessions + 1] bounds of each session's rows. No session is empty.
        positions: [rows] int16 as logged, ascending within a session, `UNSHOWN` where empty.
        clicks: [rows] bool.
    """
    if positions.min() > 0:
        return PositionBase.ONE
    (zero, one), row_counts = _summarize_sessions(offsets, positions, clicks)
    if row_counts.sum() < 2 * (len(offsets) - 1):
        return _infer_from_row_counts(row_counts)
    if not one[_SESSIONS]:
        return PositionBase.ZERO
    zero_share = zero[_SESSIONS] / (zero[_SESSIONS] + one[_SESSIONS])
    differences = one / one[_SESSIONS] - zero / zero[_SESSIONS]
    # An advert that takes the top slot leaves the last position as it is; another base moves it.
    is_shifted = abs(differences[_LAST_POSITIONS]) >= 0.5
    is_common = min(zero[_SESSIONS], one[_SESSIONS]) >= _MIN_MIXED_SESSIONS
    if is_shifted and is_common and min(zero_share, 1 - zero_share) >= _MIN_MIXED_SHARE:
        return PositionBase.ZERO if _is_first_row_lower(zero, one) else PositionBase.MIXED
    if zero_share < _MAX_STRAY_SHARE:
        return PositionBase.STRAY_ZEROS
    # A real slot 0 adds a row to its session, whereas a 0 written in place of another position does not.
    if zero_share < _MAX_AMBIGUOUS_SHARE and abs(differences[_ROWS]) < 0.5:
        return PositionBase.MIXED
    return PositionBase.ZERO


def _infer_from_row_counts(row_counts: Array) -> PositionBase:
    """For single-row sessions. With two bases, the rows missing at position 0 appear one past the deepest position."""
    last = np.flatnonzero(row_counts)[-1]
    at_zero, at_one, before_last, at_last = row_counts[[0, 1, last - 1, last]]
    if at_zero < _MAX_STRAY_SHARE * (at_zero + at_one):
        return PositionBase.STRAY_ZEROS
    deficit = at_one - at_zero
    is_significant = deficit > 2 * _MIN_Z_SCORE * np.sqrt(at_one)
    # Lists of unequal length also thin out the deepest position, but they do so gradually.
    is_complementary = abs(at_zero + at_last - at_one) < min(deficit, at_zero) / 2 and before_last > 0.85 * at_one
    return PositionBase.MIXED if is_significant and is_complementary else PositionBase.ZERO


def _is_first_row_lower(zero: Array, one: Array) -> bool:
    """Whether clicks show that sessions starting at 1 were displayed one slot down, as under an advert."""
    rates = np.array([zero[_FIRST_CLICKS] / zero[_SESSIONS], one[_FIRST_CLICKS] / one[_SESSIONS]])
    pooled_rate = (zero[_FIRST_CLICKS] + one[_FIRST_CLICKS]) / (zero[_SESSIONS] + one[_SESSIONS])
    standard_error = np.sqrt(pooled_rate * (1 - pooled_rate) * (1 / zero[_SESSIONS] + 1 / one[_SESSIONS]))
    expected_drop = (zero[_FIRST_CLICKS] - zero[_SECOND_CLICKS]) / zero[_SESSIONS]
    if rates[0] - rates[1] <= max(_MIN_Z_SCORE * standard_error, expected_drop / 4):
        return False
    # A client with a lower click rate overall also passes that test, but keeps the first row's share of the clicks.
    click_count = max(one[_CLICKS], 1)
    share, unshifted_share = one[_FIRST_CLICKS] / click_count, zero[_FIRST_CLICKS] / zero[_CLICKS]
    shifted_share = zero[_SECOND_CLICKS] / max(zero[_CLICKS] - zero[_FIRST_CLICKS], 1)
    share_error = np.sqrt(share * (1 - share) * (1 / click_count + 1 / zero[_CLICKS]))
    return bool(share - shifted_share <= max(_MIN_Z_SCORE * share_error, 0.75 * abs(unshifted_share - shifted_share)))


@jit(nogil=True)
def _summarize_sessions(offsets: Array, positions: Array, clicks: Array) -> tuple[Array, Array]:
    """[2, 6] totals over the sessions that start at 0 and at 1, and [positions] counts of shown rows."""
    totals, row_counts = np.zeros((3, 6), np.int64), np.zeros(UNSHOWN, np.int64)
    for session in range(len(offsets) - 1):
        start, last_position = offsets[session], 0
        group = min(positions[start], 2)
        for row in range(start, offsets[session + 1]):
            if positions[row] != UNSHOWN:
                last_position = positions[row]
                row_counts[last_position] += 1
                totals[group, _ROWS] += 1
                totals[group, _CLICKS] += clicks[row]
                if row - start < 2:
                    totals[group, _FIRST_CLICKS + row - start] += clicks[row]
        totals[group, _SESSIONS] += 1
        totals[group, _LAST_POSITIONS] += last_position
    return totals[:2], row_counts
