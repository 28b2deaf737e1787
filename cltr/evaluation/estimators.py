"""Off-policy estimators of V(π) = E[Σ_k α_k Y_k], as pure functions of arrays.

Each estimator returns its term for every session; the estimate is their mean. Arrays are [impressions] unless
noted, and `offsets` [sessions + 1] delimits the sessions. Query x is shown ranking a, with item a(k) and outcome Y_k
at position k. π is the target and π0 the logging policy. ê and r̂ are the fitted examination and relevance, and
X̂^π(d, k) = E_π[1{a(k) = d} · ê_k] is the exposure of item d at position k.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cltr.data import ragged
from cltr.data.ragged import Array


class Clicks(NamedTuple):
    """The logged outcomes: clicks, or rewards where the log has them."""

    outcomes: Array  # Y_k
    position_weights: Array  # α_k
    offsets: Array


class Terms(NamedTuple):
    """The summands of an estimate."""

    values: Array  # [sessions]
    weights: Array  # [impressions] the importance weights used


def ratio(target: Array, logging: Array, clip: float | None = None) -> Array:
    """Return target / logging, clipped at `clip`, and 0 where `logging` is 0."""
    weights = np.divide(target, logging, out=np.zeros(len(target)), where=logging > 0)
    return weights if clip is None else np.minimum(weights, clip)


def ips_weights(prefix_weights: Array, offsets: Array) -> Array:
    """Return the IPS weight π(a)/π0(a) at each impression, from `prefix_weights`, π(a(1..k))/π0(a(1..k))."""
    return ragged.repeat_segments(prefix_weights[offsets[1:] - 1], offsets)


def ed_weights(target_exposure: Array, logging_marginal: Array, examination: Array, clip: float | None = None) -> Array:
    """The weight of LE-IIPS and ED-DR: ŵ_k = X̂^π(a(k), k) / (π0(a(k) | x, k) · ê_k(x, a)).

    Source: Okamura and Sugawara, arXiv:2609.35034.

    Args:
        target_exposure: X̂^π(a(k), k).
        logging_marginal: π0(a(k) | x, k).
        examination: ê_k under the logged ranking.
        clip: The maximum weight.
    """
    return ratio(target_exposure, logging_marginal * examination, clip)


def select_adaptive_weights(clicks: Clicks, options: Sequence[Array], groups: Array, fold_of_session: Array) -> Array:
    """The weights of adaptive IPS: for each group, the option with the lowest estimated MSE on the other folds.

    After Kiyohara et al., KDD 2023, with the MSE estimated from the log alone.

    Args:
        clicks: Y_k and α_k.
        options: [impressions] importance weights over successively more positions, so in order of decreasing bias.
            An option's bias is estimated against the later ones.
        groups: [impressions] integer group labels.
        fold_of_session: [sessions] fold indices.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    fold_count, group_count = fold_of_session.max() + 1, groups.max() + 1
    cells = ragged.repeat_segments(fold_of_session, clicks.offsets) * group_count + groups
    gains = clicks.position_weights * clicks.outcomes

    def sum_other_folds(values: Array) -> Array:
        totals = np.bincount(cells, values, fold_count * group_count).reshape(fold_count, group_count)
        return (totals.sum(axis=0) - totals).ravel()

    counts = np.maximum(sum_other_folds(np.ones(len(gains))), 1)
    mean_gain, mean_square = sum_other_folds(gains) / counts, sum_other_folds(gains**2) / counts
    totals = [sum_other_folds(gains * weights) for weights in options]
    # E[w] = 1, so a lower sample mean implies large weights that were not sampled, which the sample variance misses.
    variances = [
        np.maximum(mean_square * sum_other_folds(weights**2), sum_other_folds((gains * weights) ** 2))
        + (mean_gain * np.maximum(counts - sum_other_folds(weights), 0)) ** 2
        for weights in options
    ]
    errors = []
    for index, total in enumerate(totals):
        squared_biases = (total - np.array(totals[index:])) ** 2 - 4 * np.array(variances[index:])
        errors.append(variances[index] + np.maximum(squared_biases.max(axis=0), 0))
    return np.choose(np.argmin(errors, axis=0)[cells], options)


