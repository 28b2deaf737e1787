"""A score test for click behaviour outside the examination family, and a first-order bias correction.

The residuals Y − q̂ are regressed on covariates that the family excludes: the relevance of the next item and of the
previous one, the expected clicks above, and relevance × position, which is trust bias. A significant effect shifts the
estimate by its contribution to the target's rankings minus its contribution to the weighted logged rankings.
"""

from dataclasses import replace

import numpy as np

from cltr.click_models.fisher import compute_click_precision
from cltr.click_models.parameters import ClickParameters
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.evaluation.estimate import Estimate
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.predictions import Predictions

TEST_COLUMN_COUNT = 4  # the leading columns of `_build_regressors`
POSITION_INDICATOR_COUNT = 6  # deeper positions share one more indicator
PRIOR_SCALE = 1.0  # the standard deviation of each tested effect's normal prior
# In squared standard errors. A weaker effect does not shift the estimate, and only widens its interval.
MIN_EFFECT_CHI_SQUARE = 6.0


def correct_bias(estimate: Estimate, importance: ImportanceWeights, predictions: Predictions) -> Estimate:
    """Return `estimate`, shifted by the significant effects and with the variance of all of them.

    Args:
        estimate: A doubly robust estimate. Its weights must be those on Y − q̂, position weights included.
        importance: The target, the logging policy and the log.
        predictions: The click model's predictions that `estimate` used.
    """
    candidates, max_reward, parts, gradients = importance.candidates, importance.max_reward, [], []
    for fold in predictions.folds:
        model = replace(fold.model, relevance=fold.model.relevance / max_reward)
        impressions, logged, sampled = fold.subsample
        means = ragged.sum_segments(model.relevance, candidates.offsets) / candidates.sizes
        columns, rates = _build_regressors(model, means, logged), model.predict_clicks(logged)
        target_rates = importance.position_weights[sampled.positions] * model.predict_clicks(sampled)
        target = target_rates @ _build_regressors(model, means, sampled)
        difference = target - (estimate.weights[impressions] * rates) @ columns
        gradients.append(difference * max_reward / logged.session_count)
        queries = ragged.repeat_segments(logged.queries, logged.offsets)
        parts.append((columns, rates, logged.outcomes / max_reward - rates, queries))
    columns, rates, residuals, queries = map(np.concatenate, zip(*parts, strict=True))

    # Project out the nuisance columns, which the GLM has already fitted.
    weights = compute_click_precision(rates)
    information = columns.T @ (columns * (weights * rates)[:, None])
    cross_block, nuisance_block = np.hsplit(information[TEST_COLUMN_COUNT:], [TEST_COLUMN_COUNT])
    projection = np.linalg.lstsq(nuisance_block, cross_block, rcond=1e-10)[0]
    basis = np.vstack([np.eye(TEST_COLUMN_COUNT), -projection])
    inverse = np.linalg.inv(basis.T @ information @ basis + np.eye(TEST_COLUMN_COUNT) / PRIOR_SCALE**2)
    scores = np.array([np.bincount(queries, weights * residuals * column) for column in (columns @ basis).T])
    effects, covariance = inverse @ scores.sum(axis=1), inverse @ scores @ scores.T @ inverse

    gradient = np.mean(gradients, axis=0) @ basis
    shrinkage = np.maximum(1 - (MIN_EFFECT_CHI_SQUARE * np.diag(covariance) / np.maximum(effects**2, 1e-300)) ** 2, 0)
    shift, omitted_shift = gradient @ (shrinkage * effects), gradient @ ((1 - shrinkage) * effects)
    variance = max(gradient @ covariance @ gradient, omitted_shift**2) + (shift / 4) ** 2
    return replace(estimate, terms=estimate.terms + shift, extra_variance=estimate.extra_variance + variance)


def _build_regressors(model: ClickParameters, query_means: Array, log: ClickLog) -> Array:
    """Return [impressions, columns]: the tested covariates, then the nuisance covariates that the GLM models."""
    relevance = np.minimum(model.relevance[log.rows], 1.0)
    log_relevance = np.log(relevance + 1e-4)
    first, last = (np.bincount(ends, minlength=len(relevance)) for ends in (log.offsets[:-1], log.offsets[1:] - 1))
    tested = [
        np.roll(relevance, -1) * (1 - last),
        np.roll(relevance, 1) * (1 - first),
        ragged.compute_exclusive_cumsum(model.predict_examination(log) * model.predict_attraction(log), log.offsets),
        log_relevance * np.log1p(log.positions),
    ]
    means = ragged.repeat_segments(query_means[log.queries], log.offsets)
    positions = np.minimum(log.positions, POSITION_INDICATOR_COUNT)
    indicators = [positions == position for position in range(POSITION_INDICATOR_COUNT + 1)]
    relevance_above = ragged.compute_exclusive_cumsum(relevance, log.offsets)
    nuisance = [relevance, log_relevance, relevance_above, means, np.log1p(log.positions), last, *indicators]
    return np.column_stack(tested + nuisance)
