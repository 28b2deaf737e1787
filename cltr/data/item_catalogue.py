"""A catalogue too large to repeat for each query.

Its items are stored once, and a query's rows are the items that it showed plus a sample of the others. A deterministic
target shows only its top items, so adding those gives it the rankings that it would produce from the whole catalogue.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import combine_keys, split_keys
from cltr.data.limits import check_matrix_size, check_repeated_rows
from cltr.data.ragged import Array


def find_top_items(candidates: Candidates, score: Callable[[Candidates], Array], count: int) -> Array:
    """Return [queries, count] indices into `candidates.catalogue` of each query's highest-scored items.

    Args:
        candidates: Candidates with a `catalogue`.
        score: Returns one score for each row of its argument.
        count: The number of items for each query. Ties keep the catalogue's order.
    """
    assert candidates.catalogue is not None
    items, top_items = np.arange(candidates.catalogue.row_count), []
    for query in range(candidates.query_count if candidates.query_features else 1):
        scores = score(_gather_rows(candidates, np.array([query]), np.array([0, len(items)]), items))
        cutoff = np.partition(scores, -min(count, len(items)))[-min(count, len(items))]
        top_indices = np.flatnonzero(scores >= cutoff)
        top_items.append(top_indices[np.argsort(-scores[top_indices], kind="stable")[:count]])
    return np.broadcast_to(top_items, (candidates.query_count, len(top_items[0])))


def select_items(candidates: Candidates, log: ClickLog, items: Array, *, source: str) -> tuple[Candidates, Array]:
    """Candidates that hold each query's shown items and its `items`, and [rows] each shown row's new index.

    Args:
        candidates: Candidates with a `catalogue`. The result has none.
        log: The sessions whose shown items are kept.
        items: [queries, count] indices into the catalogue.
        source: The log's name, for error messages.
    """
    assert candidates.catalogue is not None
    remedy = "Use target.policy=deterministic, a lower cutoff, or fewer sessions."
    check_repeated_rows(items.size, len(log.rows), source=source, remedy=remedy)
    check_matrix_size(items.size, len(candidates.feature_names), source=source, remedy=remedy)
    indices = candidates.item_ids.cast(pl.Enum(candidates.catalogue.item_ids)).to_physical().to_numpy()
    old_keys = combine_keys(candidates.query_of_row, indices)
    queries = np.arange(candidates.query_count)
    keys = np.union1d(old_keys[log.rows], combine_keys(np.repeat(queries, items.shape[1]), items.ravel()))
    row_queries, row_items = split_keys(keys)
    selected = _gather_rows(candidates, queries, ragged.compute_offsets(np.bincount(row_queries)), row_items)
    return selected, np.searchsorted(keys, old_keys).astype(np.int32)


def _gather_rows(candidates: Candidates, queries: Array, offsets: Array, items: Array) -> Candidates:
    """Return the rows of the catalogue `items`, segmented into `queries` by `offsets`."""
    catalogue = candidates.catalogue
    assert catalogue is not None
    features = catalogue.features.take(items, axis=0)
    remainders = {name: values[items] for name, values in catalogue.remainders.items()}
    first_rows = ragged.repeat_segments(candidates.offsets[queries], offsets)
    for name in candidates.query_features:
        index = candidates.feature_names.index(name)
        features[:, index] = candidates.features[first_rows, index]
        if name in remainders:
            remainders[name] = candidates.remainders[name][first_rows]
    return replace(
        catalogue,
        features=features,
        remainders=remainders,
        offsets=offsets,
        query_ids=candidates.query_ids.gather(queries),
        item_ids=catalogue.item_ids.gather(items),
        target_scores=None if catalogue.target_scores is None else catalogue.target_scores[items],
        contexts=None if candidates.contexts is None else candidates.contexts[queries],
        context_names=candidates.context_names,
    )
