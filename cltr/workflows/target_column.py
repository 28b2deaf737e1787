"""The leakage check on `target.column`."""

import numpy as np

from cltr.data.leakage.screen import find_leaks
from cltr.errors import InputError
from cltr.workflows.source import ClickSource


def check_target_column(source: ClickSource, column: str) -> None:
    """Raise if the scores in `column` depend on the clicks, since they would look like a perfect ranker.

    Scores that restate the position are allowed: they describe the logging policy.
    """
    candidates, scores = source.candidates, source.candidates.target_scores
    if scores is None:
        return
    query_keys = candidates.query_codes[candidates.query_of_row].astype(np.uint64)
    item_keys = candidates.item_codes.astype(np.uint64)
    if leaks := find_leaks(
        source.log, query_keys, item_keys, lambda _, rows: scores[rows], [column], test_positions=False
    ):
        raise InputError(
            f"target.column={column} is {leaks[column]}. Name a column of scores that were known before the click."
        )
