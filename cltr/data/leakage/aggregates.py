"""Tests for aggregates, such as a same-day click rate, that include the click of their own row."""

import numpy as np
from scipy.special import bdtr, chdtr

from cltr.data.leakage.outcomes import MAX_P_VALUE
from cltr.data.ragged import Array

MAX_DISPERSION = 0.25
MAX_SESSION_DISPERSION = 0.02
MAX_TIE_RATE = 0.35  # of two independent counts with a variance above 1.5


def is_underdispersed(keys: Array, ranks: Array, outcomes: Array) -> bool:
    """Whether a column predicts the outcomes of each (key, value) group more closely than sampling noise allows.

    A group's observations come from different sessions, so under a pre-click column they are independent: the means
    of two groups with adjacent values differ by at least their standard errors. An aggregate of them fixes the mean
    or the sum.

    Args:
        keys: [observations] dense codes of the item or the query.
        ranks: [observations] dense ranks of the column.
        outcomes: [observations] clicks, or click rates of sessions.
    """
    key_count = keys.max() + 1
    codes, groups, sizes = np.unique(ranks * key_count + keys, return_inverse=True, return_counts=True)
    sums, squares = (np.bincount(groups, weights)[sizes > 1] for weights in (outcomes, outcomes**2))
    group_ranks, sizes = codes[sizes > 1] // key_count, sizes[sizes > 1]
    variances = (squares - sums**2 / sizes) / (sizes - 1)
    has_tied_sums = _are_sums_tied(sums, variances * sizes, group_ranks)
    return has_tied_sums or _are_means_underdispersed(sums / sizes, variances, sizes)


def _are_means_underdispersed(means: Array, variances: Array, sizes: Array) -> bool:
    """A chi-squared test on the differences between adjacent [groups]."""
    weights, errors = 1 / (1 / sizes[1:] + 1 / sizes[:-1]), variances / sizes
    expected = weights * (errors[1:] + errors[:-1])
    if expected.sum() < 1e-9:
        return False
    dispersion = weights @ np.diff(means) ** 2 / expected.sum()
    degrees_of_freedom = expected.sum() ** 2 / (expected @ expected) / 2  # adjacent differences share a group
    return bool(
        dispersion < MAX_DISPERSION
        and chdtr(degrees_of_freedom, dispersion * degrees_of_freedom) < MAX_P_VALUE
        # Each value of a running count ends at a click, which lowers the dispersion but does not predict the mean.
        and compute_unexplained_share(means) < MAX_DISPERSION
    )


def _are_sums_tied(sums: Array, sum_variances: Array, ranks: Array) -> bool:
    """A binomial test on how often adjacent [groups] with one value have equal sums, although those are noisy."""
    is_compared = (np.diff(ranks) == 0) & (sums[:-1] > 1) & (sum_variances[:-1] > 1.5)
    differs = np.diff(sums)[is_compared] != 0
    return bool(2 * differs.sum() < len(differs) and bdtr(differs.sum(), len(differs), 1 - MAX_TIE_RATE) < MAX_P_VALUE)


def is_session_click_count(ranks: Array, click_counts: Array) -> bool:
    """Whether [sessions] `ranks` determine `click_counts`, in enough sessions to be significant."""
    if len(ranks) - np.bincount(click_counts).max() < 20:
        return False
    return compute_unexplained_share(click_counts[np.argsort(ranks, kind="stable")]) < MAX_SESSION_DISPERSION


def compute_unexplained_share(values: Array) -> float:
    """Return half the von Neumann ratio: near 1 for `values` in random order, near 0 for a smooth sequence."""
    variance = values.var()
    return float(np.mean(np.diff(values) ** 2) / (2 * variance)) if variance > 1e-12 else 1.0
