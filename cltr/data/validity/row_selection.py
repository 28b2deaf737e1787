"""Detecting rows that were logged because of the clicks: truncated lists, sampled negatives and clicks alone.

List length is confounded with the click rate by the query and the device. So each test either compares sessions of
one query, or compares two adjacent rows of one session, and it rejects only above a minimum odds ratio.
"""

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.factorizer import Factorizer, combine_keys
from cltr.data.ragged import Array

MIN_Z_SCORE = 4.5
MAX_CLICK_RATE = 0.98
MIN_ROW_COUNT = 20
# A list may end up to this many rows after the click that ended it.
MAX_LAG = 5
# Valid logs reach these odds ratios if examination (the first) or the click rate (the second) varies with the length.
ADJACENT_ODDS_RATIO, LEVEL_ODDS_RATIO = 1.25, 5.0
# Users who stop at their first click never continue past a clicked row. Clicks at adjacent rows are then compared with
# this many pseudo-counts of a flat curve.
PSEUDO_COUNT = 5.0
# A log cut at the page of its last click has a click on nearly every last page of at most this size.
MIN_CLICKED_PAGE_SHARE, MAX_PAGE_SIZE = 0.9, 100
MAX_SAMPLED_PRESENCE = 0.9


def has_only_clicked_rows(log: ClickLog) -> bool:
    """Return whether nearly every impression of `log` is clicked."""
    return len(log.clicks) >= MIN_ROW_COUNT and bool(log.clicks.mean() > MAX_CLICK_RATE)


def has_click_dependent_length(log: ClickLog, candidates: Candidates) -> bool:
    """Test whether the hazard that a list ends at a row depends on the clicks at and above that row."""
    lengths = np.diff(log.offsets)
    if lengths.min() == lengths.max():
        return False
    is_last = np.zeros(len(log.rows), bool)
    is_last[log.offsets[1:] - 1] = True
    ranks, sessions = ragged.get_local_indices(log.offsets), log.session_of_impression
    clicks_so_far = ragged.compute_exclusive_cumsum(log.clicks.astype(np.int32), log.offsets) + log.clicks
    has_click = clicks_so_far[is_last] > 0
    groups = _group_sessions(log, candidates)
    by_query = Factorizer().encode_keys(combine_keys(groups[sessions], log.positions))[0]

    # One session for each query and length, so that a frequent query with a fixed ranking counts once.
    clicked = np.flatnonzero(has_click)
    is_representative = np.zeros(log.session_count, bool)
    is_representative[clicked[Factorizer().encode_keys(combine_keys(groups[clicked], lengths[clicked]))[1]]] = True

    # In a log of clicked sessions alone, a list cannot end before its first click, whatever sets its length.
    is_filtered = has_click.mean() > MAX_CLICK_RATE
    z_scores = [0.0 if is_filtered else _test_odds_ratio(by_query, is_last, clicks_so_far > 0, LEVEL_ODDS_RATIO)]
    for lag in range(min(MAX_LAG + 1, lengths.max() - 1)):
        is_clicked = np.roll(log.clicks, lag)
        rows = np.flatnonzero((ranks > lag) & (is_clicked != np.roll(log.clicks, lag + 1)))
        z_scores.append(_test_odds_ratio(by_query[rows], is_last[rows], is_clicked[rows], ADJACENT_ODDS_RATIO))
        # Nothing continues past the deepest position.
        rows = rows[is_representative[sessions[rows]] & (log.positions[rows] < log.depth - 1)]
        z_scores.append(
            _test_odds_ratio(log.positions[rows], is_last[rows], is_clicked[rows], ADJACENT_ODDS_RATIO, PSEUDO_COUNT)
        )
    return max(z_scores) > MIN_Z_SCORE or _ends_with_clicked_page(log, ranks)


def has_sampled_negatives(log: ClickLog) -> bool:
    """Test whether clicked rows were kept and the others subsampled.

    With a sampling rate s, a position is logged with probability s + (1 − s) · its click rate. Uniform sampling of
    rows gives the same probability everywhere, and adverts leave some position that is always logged.
    """
    last_positions = log.positions[log.offsets[1:] - 1]
    is_interior = log.positions < ragged.repeat_segments(last_positions, log.offsets)
    session_counts = log.session_count - np.cumsum(np.bincount(last_positions))
    is_tested = session_counts >= MIN_ROW_COUNT
    row_counts, click_counts = (
        np.bincount(log.positions[mask], minlength=log.depth)[is_tested]
        for mask in (is_interior, is_interior & log.clicks)
    )
    session_counts = session_counts[is_tested]
    presence, click_rates = row_counts / session_counts, click_counts / session_counts
    if len(presence) < 3 or presence.max() > MAX_SAMPLED_PRESENCE or not row_counts.any():
        return False
    deviations = click_rates - np.average(click_rates, weights=session_counts)
    mean_presence = np.average(presence, weights=session_counts)
    variance = mean_presence * (1 - mean_presence) * (session_counts @ deviations**2)
    return bool(row_counts @ deviations > MIN_Z_SCORE * np.sqrt(variance))


def _ends_with_clicked_page(log: ClickLog, ranks: Array) -> bool:
    """Whether, for some page size, the longer lists have a click in their last page more often than in their first."""
    lengths, starts = np.diff(log.offsets), log.offsets[:-1]
    rows_above, rows_below = (
        np.minimum.reduceat(np.where(log.clicks, distances, MAX_PAGE_SIZE), starts)
        for distances in (ranks, ragged.repeat_segments(lengths, log.offsets) - 1 - ranks)
    )
    for page_size in range(1, min(lengths.max(), MAX_PAGE_SIZE + 1)):
        in_first, in_last = (distances[lengths > page_size] < page_size for distances in (rows_above, rows_below))
        z_score = (in_last.sum() - in_first.sum()) / np.sqrt(max((in_last != in_first).sum(), 1))
        if in_last.mean() >= MIN_CLICKED_PAGE_SHARE and z_score > MIN_Z_SCORE:
            return True
    return False


def _group_sessions(log: ClickLog, candidates: Candidates) -> Array:
    """Return [sessions] codes that are equal for sessions of one query, by the finest key that recurs."""
    query_codes = candidates.query_codes[log.queries]
    for codes in (log.queries, query_codes):
        if (np.bincount(codes)[codes] > 1).mean() > 0.5:
            return codes
    # Without a query column, lists that start with the same item are treated as one query.
    return candidates.item_codes[log.rows[log.offsets[:-1]]]


def _test_odds_ratio(
    strata: Array, has_ended: Array, is_clicked: Array, odds_ratio: float, pseudo_count: float = 0.0
) -> float:
    """The z-score against a common `odds_ratio` of stratified 2 × 2 tables (Mantel-Haenszel, with Sato's variance).

    `pseudo_count` is added to both cells of the lists that continue.
    """
    cells = 4 * strata.astype(np.int64) + 2 * has_ended + is_clicked
    tables = np.bincount(cells, minlength=4 * (int(strata.max(initial=0)) + 1)).reshape(-1, 4).astype(np.float64)
    tables[:, :2] += pseudo_count
    totals = np.maximum(tables.sum(axis=1), 1)
    neither, clicked_only, ended_only, both = tables.T
    concordant, discordant = both * neither / totals, clicked_only * ended_only / totals
    variance = (concordant * (clicked_only + ended_only + 1) + discordant * (both + neither + 1)) / totals
    return float((concordant.sum() - odds_ratio * discordant.sum()) / np.sqrt(odds_ratio * variance.sum() + 1e-12))
