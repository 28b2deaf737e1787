"""Tests of whether two samples share sessions.

Ids, times and lists can all recur in independent logs. Clicks that recur more closely than sampling allows cannot.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy.special import bdtrc

from cltr.data import ids
from cltr.data.ragged import Array
from cltr.data.session_sample import MASK_BITS, SessionSample

# Maps two [pairs] arrays of click masks to whether each pair agrees. It may omit uninformative pairs.
type Agreement = Callable[[Array, Array], Array]

_MAX_P_VALUE = 1e-5
_PRIOR_AGREEMENT, _PRIOR_PAIRS = 0.7, 10  # assumed for independent sessions where few lists repeat
_PERMUTATIONS = 32
_MIN_Z_SCORE = 4
_MAX_DISPERSION_RATIO = 0.95  # in a large log, weak dependence such as a returning user's habits is significant too


def match_unique_keys(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the indices in `first` and in `second` of the keys that occur exactly once in each."""
    left, right = (
        pl.DataFrame({"key": keys}).with_row_index(name).unique("key", keep="none")
        for name, keys in (("first", first), ("second", second))
    )
    pairs = left.join(right, on="key")
    return pairs["first"].to_numpy(), pairs["second"].to_numpy()


def compare_clicks(original: Array, later: Array) -> Array:
    """For each `original` click mask that has a click, whether `later` has all its clicks. Late clicks only add."""
    return (original & later == original)[original > 0]


def estimate_baseline_agreement(sample: SessionSample, agreement: Agreement) -> float:
    """Return the agreement rate of distinct sessions: the higher of the rates for equal lists and for any pair."""
    same_list = []
    for keys in sample.list_keys.T:
        order = np.argsort(keys, kind="stable")
        masks, repeats = sample.click_masks[order], keys[order[1:]] == keys[order[:-1]]
        same_list.append(agreement(masks[:-1][repeats], masks[1:][repeats]))
    any_list = agreement(sample.click_masks[:-1], sample.click_masks[1:])
    return max(
        (agrees.sum() + _PRIOR_AGREEMENT * _PRIOR_PAIRS) / (len(agrees) + _PRIOR_PAIRS)
        for agrees in (np.concatenate(same_list), any_list)
    )


def exceeds_baseline(agrees: Array, baseline: float) -> bool:
    """Return whether the fraction of true `agrees` is nearer to 1 than to `baseline`, and significantly above it."""
    count = int(agrees.sum())
    return count > len(agrees) * (1 + baseline) / 2 and bdtrc(count - 1, len(agrees), baseline) < _MAX_P_VALUE


class SessionMatcher:
    """Compares the sessions that trained a model with those of an evaluated log, on the positions that both have."""

    def __init__(self, training: SessionSample, evaluated: SessionSample) -> None:
        self.training, self.evaluated = training.restrict_to(evaluated), evaluated.restrict_to(training)
        self._baseline_agreement = estimate_baseline_agreement(self.evaluated, compare_clicks)

    def is_identity(self, training_keys: Array, evaluated_keys: Array) -> bool:
        """Return whether sessions with equal keys ([sessions] each) are the same, based on their clicks."""
        first, second = match_unique_keys(training_keys, evaluated_keys)
        agrees = compare_clicks(self.training.click_masks[first], self.evaluated.click_masks[second])
        return exceeds_baseline(agrees, self._baseline_agreement)

    def find_time_shift(self) -> int | None:
        """Return the seconds added to the training sessions' times, or None if no shift aligns the sessions."""
        training, evaluated = self.training, self.evaluated
        if training.times is None or evaluated.times is None:
            return None
        no_lists = np.zeros(len(training), np.uint32), np.zeros(len(evaluated), np.uint32)
        for training_keys, evaluated_keys in (*zip(training.list_keys.T, evaluated.list_keys.T, strict=True), no_lists):
            # Sessions with a rare combination of list and clicks propose the shift, and all sessions test it.
            first, second = match_unique_keys(
                ids.hash_columns(training_keys, training.click_masks),
                ids.hash_columns(evaluated_keys, evaluated.click_masks),
            )
            shifts, counts = np.unique(evaluated.times[second] - training.times[first], return_counts=True)
            for shift in {0, *shifts[np.argsort(counts)[-1:]].tolist()}:
                shifted_keys = ids.hash_columns(training_keys, training.times + shift)
                if self.is_identity(shifted_keys, ids.hash_columns(evaluated_keys, evaluated.times)):
                    return shift
        return None

    def is_underdispersed(self, queries: Array) -> bool:
        """Return whether the two logs' click rates, by list and position, are closer than those of independent samples.

        Args:
            queries: [evaluated sessions] each session's query.
        """
        masks = np.concatenate([self.training.click_masks, self.evaluated.click_masks])
        is_training = np.arange(len(masks)) < len(self.training)
        queries_repeat = 3 * len(np.unique(queries)) < 2 * len(queries)
        for training_keys, evaluated_keys in zip(self.training.list_keys.T, self.evaluated.list_keys.T, strict=True):
            keys = np.concatenate([training_keys, evaluated_keys])
            shared_keys = np.intersect1d(training_keys, evaluated_keys)
            if queries_repeat:
                # A key that spans queries is underdispersed in any two logs with a fixed number of sessions a query.
                pairs = pl.DataFrame({"key": evaluated_keys, "query": queries}).unique()
                shared_keys = np.intersect1d(shared_keys, pairs.unique("key", keep="none")["key"])
            is_shared = np.isin(keys, shared_keys)
            # If either export dropped its unclicked sessions, only the clicked ones are comparable.
            for mask in (is_shared, is_shared & (masks > 0)):
                if _test_dispersion(keys[mask], masks[mask], is_training[mask]):
                    return True
        return False


def _test_dispersion(keys: Array, click_masks: Array, is_training: Array) -> bool:
    """A lower-tail permutation test, in which sessions with equal keys exchange their `is_training` labels.

    The statistic sums, over keys and positions, the absolute hypergeometric z-score of the training click count. A
    change in click rates raises it, and only dependence between the samples lowers it. Arguments are [sessions].
    """
    order = np.argsort(keys, kind="stable")
    groups, is_training = np.unique(keys[order], return_inverse=True)[1], is_training[order]
    sessions, positions = np.nonzero(click_masks[order, None] >> np.arange(MASK_BITS, dtype=np.uint16) & 1)
    cells, cell_of_click, clicks = np.unique(
        groups[sessions] * MASK_BITS + positions, return_inverse=True, return_counts=True
    )
    sizes = np.bincount(groups)[cells // MASK_BITS]
    fractions = np.bincount(groups, is_training)[cells // MASK_BITS] / sizes
    variances = fractions * (1 - fractions) * clicks * (sizes - clicks) / np.maximum(sizes - 1, 1)
    varies = (variances > 0) & (sizes > 2)

    def compute_statistic(labels: Array) -> float:
        deviations = np.bincount(cell_of_click, labels[sessions]) - fractions * clicks
        return np.minimum(np.abs(deviations[varies]) / np.sqrt(variances[varies]), 3).sum()

    if not varies.any():
        return False
    rng, observed = np.random.default_rng(0), compute_statistic(is_training)
    null = [compute_statistic(is_training[np.argsort(groups + rng.random(len(groups)))]) for _ in range(_PERMUTATIONS)]
    # With few cells the statistic is discrete, and the permutations can miss its variance: 1 is added to it.
    mean, deviation = np.mean(null), np.sqrt(np.var(null) + 1)
    return observed < min(_MAX_DISPERSION_RATIO * mean, mean - _MIN_Z_SCORE * deviation)
