"""Ranking metrics on relevance labels.

`scores` and `gains` have shape [items] and are grouped by query. `offsets` [queries + 1] holds each query's start.
"""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from cltr.data import ragged
from cltr.data.ragged import Array

NDCG_DEPTH = 10

RankingMetrics = TypedDict(
    "RankingMetrics", {"ndcg@10": float, "dcg": float, "avg_rank": float, "queries": int, "left_out": int}
)


def compute_discounts(ranks: Array) -> Array:
    """Compute the DCG discount 1 / log2(2 + rank) of zero-based `ranks`."""
    return 1 / np.log2(2.0 + ranks)


def compute_ideal_dcg(gains: Array, offsets: Array) -> Array:
    """Compute the [queries] DCG@10 of the items sorted by `gains`."""
    ranks = ragged.compute_ranks(gains, offsets)
    return ragged.sum_segments(gains * compute_discounts(ranks) * (ranks < NDCG_DEPTH), offsets)


def compute_ndcg(scores: Array, gains: Array, offsets: Array) -> Array:
    """Compute the [queries] nDCG@10, which is NaN for a query with one item or no relevant item."""
    return _compute_query_ndcg(_TieGroups(scores, offsets), gains, offsets)


def compute_ranking_metrics(scores: Array, gains: Array, offsets: Array) -> RankingMetrics:
    """Compute the mean nDCG@10 over queries, and the gain-weighted mean discount (`dcg`) and rank over items.

    Queries with one item or no relevant item are excluded: `left_out` counts them, and `queries` counts the rest.
    """
    ties = _TieGroups(scores, offsets)
    query_ndcg = _compute_query_ndcg(ties, gains, offsets)
    is_included = ~np.isnan(query_ndcg)
    query_count, excluded_count = int(is_included.sum()), int((~is_included).sum())
    if not is_included.any():
        return {"ndcg@10": np.nan, "dcg": np.nan, "avg_rank": np.nan, "queries": 0, "left_out": excluded_count}
    gains = gains * ragged.repeat_segments(is_included, offsets)
    return {
        "ndcg@10": float(query_ndcg[is_included].mean()),
        "dcg": float(np.average(ties.average_over_ties(compute_discounts), weights=gains)),
        "avg_rank": float(np.average(ties.average_over_ties(lambda ranks: ranks + 1.0), weights=gains)),
        "queries": query_count,
        "left_out": excluded_count,
    }


class _TieGroups:
    def __init__(self, scores: Array, offsets: Array) -> None:
        order, self._ranks = ragged.argsort_descending(scores, offsets), ragged.get_local_indices(offsets)
        self._group_by_rank = np.cumsum((self._ranks == 0) | (scores[order] != np.roll(scores[order], 1))) - 1
        self._group_by_item = self._group_by_rank[ragged.invert_permutation(order)]

    def average_over_ties(self, rank_function: Callable[[Array], Array]) -> Array:
        """Apply `rank_function` to zero-based ranks and average within ties, so that row order has no effect."""
        sums = np.bincount(self._group_by_rank, rank_function(self._ranks))
        return (sums / np.bincount(self._group_by_rank))[self._group_by_item]


def _compute_query_ndcg(ties: _TieGroups, gains: Array, offsets: Array) -> Array:
    ideal_dcg = compute_ideal_dcg(gains, offsets)
    discounts = ties.average_over_ties(lambda ranks: compute_discounts(ranks) * (ranks < NDCG_DEPTH))
    is_defined = (ideal_dcg > 0) & (np.diff(offsets) > 1)
    return ragged.sum_segments(gains * discounts, offsets) / np.where(is_defined, ideal_dcg, np.nan)
