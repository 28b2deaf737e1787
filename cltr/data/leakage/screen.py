"""Running the leakage tests on bounded samples of a log."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from cltr.data import ids
from cltr.data.click_log import ClickLog
from cltr.data.leakage import aggregates, outcomes, positions
from cltr.data.leakage.sample import ImpressionSample, RankedColumn
from cltr.data.ragged import Array
from cltr.data.table.event_columns import UNSHOWN

OUTCOME = "an outcome, set only on clicked rows"
NOISY_OUTCOME = "an outcome or derived from one: it predicts clicks better than examination allows"
SESSION_OUTCOME = "an outcome of the session's clicks"
AGGREGATE = "an aggregate that includes the row's own click"
POSITION = "it restates the position"

SAMPLE_CELLS = 1_500_000
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 10_000, 60_000
RETEST_ROWS, MAX_RETEST_COLUMNS = 400_000, 6
MIN_SAMPLED_ITEMS = 50
MAX_SPARSE_ROWS = 20


def find_leaks(
    log: ClickLog,
    query_keys: Array,
    item_keys: Array,
    get_values: Callable[[str, Array], Array],
    names: Sequence[str],
    *,
    categories: Collection[str] = (),
    test_positions: bool = True,
) -> dict[str, str]:
    """Map each column that leaks the click or the position to the reason.

    Args:
        log: sessions in an order that does not depend on the file's. Positions may be `UNSHOWN`.
        query_keys: [rows] uint64 key of the query of each row that `log.rows` indexes.
        item_keys: [rows] uint64 key of its item.
        get_values: a column's values on the given rows, with NaN where missing.
        names: the columns to test.
        categories: those of `names` whose values are category indices.
        test_positions: whether a proxy of the position counts as a leak.
    """
    if not names:
        return {}
    row_limit = int(np.clip(SAMPLE_CELLS // len(names), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    sample = ImpressionSample(log.sample_sessions(row_limit), query_keys, item_keys)
    if not len(sample.rows):
        return {}
    item_rows, item_codes, item_clicks = _sample_items(log, item_keys, row_limit)
    values = {name: get_values(name, sample.rows) for name in names}
    sparse_count = sum(0 < np.nan_to_num(column).nonzero()[0].size < MAX_SPARSE_ROWS for column in values.values())
    leaks, peak_rates = {}, {}
    for name in names:
        column = RankedColumn(values[name], is_category=name in categories)
        if reason := _test_outcome(sample, column, max(sparse_count, 1)):
            leaks[name] = reason
        elif test_positions and (
            positions.is_position_proxy(sample, column)
            if len(column.counts) > 1
            else positions.is_shown_indicator(column.values, get_values(name, sample.unshown_rows))
        ):
            leaks[name] = POSITION
        elif len(item_rows) and aggregates.is_underdispersed(
            item_codes, np.unique(get_values(name, item_rows), return_inverse=True)[1], item_clicks
        ):
            leaks[name] = AGGREGATE
        else:
            counts = column.count_by_subset(sample.clicks, 2)
            rates = (counts[:, 1] + 0.5) / (counts.sum(axis=1) + 1)
            peak_rates[name] = rates.max(where=counts[:, 0] < MAX_SPARSE_ROWS, initial=0)

    # A rare outcome has too few values in the sample. Its values are mostly clicked, or it has none (a rate of 0.5).
    retest_columns = [name for name in peak_rates if peak_rates[name] > 0.5 or not np.nan_to_num(values[name]).any()]
    if retest_columns and len(log.rows) > row_limit:
        sample = ImpressionSample(log.sample_sessions(RETEST_ROWS), query_keys, item_keys)
        for name in sorted(retest_columns, key=lambda name: (-peak_rates[name], name))[:MAX_RETEST_COLUMNS]:
            column = RankedColumn(get_values(name, sample.rows), is_category=name in categories)
            if reason := _test_outcome(sample, column, max(sparse_count, 1)):
                leaks[name] = reason
    return leaks


def _test_outcome(sample: ImpressionSample, column: RankedColumn, sparse_column_count: int) -> str | None:
    if len(column.counts) == 1 or sample.clicks.all() or not sample.clicks.any():
        return None
    if outcomes.is_set_only_on_clicks(sample, column, sparse_column_count):
        return OUTCOME
    if not sample.has_next.any() or np.diff(column.ranks)[sample.has_next].any():
        return NOISY_OUTCOME if outcomes.is_post_click(sample, column) else None
    starts = sample.offsets[:-1]
    ranks, click_counts = column.ranks[starts], np.add.reduceat(sample.clicks, starts, dtype=int)
    if outcomes.is_session_outcome(sample, column) or aggregates.is_session_click_count(ranks, click_counts):
        return SESSION_OUTCOME
    queries = np.unique(sample.queries[starts], return_inverse=True)[1]
    return AGGREGATE if aggregates.is_underdispersed(queries, ranks, click_counts / sample.session_sizes) else None


def _sample_items(log: ClickLog, item_keys: Array, row_limit: int) -> tuple[Array, Array, Array]:
    """Return the rows, dense item codes and clicks of all shown impressions of a hash-based sample of items."""
    # Hash buckets replace item codes, which avoids sorting an array as long as the log.
    buckets = (ids.mix_bits(item_keys) >> np.uint64(46)).astype(np.int32)
    sizes = sum(np.bincount(buckets[chunk.rows], minlength=1 << 18) for chunk in log.iterate_chunks())
    is_sampled = np.asarray(sizes <= (row_limit // MIN_SAMPLED_ITEMS if len(log.rows) > row_limit else row_limit))
    is_sampled &= np.cumsum(sizes * is_sampled) <= row_limit
    is_sampled_row, rows, clicks = is_sampled[buckets], [], []
    for chunk in log.iterate_chunks():
        is_kept = is_sampled_row[chunk.rows] & (chunk.positions != UNSHOWN)
        rows.append(chunk.rows[is_kept])
        clicks.append(chunk.clicks[is_kept])
    sampled_rows = np.concatenate(rows)
    return sampled_rows, np.unique(item_keys[sampled_rows], return_inverse=True)[1], np.concatenate(clicks) * 1.0
