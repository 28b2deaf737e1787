"""The candidates on which a target is evaluated when the catalogue was sampled."""

from dataclasses import replace

import numpy as np

from cltr.data.candidates import Candidates
from cltr.data.item_catalogue import find_top_items, select_items
from cltr.data.ragged import Array
from cltr.policies.factories import PolicyFactory
from cltr.ranking.ranker import Ranker
from cltr.workflows.source import ClickSource


def add_target_items(source: ClickSource, policy: PolicyFactory, ranker: Ranker | None = None) -> ClickSource:
    """Replace a sample of the catalogue by every item that the target can show. Other sources are returned unchanged.

    Args:
        source: The log and its candidates.
        policy: `target.policy`. A stochastic policy can show any item, and raises InputError past the row limit.
        ranker: The target's model, or None for `target.column`.
    """
    candidates = source.candidates
    if candidates.catalogue is None:
        return source

    def score_rows(rows: Candidates) -> Array:
        scores = rows.target_scores if ranker is None else ranker.score_rows(rows)
        assert scores is not None
        return scores

    if policy.shows_only_top_items:
        items = find_top_items(candidates, score_rows, source.log.depth)
    else:
        item_count = candidates.catalogue.row_count
        items = np.broadcast_to(np.arange(item_count), (candidates.query_count, item_count))
    dataset = source.dataset
    assert dataset.log is not None
    candidates, new_rows = select_items(candidates, dataset.log, items, source=dataset.ingestion_report.source)
    whole_log, log = (replace(each, rows=new_rows[each.rows]) for each in (dataset.log, source.log))
    return replace(source, dataset=replace(dataset, candidates=candidates, log=whole_log), log=log)
