"""The extension point for off-policy estimators: their base class and their inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.evaluation import estimators
from cltr.evaluation.default import estimate_default
from cltr.evaluation.estimate import DeficientSupport, Estimate
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.predictions import Predictions
from cltr.policies.logging_policy import ObservedLogging


@dataclass(kw_only=True)
class Estimator(ABC):
    """An off-policy estimator. A subclass's fields are the keys of its file in conf/evaluation/estimators/."""

    @abstractmethod
    def estimate_value(self, inputs: EstimatorInputs) -> Estimate:
        """Estimate the target's value per session, V(π) = E[Σ_k α_k Y_k].

        Args:
            inputs: Shared by all estimators, so its arrays must not be modified.

        Raises:
            EstimatorUnavailableError: The log lacks a required input. The report shows null and the message.
        """


@dataclass(frozen=True, eq=False)
class EstimatorInputs:
    """One target on one log. It caches the results that several estimators use."""

    importance_weights: ImportanceWeights
    predictions: Predictions  # of the full click model
    regression: Predictions  # of a click model that ignores the items above
    fold_of_session: Array  # [sessions] cross-fitting fold indices

    @cached_property
    def ed_weights(self) -> Array:
        """[impressions] ŵ_k of LE-IIPS and ED-DR."""
        importance, model = self.importance_weights, self.predictions
        marginals = importance.logging_policy.marginals
        return estimators.ed_weights(model.impression_exposure, marginals, model.examination, importance.clip)

    @cached_property
    def ed_dr(self) -> Estimate:
        """The ED-DR estimate, with the variance that the fitted examination adds."""
        importance, model = self.importance_weights, self.predictions
        terms = estimators.doubly_robust(importance.clicks, self.ed_weights, model.click_rates, model.direct_terms)
        variance = model.compute_examination_variance(importance.clicks.position_weights * self.ed_weights)
        support = self.compute_deficient_support(importance.item_weights, model.direct_terms.mean())
        return Estimate(*terms, support, variance)

    @cached_property
    def default(self) -> Estimate:
        """The estimate that decides the verdict."""
        return estimate_default(self.importance_weights, self.predictions, self.ed_dr)

    def compute_deficient_support(self, weights: Array, imputed_value: float = 0.0) -> DeficientSupport:
        """Estimate the uncovered exposure as 1 − mean(`weights`), since full support implies E[w] = 1.

        Args:
            weights: [impressions] importance weights. The mean is weighted by exposure.
            imputed_value: The value that the estimator would give the target if nothing were covered. It is unknown
                which items are uncovered, so they get their share of it.
        """
        importance, log = self.importance_weights, self.importance_weights.log
        exposure = log.weight_impressions(importance.clicks.position_weights * self.regression.examination)
        deficits = ragged.sum_segments(exposure * (1 - weights), log.offsets)
        # Weights from the empirical logging policy are exact. The others have sampling error.
        margin = (
            0.0
            if isinstance(importance.logging_policy, ObservedLogging)
            else 2 * deficits.std() * np.sqrt(len(deficits))
        )
        share = float(np.clip((deficits.sum() - margin) / max(exposure.sum(), 1e-12), 0, 1))
        max_value = self.predictions.mean_exposure * importance.max_reward
        return DeficientSupport(share, share * imputed_value, share * max_value)
