"""Clicks aggregated to counts, whose size does not grow with the number of sessions."""

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.threads import map_slices

_MAX_CELLS_PER_IMPRESSION = 4  # past this many cells for each impression, cells are found by sorting
# With this many impressions for each row and position, a shard of the log gets its own dense table and thread.
_MIN_SHARD_DENSITY = 16
_MAX_SHARDS = 8


@dataclass(frozen=True, eq=False)
class ClickCounts:
    """One cell for each (row, position) pair that occurs in the log, sorted by row."""

    rows: Array
    positions: Array
    impressions: Array
    clicks: Array
    outcomes: Array  # summed rewards, or `clicks` if the log has no rewards
    cumulative_continuation: Array  # Σ over impressions of Π_{j<k} c(a(j)); equals `impressions` if c = 1

    @staticmethod
    def from_log(log: ClickLog, row_count: int, continuation_probability: Array | None = None) -> ClickCounts:
        """Aggregate `log` over `row_count` candidate rows, with `continuation_probability` [rows] or c = 1."""
        shard_count = min(len(log.rows) // (_MIN_SHARD_DENSITY * row_count * log.depth), _MAX_SHARDS)
        if shard_count:
            first, last = np.zeros(row_count, np.int32), np.full(row_count, log.depth - 1, np.int32)
        else:
            first, last = _find_position_ranges(log.rows, log.positions, row_count)
        offsets = ragged.compute_offsets(np.maximum(last - first + 1, 0))
        continuation = np.ones(row_count) if continuation_probability is None else continuation_probability
        columns = log.rows, log.clicks, log.outcomes, continuation
        if offsets[-1] > _MAX_CELLS_PER_IMPRESSION * len(log.rows):
            # In very long lists an item occurs at few of the positions in its range.
            keys, cells = np.unique(log.rows.astype(np.int64) * log.depth + log.positions, return_inverse=True)
            totals = _sum_by_cell(
                log.offsets, log.session_weights, *columns, cells, np.zeros(row_count, np.int64), len(keys)
            )
            return ClickCounts((keys // log.depth).astype(np.int32), keys % log.depth, *totals.T.copy())

        def count_shard(sessions: slice) -> Array:
            bounds = log.offsets[sessions.start : sessions.stop + 1]
            weights = None if log.session_weights is None else log.session_weights[sessions]
            return _sum_by_cell(bounds, weights, *columns, log.positions, offsets[:-1] - first, offsets[-1])

        totals = reduce(iadd, map_slices(count_shard, log.session_count, 1 + log.session_count // max(shard_count, 1)))
        count = np.count_nonzero(totals[:, 0])
        rows, positions, sums = np.empty(count, np.int32), np.empty(count, np.int64), np.empty((4, count))
        _gather_cells(totals, offsets, first, rows, positions, sums)
        return ClickCounts(rows, positions, *sums)

    @property
    def mean_reward_per_click(self) -> float:
        """The mean outcome of a click: its reward, or else 1."""
        return float((self.outcomes.sum() + 1e-9) / (self.clicks.sum() + 1e-9))

    def sum_by_row(self, values: Array, row_count: int) -> Array:
        return ragged.sum_by_code(self.rows, values, row_count)

    def compute_exposure(self, theta: Array, candidates: Candidates) -> Array:
        """[cells] the realised exposure Σ e, for θ by position or by query and position."""
        index = self.positions if theta.ndim == 1 else (candidates.query_of_row[self.rows], self.positions)
        return theta[index] * self.cumulative_continuation

    def select_cells(self, cells: Array) -> ClickCounts:
        return ClickCounts(*(column[cells] for column in vars(self).values()))

    def sample_cells(self, candidates: Candidates, max_cells: int) -> ClickCounts:
        """Return about `max_cells` cells at most. Whole queries are sampled, to keep all positions of an item."""
        if len(self.rows) <= max_cells:
            return self
        draws = np.random.default_rng(0).random(candidates.query_count)[candidates.query_of_row[self.rows]]
        return self.select_cells(np.flatnonzero(draws <= max(max_cells / len(self.rows), draws.min())))


@jit(nogil=True)
def _find_position_ranges(rows: Array, positions: Array, row_count: int) -> tuple[Array, Array]:
    first, last = np.full(row_count, 1 << 20, np.int32), np.full(row_count, -1, np.int32)
    for impression, row in enumerate(rows):
        first[row], last[row] = min(first[row], positions[impression]), max(last[row], positions[impression])
    return first, last


@jit(nogil=True)
def _sum_by_cell(
    offsets: Array,
    session_weights: Array | None,
    rows: Array,
    clicks: Array,
    outcomes: Array,
    continuation_probability: Array,
    cell_offsets: Array,
    bases: Array,
    size: int,
) -> Array:
    totals = np.zeros((size, 4))
    for session in range(len(offsets) - 1):
        cumulative_continuation = weight = 1.0 if session_weights is None else session_weights[session]
        for impression in range(offsets[session], offsets[session + 1]):
            cell = bases[rows[impression]] + cell_offsets[impression]
            totals[cell, 0] += weight
            totals[cell, 1] += clicks[impression]
            totals[cell, 2] += outcomes[impression]
            totals[cell, 3] += cumulative_continuation
            cumulative_continuation *= continuation_probability[rows[impression]]
    return totals


@jit(nogil=True)
def _gather_cells(totals: Array, offsets: Array, first: Array, rows: Array, positions: Array, columns: Array) -> None:
    count = 0
    for row in range(len(first)):
        for cell in range(offsets[row], offsets[row + 1]):
            if totals[cell, 0]:
                rows[count], positions[count] = row, first[row] + cell - offsets[row]
                for column in range(4):
                    columns[column, count] = totals[cell, column]
                count += 1
