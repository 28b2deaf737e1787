"""Click counts by item and position band, in blocks of queries for the jackknife."""

from dataclasses import dataclass, replace

import numpy as np

from cltr.click_models.counts import ClickCounts
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array

BLOCK_COUNT = 40  # of the jackknife
MIN_CLUSTER_COUNT = 20  # with fewer queries, the between-query variance is too noisy for intervals
_UNBANDED_POSITIONS = 50
_BAND_GROWTH = 1.15
_MIN_SAMPLED_QUERIES = 500


@dataclass(frozen=True, eq=False)
class PositionCells:
    """One cell for each (item, band) pair in the log. An item is a (query, item) pair, unless no query repeats."""

    items: Array  # dense codes, ascending
    bands: Array
    impressions: Array
    clicks: Array
    blocks: Array  # dense codes below BLOCK_COUNT; the cells of one item share a block
    band_of_position: Array

    @staticmethod
    def from_log(candidates: Candidates, log: ClickLog) -> PositionCells:
        counts = ClickCounts.from_log(log, candidates.row_count)
        band_of_position = assign_position_bands(counts.positions)
        band_count = band_of_position.max() + 1
        item_of_row, block_of_row = group_items(candidates, log)
        keys = item_of_row[counts.rows] * band_count + band_of_position[counts.positions]
        keys, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return PositionCells(
            items=renumber_densely(keys // band_count),
            bands=keys % band_count,
            impressions=np.bincount(inverse, counts.impressions),
            clicks=np.bincount(inverse, counts.clicks),
            blocks=renumber_densely(block_of_row[counts.rows[first_indices]]) % BLOCK_COUNT,
            band_of_position=band_of_position,
        )

    @property
    def band_count(self) -> int:
        return int(self.band_of_position.max()) + 1

    def select_moved_items(self) -> PositionCells:
        """The cells of items that appeared in more than one band."""
        kept = np.bincount(self.items)[self.items] > 1
        return replace(
            self,
            items=renumber_densely(self.items[kept]),
            bands=self.bands[kept],
            impressions=self.impressions[kept],
            clicks=self.clicks[kept],
            blocks=renumber_densely(self.blocks[kept]),
        )


def assign_position_bands(positions: Array) -> Array:
    """[depth] the band of each position, and -1 at a gap.

    The first 50 positions have a band each. Deeper ones see few clicks, so they share bands of growing width.
    """
    shown = np.bincount(positions) > 0
    indices = np.arange(len(shown))
    deep = _UNBANDED_POSITIONS + np.log(np.maximum(indices / _UNBANDED_POSITIONS, 1)) // np.log(_BAND_GROWTH)
    bands = np.full(len(shown), -1)
    bands[shown] = renumber_densely(np.minimum(indices, deep).astype(np.int64)[shown])
    return bands


def group_items(candidates: Candidates, log: ClickLog) -> tuple[Array, Array]:
    """Return [rows] codes of the rows that share one relevance, and [rows] codes of clusters with correlated errors."""
    sessions = count_sessions_by_query(candidates, log)
    if sessions.max() <= 1:
        return candidates.item_codes, candidates.item_codes
    if np.count_nonzero(sessions) < MIN_CLUSTER_COUNT:
        return candidates.pair_codes, candidates.pair_codes
    return candidates.pair_codes, candidates.query_codes[candidates.query_of_row]


def cluster_sessions(candidates: Candidates, log: ClickLog) -> Array:
    """[sessions] dense codes of the query ids, or of the sessions where queries are few."""
    queries = renumber_densely(candidates.query_codes[log.queries])
    return queries if queries.max() + 1 >= MIN_CLUSTER_COUNT else np.arange(log.session_count)


def count_sessions_by_query(candidates: Candidates, log: ClickLog) -> Array:
    """The number of sessions for each query code."""
    return np.bincount(candidates.query_codes, np.bincount(log.queries, minlength=candidates.query_count))


def sample_whole_queries(candidates: Candidates, log: ClickLog, max_impressions: int) -> ClickLog:
    """Return about `max_impressions` at most. Queries are dropped before sessions: repeats identify the curve."""
    if len(log.rows) <= max_impressions:
        return log
    sessions, share = count_sessions_by_query(candidates, log), max_impressions / len(log.rows)
    draws = np.random.default_rng(0).random(len(sessions))
    kept_queries = draws < max(share, _MIN_SAMPLED_QUERIES / np.count_nonzero(sessions))
    kept = np.flatnonzero(kept_queries[candidates.query_codes][log.queries])
    count = min(len(kept), max(1, int(share * log.session_count)))
    return log.select_sessions(kept[np.linspace(0, len(kept) - 1, count).astype(np.int64)])


def renumber_densely(codes: Array) -> Array:
    """Renumber non-negative codes from 0 without gaps, in their order."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
