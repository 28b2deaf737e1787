"""The default estimator: pooled DR, interpolated toward ED-DR to the extent that the log shows pooling to be biased."""

from dataclasses import replace

import numpy as np

from cltr.data import ragged
from cltr.evaluation.estimate import Estimate
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.intervals import NORMAL_QUANTILE
from cltr.evaluation.misspecification import correct_bias
from cltr.evaluation.pooled import estimate_pooled_dr, select_min_exposure
from cltr.evaluation.predictions import Predictions

# Pooled DR and ED-DR must differ by this many squared standard errors before the difference counts as bias.
MIN_BIAS_CHI_SQUARE = 8.0
# ED-DR is no reference for the bias if its share of deficient support exceeds pooled DR's by more than this.
MAX_SUPPORT_DIFFERENCE = 0.01


def estimate_default(importance: ImportanceWeights, predictions: Predictions, ed_dr: Estimate) -> Estimate:
    """Return the estimate that decides the verdict. Its weights are those on Y − q̂, position weights included.

    Args:
        importance: The target, the logging policy and the log.
        predictions: The click model's predictions for that log.
        ed_dr: The ED-DR estimate from the same inputs. It replaces pooled DR if the log has only propensities.
    """
    estimate = replace(ed_dr, weights=importance.clicks.position_weights * ed_dr.weights)
    if importance.logging_policy.has_ranking_probabilities:
        pooled = estimate_pooled_dr(importance, predictions, select_min_exposure(importance, predictions))
        estimate = _interpolate_estimates(importance, pooled, estimate)
    filter_variance = _compute_filter_variance(estimate, predictions)
    estimate = replace(estimate, extra_variance=estimate.extra_variance + filter_variance)
    # Only randomly varying rankings identify the effect of the adjacent items.
    glms = [fold.glm for fold in predictions.folds]
    if importance.log.single_rows or not all(
        glm is not None and glm.fixed_examination is None and glm.is_identified for glm in glms
    ):
        return estimate
    return correct_bias(estimate, importance, predictions)


def _compute_filter_variance(estimate: Estimate, predictions: Predictions) -> float:
    """Return the variance that fitted session weights add, where examination may depend on the items above.

    In the cascade model P(any click) is independent of the order, yet an underestimated continuation term makes the
    weights depend on it. So the interval includes, to first order, the estimate with order-independent weights.
    """
    log = predictions.folds[0].importance_weights.log
    if log.session_weights is None or all(fold.model.continuation_probability is None for fold in predictions.folds):
        return 0.0
    log_weights = np.log(log.session_weights / ragged.sum_segments(log.clicks, log.offsets))
    weighted_rates = ragged.sum_segments(estimate.weights * predictions.click_rates, log.offsets)
    control_variates = predictions.direct_terms - weighted_rates
    return float(np.mean(control_variates * (log_weights - log_weights.mean())) / NORMAL_QUANTILE) ** 2


def _interpolate_estimates(importance: ImportanceWeights, pooled: Estimate, ed_dr: Estimate) -> Estimate:
    """Return pooled + D · b²/(b² + S²). D = ed_dr − pooled has standard error S, and b² = max(D² − 8S², 0)."""
    if ed_dr.support.share > pooled.support.share + MAX_SUPPORT_DIFFERENCE:
        return pooled
    differences = ed_dr.terms - pooled.terms
    variance = importance.clusters.compute_variance(differences)[0]
    squared_bias = max(differences.mean() ** 2 - MIN_BIAS_CHI_SQUARE * variance, 0.0)
    if not squared_bias:
        return pooled
    fraction = squared_bias / (squared_bias + variance)
    weights = pooled.weights + fraction * (ed_dr.weights - pooled.weights)
    extra_variance = max(pooled.extra_variance, ed_dr.extra_variance)
    return replace(pooled, terms=pooled.terms + fraction * differences, weights=weights, extra_variance=extra_variance)
