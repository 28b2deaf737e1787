"""Tests for columns that were set after the click of their impression or session."""

import numpy as np
from scipy.special import bdtr

from cltr.data.leakage.sample import ImpressionSample, RankedColumn
from cltr.data.ragged import Array

MAX_LOST_CLICK_SHARE = 0.02  # of an outcome's rows; click events get lost
MIN_UNCLICKED_ROWS = 20  # with fewer, a feature may have one nonzero value on all of them by chance
MIN_PURE_ROWS = 30
MIN_Z_SCORE = 4
MIN_ODDS_RATIO = 10  # of a click, between the selected and the other impressions
MAX_P_VALUE = 1e-6
MAX_SPARSE_P_VALUE = 0.002


def is_set_only_on_clicks(sample: ImpressionSample, column: RankedColumn, sparse_column_count: int) -> bool:
    """Whether the impressions that differ from a placeholder, such as 0, NaN or -1, are almost all clicked.

    Args:
        sparse_column_count: the Bonferroni factor, for columns whose few values may all be clicked by chance.
    """
    unclicked_count = np.count_nonzero(~sample.clicks)
    placeholder = np.bincount(column.ranks[~sample.clicks]).argmax()
    is_zero = np.nan_to_num(column.distinct) == 0
    if not is_zero[placeholder] and unclicked_count < MIN_UNCLICKED_ROWS:
        return False
    is_zero_placeholder = is_zero[placeholder] and not column.is_category
    masks = [~is_zero[column.ranks]] if is_zero_placeholder and is_zero.sum() > 1 else []
    for is_selected in [column.ranks != placeholder, *masks]:
        click_count, lost_count = (np.count_nonzero(is_selected & clicks) for clicks in (sample.clicks, ~sample.clicks))
        if not click_count or lost_count > MAX_LOST_CLICK_SHARE * min(click_count, unclicked_count):
            continue
        p_value = np.prod(sample.expected_clicks[is_selected & sample.clicks])
        # A tiny log gives no significance, but a column that selects many of its clicks would dominate a model.
        is_significant = p_value * sparse_column_count < MAX_SPARSE_P_VALUE or 5 * click_count >= sample.clicks.sum()
        if is_significant and not _is_navigational(sample, is_selected):
            return True
    return False


def is_post_click(sample: ImpressionSample, column: RankedColumn) -> bool:
    """Whether some values select impressions whose click rate exceeds what examination allows at lower positions.

    A pre-click feature changes relevance only, so the click rate of the impressions that it selects falls with the
    position. A post-click column selects an equal share of the clicks at each position, and their rate does not fall.
    """
    cells = 2 * sample.is_lower + sample.clicks
    totals, counts = np.bincount(cells, minlength=4).reshape(2, 2), column.count_by_subset(cells, 4).reshape(-1, 2, 2)
    unclicked, clicked = counts[..., 0], counts[..., 1]  # [subsets, (top, lower)]
    click_counts, lost_counts = clicked.sum(axis=1), unclicked.sum(axis=1)
    click_share = click_counts / totals[:, 1].sum()

    overall_decay, overall_error = _compute_decay(totals[:, 1], totals.sum(axis=1))
    subset_decay, subset_error = _compute_decay(clicked, clicked + unclicked)
    # The odds that a click is selected: a strong feature that the logging policy ranks by has higher odds on top.
    odds = (clicked + 0.5) / (totals[:, 1] - clicked + 0.5)
    odds_decay = np.abs(np.log(odds[:, 0] / odds[:, 1]))
    odds_error = np.sqrt(((1 + odds) / (clicked + 0.5)).sum(axis=1))
    has_constant_odds = (odds_decay < 0.35 * overall_decay) & (odds_decay + 3 * odds_error < 0.8 * overall_decay)
    ignores_examination = (
        (overall_decay > max(0.2, MIN_Z_SCORE * overall_error))
        & (subset_decay < 0.4 * overall_decay)
        & (subset_decay + MIN_Z_SCORE * subset_error < 0.7 * overall_decay)
        & (has_constant_odds | (click_share > 0.98))
        & (clicked.min(axis=1) >= 10)
        & (odds > MIN_ODDS_RATIO * (unclicked + 0.5) / (totals[:, 0] - unclicked + 0.5)).all(axis=1)
    )
    max_lost_counts = MAX_LOST_CLICK_SHARE * np.minimum(click_counts, totals[:, 0].sum())
    is_pure = (lost_counts <= max_lost_counts) & (click_counts >= MIN_PURE_ROWS)
    for subset in np.flatnonzero(ignores_examination | is_pure):
        is_selected = column.bin_subsets[subset][column.bins]
        stability = sample.classify_stability(is_selected, is_selected)
        is_always_clicked = not lost_counts[subset] and click_counts[subset] >= 3 * MIN_PURE_ROWS
        if stability == "stable" or (
            stability == "varying" and not is_always_clicked and _is_click_history(sample, is_selected)
        ):
            continue
        # The odds are uninformative if all clicks are selected. The other rows must then be constant ("not viewed").
        if ignores_examination[subset] and (has_constant_odds[subset] or np.ptp(column.ranks[~is_selected]) == 0):
            return True
        # The tail of a strong feature may be pure where all is examined. An outcome is pure up to its placeholder.
        is_point_mass = np.ptp(column.ranks[is_selected]) == 0 and stability == "varying"
        if is_pure[subset] and (click_share[subset] > 0.8 or (is_point_mass and not lost_counts[subset])):
            p_value = bdtr(int(lost_counts[subset]), is_selected.sum(), 1 - sample.expected_clicks[is_selected].mean())
            if p_value < MAX_P_VALUE and not _is_navigational(sample, is_selected):
                return True
    return False


