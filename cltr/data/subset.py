"""Restricting candidates to the queries of a log."""

from dataclasses import replace

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array


def restrict_candidates(candidates: Candidates, log: ClickLog) -> tuple[Candidates, ClickLog, Array]:
    """Return the logged queries' candidates, `log` reindexed to them, and [rows] each new row's original index."""
    is_logged = np.bincount(log.queries, minlength=candidates.query_count) > 0
    if is_logged.all():
        return candidates, log, np.arange(candidates.row_count)
    queries = np.flatnonzero(is_logged)
    rows, offsets = ragged.select_segments(candidates.offsets, queries)

    def gather_optional(values: Array | None, index: Array) -> Array | None:
        return None if values is None else values[index]

    subset = replace(
        candidates,
        feature_row_indices=rows if candidates.feature_row_indices is None else candidates.feature_row_indices[rows],
        offsets=offsets,
        query_ids=candidates.query_ids.gather(queries),
        item_ids=candidates.item_ids.gather(rows),
        labels=gather_optional(candidates.labels, rows),
        logging_scores=gather_optional(candidates.logging_scores, rows),
        target_scores=gather_optional(candidates.target_scores, rows),
        contexts=gather_optional(candidates.contexts, queries),
        input_order=None,
    )
    new_rows = np.cumsum(is_logged[candidates.query_of_row], dtype=np.int32) - 1
    new_queries = np.cumsum(is_logged, dtype=np.int32) - 1
    return subset, replace(log, queries=new_queries[log.queries], rows=new_rows[log.rows]), rows
