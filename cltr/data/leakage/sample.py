"""The impressions that the leakage tests read, and one column's values on them."""

from functools import cached_property
from typing import Literal

import numpy as np

from cltr.data import ids, ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.data.table.event_columns import UNSHOWN

MIN_REPEATS = 10
MIN_STABLE_AGREEMENT = 0.95
TOP_CLICK_SHARE = 0.35
_TAIL_QUANTILES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5])
_QUANTILES = np.append(_TAIL_QUANTILES, 1 - _TAIL_QUANTILES)
MAX_CATEGORY_BINS = 32

type Stability = Literal["stable", "varying", "unknown"]


class ImpressionSample:
    """The shown impressions of whole sessions. Arrays have shape [impressions] unless stated otherwise.

    Args:
        log: the sampled sessions.
        query_keys: [rows] uint64 key of each row's query.
        item_keys: [rows] uint64 key of each row's item.
    """

    def __init__(self, log: ClickLog, query_keys: Array, item_keys: Array) -> None:
        is_shown = log.positions != UNSHOWN
        self.rows, self.unshown_rows = log.rows[is_shown], log.rows[~is_shown]
        self.clicks = log.clicks[is_shown]
        self.queries, self.items = query_keys[self.rows], item_keys[self.rows]
        self.positions = np.unique(log.positions[is_shown], return_inverse=True)[1]
        _, self.sessions, self.session_sizes = np.unique(
            log.session_of_impression[is_shown], return_inverse=True, return_counts=True
        )
        self.offsets = ragged.compute_offsets(self.session_sizes)  # [sessions + 1]
        self.position_sizes = np.bincount(self.positions)  # [positions]
        position_clicks = np.bincount(self.positions, self.clicks)
        self.expected_clicks = ((position_clicks + 0.5) / (self.position_sizes + 1))[self.positions]
        self.is_lower = self.positions > np.searchsorted(position_clicks.cumsum(), TOP_CLICK_SHARE * self.clicks.sum())
        self.has_next = self.sessions[1:] == self.sessions[:-1]  # [impressions - 1]

        pairs = ids.hash_columns(self.queries, self.items)
        order = np.argsort(pairs, kind="stable")
        is_repeat = pairs[order[1:]] == pairs[order[:-1]]
        # [2, repeats] consecutive impressions of one (query, item)
        self.repeats = np.stack([order[:-1][is_repeat], order[1:][is_repeat]])

    def classify_stability(self, values: Array, is_selected: Array) -> Stability:
        """Classify whether the `values` of the selected impressions recur on others of their (query, item)."""
        first, second = self.repeats[:, is_selected[self.repeats].any(axis=0)]
        if len(first) < MIN_REPEATS:
            return "unknown"
        if np.mean(values[first] == values[second]) < MIN_STABLE_AGREEMENT:
            return "varying"
        return "stable" if 3 * len(first) >= is_selected.sum() else "unknown"


class RankedColumn:
    """A column's dense ranks, which no increasing transformation changes. NaN has the highest rank.

    Args:
        values: [impressions] numbers, or category indices.
        is_category: whether the order of `values` is arbitrary.
    """

    def __init__(self, values: Array, *, is_category: bool) -> None:
        self.values, self.is_category = values, is_category
        self.distinct, self.ranks, self.counts = np.unique(values, return_inverse=True, return_counts=True)

    @cached_property
    def bins(self) -> Array:
        """[impressions] quantile bins, with a bin of its own for NaN and for each value at a quantile."""
        if self.is_category:
            by_frequency = ragged.invert_permutation(np.argsort(-self.counts, kind="stable"))
            return np.minimum(by_frequency, MAX_CATEGORY_BINS)[self.ranks]
        cumulative = self.counts[~np.isnan(self.distinct)].cumsum()
        edges = np.searchsorted(cumulative, _QUANTILES * cumulative.max(initial=0))
        starts_bin = np.zeros(len(self.counts) + 2, bool)
        starts_bin[edges] = starts_bin[edges + 1] = True
        return (starts_bin.cumsum() - 1)[self.ranks]

    @cached_property
    def bin_subsets(self) -> Array:
        """[subsets, bins] bool masks to test: each bin, each tail of a numeric column, and their complements."""
        subsets = np.eye(self.bins.max() + 1, dtype=bool)
        if not self.is_category:
            lower_tails = np.tri(len(subsets), dtype=bool)
            subsets = np.vstack([subsets, lower_tails])
            if np.isnan(self.distinct[-1]):
                subsets = np.vstack([subsets, lower_tails | subsets[len(lower_tails) - 1]])
        return np.vstack([subsets, ~subsets])

    def count_by_subset(self, cells: Array, cell_count: int) -> Array:
        """Return [subsets, cell_count] contingency counts, given the [impressions] cell indices `cells`."""
        bin_count = self.bin_subsets.shape[1]
        counts = np.bincount(self.bins * cell_count + cells, minlength=bin_count * cell_count)
        return self.bin_subsets @ counts.reshape(bin_count, cell_count).astype(float)