def is_session_outcome(sample: ImpressionSample, column: RankedColumn) -> bool:
    """Whether some values of a session-level column guarantee a click.

    A pre-click feature can do so only by making clicks much more frequent or earlier. A session's outcome leaves the
    sessions that it selects looking like the other sessions with a click.
    """
    starts = sample.offsets[:-1]
    click_counts = np.add.reduceat(sample.clicks, starts, dtype=int)
    has_click = click_counts > 0
    first_clicks = np.minimum.reduceat(np.where(sample.clicks, sample.positions + 1, len(sample.rows)), starts)
    statistics = [~has_click, has_click, click_counts, has_click * first_clicks, first_clicks == 1]
    session_bins, bin_count = column.bins[starts], column.bin_subsets.shape[1]
    by_bin = np.stack([np.bincount(session_bins, weights, bin_count) for weights in statistics])
    selected = by_bin @ column.bin_subsets.T  # [statistics, subsets]
    others = by_bin.sum(axis=1, keepdims=True) - selected
    ratios = (selected[2:4] + 1) / (selected[1] + 1) / ((others[2:4] + 1) / (others[1] + 1))
    has_typical_clicks = (np.abs(np.log(ratios)) < np.log(1.4)).all(axis=0) & (selected[4] < 0.75 * selected[1])
    guarantees_click = (
        (selected[0] <= MAX_LOST_CLICK_SHARE * selected[1])
        & (bdtr(selected[0].astype(int), selected[:2].sum(axis=0).astype(int), 0.1) < MAX_P_VALUE)
        & (others[0] > 0.25 * others[1])
        & (has_typical_clicks | (others[1] <= 0.01 * np.minimum(others[0], selected[1])))
    )
    masks = (subset[column.bins] for subset in column.bin_subsets[guarantees_click & (others[0] >= MIN_UNCLICKED_ROWS)])
    return any(sample.classify_stability(is_selected, is_selected) != "stable" for is_selected in masks)


def _is_click_history(sample: ImpressionSample, is_selected: Array) -> bool:
    """Whether `is_selected` predicts other impressions of its (query, item) as well as its own impression.

    A historical click rate does. It includes examination, so its click rate is flat across positions too.
    """
    is_lower_click = sample.clicks & sample.is_lower
    return any(
        np.sum(is_lower_click[current] & is_selected[current] & ~is_selected[other])
        < 2.5 * np.sum(is_lower_click[current] & ~is_selected[current] & is_selected[other])
        for current, other in (sample.repeats, sample.repeats[::-1])
    )


def _is_navigational(sample: ImpressionSample, is_selected: Array) -> bool:
    """Whether `is_selected` is constant for each (query, item), or its clicks rank higher than the other clicks."""
    if sample.classify_stability(is_selected, is_selected) == "stable":
        return True
    selected, others = (sample.is_lower[sample.clicks & mask] for mask in (is_selected, ~is_selected))
    if not len(others):
        return False
    lower_share = sample.is_lower[sample.clicks].mean()
    error = np.sqrt(lower_share * (1 - lower_share) * (1 / len(selected) + 1 / len(others)))
    return bool(selected.mean() < min(0.25 * others.mean(), others.mean() - 3 * error))


def _compute_decay(events: Array, trials: Array) -> tuple[Array, Array]:
    """Return log(top rate / lower rate) and its standard error, from [..., (top, lower)] counts."""
    events, trials = events + 0.5, trials + 1
    log_rates = np.log(events / trials)
    return log_rates[..., 0] - log_rates[..., 1], np.sqrt((1 / events - 1 / trials).sum(axis=-1))