def weighted(clicks: Clicks, weights: Array) -> Terms:
    """Inverse propensity scoring: Σ_k α_k w_k Y_k.

    Args:
        clicks: Y_k and α_k.
        weights: w_k, which determines the estimator.
            IPS: π(a)/π0(a).
            RIPS: π(a(1..k))/π0(a(1..k)) (McInerney et al., KDD 2020).
            IIPS: π(a(k) | k)/π0(a(k) | k) (Li et al., KDD 2018).
            AIPS: `select_adaptive_weights`.
            LE-IIPS: `ed_weights` (Okamura and Sugawara, arXiv:2609.35034).
    """
    return Terms(ragged.sum_segments(clicks.position_weights * weights * clicks.outcomes, clicks.offsets), weights)


def self_normalised(clicks: Clicks, weights: Array, positions: Array) -> Terms:
    """Self-normalised IPS: Σ_k α_k (w_k / w̄_k) Y_k, where w̄_k is the mean weight at position k.

    The terms are linearised around the estimate: their mean is the estimate, and their variance gives its variance.

    Args:
        clicks: Y_k and α_k.
        weights: w_k. The IPS, RIPS and IIPS weights give SNIPS, SNRIPS and SNIIPS.
        positions: The zero-based position of each impression.
    """
    counts, gains = np.bincount(positions), clicks.position_weights * clicks.outcomes
    scaled = ratio(weights, ratio(np.bincount(positions, weights), counts)[positions])
    means = ratio(np.bincount(positions, scaled * gains), counts)[positions]
    return Terms(ragged.sum_segments(means + scaled * (gains - means), clicks.offsets), scaled)


def doubly_robust(clicks: Clicks, weights: Array, predicted: Array, direct: Array) -> Terms:
    """Doubly robust estimation: DM + Σ_k α_k w_k (Y_k − q̂_k).

    Args:
        clicks: Y_k and α_k.
        weights: w_k. The IPS and IIPS weights give DR and DR-IIPS. `ed_weights` with q̂ = ê · r̂ gives ED-DR
            (Okamura and Sugawara, arXiv:2609.35034).
        predicted: q̂_k, the predicted outcome.
        direct: [sessions] DM = E_π[Σ_k α_k q̂_k].
    """
    residuals = clicks._replace(outcomes=clicks.outcomes - predicted)
    return Terms(direct + weighted(residuals, weights).values, weights)


def pooled(clicks: Clicks, item_weights: Array, predicted: Array, direct: Array) -> Terms:
    """Pooled DR: DM + Σ_k v(a(k)) (Y_k − q̂_k). It is close to the estimator of Oosterhuis, ACM TOIS 41(3), 2023.

    Args:
        clicks: Y_k. Its α_k is not used, since v includes it.
        item_weights: v(a(k)), with v(d) = Σ_j α_j X̂^π(d, j) / Σ_j X̂^π0(d, j).
        predicted: q̂_k, the predicted outcome.
        direct: [sessions] DM = E_π[Σ_k α_k q̂_k].
    """
    return doubly_robust(clicks._replace(position_weights=np.ones(1)), item_weights, predicted, direct)


def cascade_dr(clicks: Clicks, prefix_weights: Array, remaining: Array, expected_remaining: Array) -> Terms:
    """Cascade-DR: Σ_k w_{1:k} (α_k Y_k − Q̂_k) + w_{1:k−1} E_π[Q̂_k | a(1..k−1)].

    Source: Kiyohara et al., arXiv:2202.01562.

    Args:
        clicks: Y_k and α_k.
        prefix_weights: w_{1:k} = π(a(1..k))/π0(a(1..k)).
        remaining: Q̂_k, the predicted weighted outcomes at positions k and below.
        expected_remaining: The expectation of Q̂_k over the target's item at position k.
    """
    gains = prefix_weights * (clicks.position_weights * clicks.outcomes - remaining)
    expected = previous(prefix_weights, clicks.offsets) * expected_remaining
    return Terms(ragged.sum_segments(gains + expected, clicks.offsets), prefix_weights)


def previous(prefix_values: Array, offsets: Array) -> Array:
    """Shift `prefix_values` from a(1..k) to a(1..k−1) within each session. The empty prefix has the value 1."""
    shifted = np.roll(prefix_values, 1)
    shifted[offsets[:-1]] = 1.0
    return shifted
