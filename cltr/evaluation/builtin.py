"""The estimators of conf/evaluation/estimators/. Each applies an equation of `cltr.evaluation.estimators`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cltr.arguments import mark_component
from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.evaluation import estimators
from cltr.evaluation.estimate import Estimate
from cltr.evaluation.inputs import Estimator, EstimatorInputs
from cltr.evaluation.pooled import estimate_pooled_dr

# The number of quantile bins of DM's terms by which AIPS groups sessions, if the log has no contexts.
AIPS_BIN_COUNT = 3


def get_iips_weights(inputs: EstimatorInputs) -> Array:
    """Return the [impressions] weights of independent IPS, for the item at each position."""
    return inputs.importance_weights.item_weights


def get_rips_weights(inputs: EstimatorInputs) -> Array:
    """Return the [impressions] weights of reward interaction IPS, for the prefix that ends at each position."""
    return inputs.importance_weights.prefix_weights


def compute_ips_weights(inputs: EstimatorInputs) -> Array:
    """Return the [impressions] weights of standard IPS, for the whole ranking."""
    return estimators.ips_weights(get_rips_weights(inputs), inputs.importance_weights.log.offsets)


def compute_aips_weights(inputs: EstimatorInputs) -> Array:
    """Return the [impressions] IIPS, RIPS or IPS weights, selected for each position and context."""
    importance, log, terms = inputs.importance_weights, inputs.importance_weights.log, inputs.predictions.direct_terms
    bins = np.searchsorted(np.quantile(terms, np.arange(1, AIPS_BIN_COUNT) / AIPS_BIN_COUNT), terms)
    contexts = bins if importance.candidates.contexts is None else importance.candidates.contexts[log.queries]
    groups = ragged.repeat_segments(contexts, log.offsets) * log.depth + log.positions
    options = [get_iips_weights(inputs), get_rips_weights(inputs), compute_ips_weights(inputs)]
    return estimators.select_adaptive_weights(importance.clicks, options, groups, inputs.fold_of_session)


@dataclass(kw_only=True)
class WeightedEstimator(Estimator):
    """An estimator that takes any importance weights.

    Attributes:
        weight_function: Returns the [impressions] weights. A YAML file gives its dotted name.
    """

    weight_function: Callable[[EstimatorInputs], Array] = field(metadata=mark_component(None))


class InversePropensityScoring(WeightedEstimator):
    """IPS, RIPS, IIPS or AIPS: `estimators.weighted`."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        terms = estimators.weighted(inputs.importance_weights.clicks, self.weight_function(inputs))
        return Estimate(*terms, inputs.compute_deficient_support(terms.weights))


class SelfNormalisedIps(WeightedEstimator):
    """SNIPS, SNRIPS or SNIIPS: `estimators.self_normalised`."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        importance, weights = inputs.importance_weights, self.weight_function(inputs)
        terms = estimators.self_normalised(importance.clicks, weights, importance.log.positions)
        return Estimate(*terms, inputs.compute_deficient_support(weights, terms.values.mean()))


class DoublyRobust(WeightedEstimator):
    """DR or DR-IIPS: `estimators.doubly_robust` with a click regression that ignores the items above."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        clicks, model = inputs.importance_weights.clicks, inputs.regression
        terms = estimators.doubly_robust(clicks, self.weight_function(inputs), model.click_rates, model.direct_terms)
        return Estimate(*terms, inputs.compute_deficient_support(terms.weights, model.direct_terms.mean()))


class CascadeDr(Estimator):
    """Cascade-DR: `estimators.cascade_dr` with the click model's Q̂."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        weights, model = get_rips_weights(inputs), inputs.predictions
        q_values = model.merge_impressions([fold.compute_q_values() for fold in model.folds])
        terms = estimators.cascade_dr(inputs.importance_weights.clicks, weights, *q_values)
        return Estimate(*terms, inputs.compute_deficient_support(weights, model.direct_terms.mean()))


class DirectMethod(Estimator):
    """DM: `Predictions.direct_terms`. Its model error is estimated by the default estimator's correction term."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        default, terms = inputs.default, inputs.predictions.direct_terms
        variance = inputs.importance_weights.clusters.compute_variance(default.terms - terms)[0]
        return Estimate(terms, np.ones(len(default.weights)), default.support, default.extra_variance + variance)


class LeIips(Estimator):
    """LE-IIPS: `estimators.weighted` with `estimators.ed_weights`."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        terms = estimators.weighted(inputs.importance_weights.clicks, inputs.ed_weights)
        return Estimate(*terms, inputs.compute_deficient_support(get_iips_weights(inputs)), inputs.ed_dr.extra_variance)


class EdDr(Estimator):
    """ED-DR: `estimators.doubly_robust` with `estimators.ed_weights`."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        return inputs.ed_dr


class PooledDr(Estimator):
    """Pooled DR: `estimators.pooled`, with no lower bound on the logging exposure."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        inputs.importance_weights.check_logging_policy()
        return estimate_pooled_dr(inputs.importance_weights, inputs.predictions)


class DefaultEstimator(Estimator):
    """The estimator of `cltr.evaluation.default`, which decides the verdict."""

    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        return inputs.default
