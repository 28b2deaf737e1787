"""Permutation feature importance, measured on ranks so that it needs no labels."""

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.ranking.ranker import Ranker

_MAX_CELLS = 100_000_000  # features × rows × columns, to which the run time is proportional
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 200, 2000
_ROWS_PER_QUERY = 20  # exceeded only if there are too few queries to fill the sample


def compute_permutation_importance(ranker: Ranker, candidates: Candidates, queries: Array) -> dict[str, float]:
    """Compute each feature's share of the rank displacement caused by permuting one feature at a time.

    Args:
        ranker: The ranker to analyse.
        candidates: The rows to sample from.
        queries: Indices or a [queries] mask of the queries to use.

    Returns:
        Shares by feature name, in descending order. They sum to 1, or are all 0 if no permutation changes a rank.
    """
    preprocessor, rng = ranker.preprocessor, np.random.default_rng(0)
    names = preprocessor.feature_names
    sample_size = int(
        np.clip(_MAX_CELLS // max(len(names) * preprocessor.width, 1), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    )
    rows, offsets = _sample_rows(candidates, queries, sample_size, rng)
    if not len(rows):
        return dict.fromkeys(names, 0.0)
    matrix = preprocessor.transform(candidates, rows)
    shuffled = matrix[rng.permutation(len(rows))]
    baseline_ranks = ragged.compute_ranks(ranker.model(matrix).astype(np.float64), offsets)
    column_features = np.array([column.feature for column in preprocessor.columns])
    displacements = {}
    for name in names:
        columns = np.flatnonzero(column_features == name)
        original, matrix[:, columns] = matrix[:, columns], shuffled[:, columns]
        permuted_ranks = ragged.compute_ranks(ranker.model(matrix).astype(np.float64), offsets)
        displacements[name] = int(np.abs(permuted_ranks - baseline_ranks).sum())
        matrix[:, columns] = original
    total = sum(displacements.values()) or 1
    return {name: displacements[name] / total for name in sorted(names, key=lambda name: -displacements[name])}


def _sample_rows(
    candidates: Candidates, queries: Array, sample_size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return at most `sample_size` row indices, grouped into short lists, and the offsets of the lists."""
    is_selected = np.zeros(candidates.query_count, bool)
    is_selected[queries] = True
    queries = np.flatnonzero(is_selected)
    rankable_queries = queries[candidates.sizes[queries] > 1]
    if not len(rankable_queries):
        # Every query has one item, so group the rows into artificial lists.
        rows, _ = ragged.select_segments(candidates.offsets, rng.permutation(queries)[:sample_size])
        return rows, np.append(np.arange(0, len(rows), _ROWS_PER_QUERY), len(rows))
    rankable_queries = rng.permutation(rankable_queries)[:sample_size]
    sizes = np.minimum(candidates.sizes[rankable_queries], max(_ROWS_PER_QUERY, sample_size // len(rankable_queries)))
    sizes = sizes[np.cumsum(sizes) <= sample_size]
    sampled_rows = [
        candidates.offsets[query] + rng.choice(candidates.sizes[query], size, replace=False)
        for query, size in zip(rankable_queries, sizes, strict=False)
    ]
    return np.concatenate(sampled_rows), ragged.compute_offsets(sizes)
