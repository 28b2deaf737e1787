"""The options of `learner.weights`: how a log's clicks become one weight for each row of the candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from cltr.click_models.counts import ClickCounts
from cltr.click_models.parameters import ClickParameters, TrustBias
from cltr.click_models.statistics import ClickStatistics
from cltr.click_models.trust_bias import compute_log_likelihood_ratios
from cltr.data import ragged
from cltr.data.ragged import Array
from cltr.ranking import click_weights
from cltr.ranking.metrics import compute_ideal_dcg

_TYPICAL_VARIANCE = 0.02  # of relevance within a class; it only weights the items in the estimate of that variance


@dataclass(frozen=True, eq=False)
class WeightingInputs:
    statistics: ClickStatistics  # of the sessions to weight
    prior: ClickParameters  # a prediction of relevance that has not seen an item's own clicks
    gains: Array | None = None  # [rows] from labels, only for a weighting that sets `uses_labels`

    @property
    def trust_bias(self) -> TrustBias:
        depth = self.statistics.parameters.theta.shape[-1]
        return self.prior.trust_bias or TrustBias(np.ones(depth), np.zeros(depth))

    @property
    def predicted_attraction(self) -> Array:
        """[rows] the predicted clicks for each examination at the top position."""
        return self.trust_bias.beta[0] + self.trust_bias.alpha[0] * self.prior.relevance


@dataclass(kw_only=True)
class ClickWeighting(ABC):
    """Subclass this, and name the subclass in a file of the `learner/weights` group, to add a weighting."""

    uses_prior: ClassVar[bool] = False  # a network learner then fits the relevance tower first
    uses_labels: ClassVar[bool] = False

    @abstractmethod
    def compute_weights(self, inputs: WeightingInputs) -> Array:
        """Return [rows] weights, summed over the sessions. They may be negative."""


@dataclass(kw_only=True)
class NaiveWeighting(ClickWeighting):
    def compute_weights(self, inputs: WeightingInputs) -> Array:
        return inputs.statistics.outcomes


@dataclass(kw_only=True)
class InversePropensityWeighting(ClickWeighting):
    min_propensity: float

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        return inputs.statistics.sum_inverse_propensities(self.min_propensity)


@dataclass(kw_only=True)
class PolicyAwareWeighting(ClickWeighting):
    min_propensity: float

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        statistics = inputs.statistics
        expected_exposure = statistics.compute_expected_exposure()
        return click_weights.policy_aware(statistics.outcomes, expected_exposure, self.min_propensity)


@dataclass(kw_only=True)
class AffineWeighting(ClickWeighting):
    min_propensity: float

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        statistics, bias = inputs.statistics, inputs.trust_bias
        alphas, betas = map(statistics.compute_expected_exposure, (bias.alpha, bias.beta))
        min_alpha = self.min_propensity * bias.alpha.max()
        return click_weights.affine(statistics.outcomes, statistics.session_counts, alphas, betas, min_alpha)


@dataclass(kw_only=True)
class DoublyRobustWeighting(ClickWeighting):
    min_propensity: float
    uses_prior = True

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        statistics = inputs.statistics
        exposures = statistics.compute_exposure(), statistics.compute_expected_exposure()
        return click_weights.doubly_robust(
            statistics.outcomes, statistics.session_counts, *exposures, inputs.predicted_attraction, self.min_propensity
        )


@dataclass(kw_only=True)
class ShrunkWeighting(ClickWeighting):
    shrinkage: float
    uses_prior = True

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        statistics, predicted = inputs.statistics, inputs.predicted_attraction
        exposure = statistics.compute_exposure()
        return click_weights.shrunk(statistics.outcomes, statistics.session_counts, exposure, predicted, self.shrinkage)


@dataclass(kw_only=True)
class DenoisedWeighting(ShrunkWeighting):
    """The posterior probability that an item is relevant. Rewards have no such model, and are shrunk."""

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        statistics, prior, sessions = inputs.statistics, inputs.prior, inputs.statistics.session_counts
        if prior.trust_bias is None:
            return super().compute_weights(inputs)
        weights, is_predicted = np.zeros(len(sessions)), (sessions > 0) & ~np.isnan(prior.relevance)
        cells = np.flatnonzero(is_predicted[statistics.counts.rows])
        counts, exposure = statistics.counts.select_cells(cells), statistics.cell_exposure[cells]
        counts = replace(counts, rows=np.cumsum(is_predicted, dtype=np.int32)[counts.rows] - 1)
        weights[is_predicted] = sessions[is_predicted] * _compute_posterior_relevance(
            counts, exposure, prior.relevance[is_predicted], prior.trust_bias
        )
        return weights


@dataclass(kw_only=True)
class LabelWeighting(ClickWeighting):
    uses_labels = True

    def compute_weights(self, inputs: WeightingInputs) -> Array:
        assert inputs.gains is not None
        return inputs.gains * (inputs.statistics.session_counts > 0)


def _compute_posterior_relevance(counts: ClickCounts, exposure: Array, predicted: Array, noise: TrustBias) -> Array:
    """Return P(relevant | clicks) for each row, plus a shrunk residual that recovers graded relevance."""
    log_ratios = compute_log_likelihood_ratios(counts, exposure, noise, len(predicted))
    posterior = expit(logit(predicted.clip(1e-6, 1 - 1e-6)) + log_ratios)
    alphas = counts.sum_by_row(exposure * noise.alpha[counts.positions], len(predicted))
    betas = counts.sum_by_row(exposure * noise.beta[counts.positions], len(predicted))
    outcomes = counts.sum_by_row(counts.outcomes, len(predicted))
    expected = betas + alphas * posterior
    residuals, expected = outcomes - expected, expected + 1e-9
    # The variance of relevance within the two classes, by the method of moments. It is 0 for binary relevance.
    reliability = (alphas / (1 + expected + _TYPICAL_VARIANCE * alphas**2)) ** 2
    variance = max(reliability @ (residuals**2 - expected) / max(reliability @ alphas**2, 1e-12), 0.0)
    return np.maximum(posterior + variance * alphas * residuals / (variance * alphas**2 + expected), 0)


def balance_queries(weights: Array, offsets: Array, balance: float) -> Array:
    """Divide each query's weights by its ideal DCG to the power `balance`, so that frequent queries dominate less."""
    if not balance:
        return weights
    ideal = compute_ideal_dcg(weights, offsets)
    return weights / ragged.repeat_segments((ideal + 0.25 * ideal[ideal > 0].mean()) ** balance, offsets)
