"""Pooled DR on cross-fitted predictions, with a lower bound on the logging exposure in its weights."""

import numpy as np

from cltr.data.ragged import Array
from cltr.evaluation import estimators
from cltr.evaluation.estimate import DeficientSupport, Estimate
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.intervals import NORMAL_QUANTILE
from cltr.evaluation.predictions import Predictions

MIN_EXPOSURE_GRID = np.geomspace(1e-6, 0.1, 21)


def estimate_pooled_dr(importance: ImportanceWeights, predictions: Predictions, min_exposure: float = 0.0) -> Estimate:
    """Apply `estimators.pooled`, and bound its deficient support and its unsampled variance.

    Args:
        importance: The target, the logging policy and the log.
        predictions: The click model's predictions for that log.
        min_exposure: The lower bound on a weight's denominator. An item with less logging exposure is in part
            imputed by the model, and that part counts as deficient support.
    """
    session_count, rates = importance.log.session_count, predictions.click_rates
    by_fold = [fold.compute_pooled_weights(min_exposure)[fold.indexed_log.entries] for fold in predictions.folds]
    weights = predictions.merge_impressions(by_fold)
    terms = estimators.pooled(importance.clicks, weights, rates, predictions.direct_terms).values
    support, poisson_variance = _compute_support(importance, predictions, max(min_exposure, 1 / session_count))
    # Large weights that were not sampled, or not clicked, still add variance.
    sample_variance = np.square(weights * (importance.clicks.outcomes - rates)).sum() / session_count**2
    unsampled_variance = max(poisson_variance * _compute_dispersion(importance, rates, weights) - sample_variance, 0.0)
    return Estimate(terms, weights, support, unsampled_variance + predictions.compute_examination_variance(weights))


def select_min_exposure(importance: ImportanceWeights, predictions: Predictions) -> float:
    """Return the `min_exposure` with the narrowest interval. Raising it trades variance for deficient support."""
    dispersion = _compute_dispersion(importance, predictions.click_rates, np.ones(len(predictions.click_rates)))
    widths = []
    for min_exposure in MIN_EXPOSURE_GRID:
        support, variance = _compute_support(importance, predictions, min_exposure)
        widths.append(support.max_value + 2 * NORMAL_QUANTILE * np.sqrt(variance * dispersion))
    return float(MIN_EXPOSURE_GRID[np.argmin(widths)])


def _compute_support(
    importance: ImportanceWeights, predictions: Predictions, min_exposure: float
) -> tuple[DeficientSupport, float]:
    """Return the deficient support at `min_exposure`, and the variance of the weighted residuals for Poisson clicks."""
    exposure = imputed_value = variance = 0.0
    for fold in predictions.folds:
        weights = fold.compute_pooled_weights(min_exposure)
        covered = weights * fold.logging_exposure * fold.session_counts
        uncovered = np.maximum(fold.target_exposure * fold.session_counts - covered, 0)
        exposure += uncovered.sum()
        imputed_value += uncovered @ fold.relevance
        variance += (weights * covered) @ fold.relevance
    session_count = importance.log.session_count
    exposure /= session_count
    share, max_value = exposure / predictions.mean_exposure, exposure * importance.max_reward
    return DeficientSupport(share, imputed_value / session_count, max_value), variance / session_count**2


def _compute_dispersion(importance: ImportanceWeights, click_rates: Array, weights: Array) -> float:
    """Return the weighted ratio of the residuals' variance to the Poisson variance."""
    return float(weights @ np.square(importance.clicks.outcomes - click_rates) / max(weights @ click_rates, 1e-12))
