"""Predictions of cross-fitted click models: each session is evaluated by a model fitted on the other folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.click_models.simulator import sample_ranking_log
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.evaluation.estimators import previous, ratio
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.policies.candidate_sets import IndexedLog
from cltr.threads import map_slices

# Per fold, for the gradients and the misspecification test. Raising it trades time for their precision.
MAX_SUBSAMPLE_IMPRESSIONS = 60_000


@dataclass(frozen=True, eq=False)
class Fold:
    """Held-out sessions and their click model, whose relevance is in units of the outcome (rewards or clicks)."""

    importance_weights: ImportanceWeights  # on the whole log
    sessions: Array  # indices into the whole log
    indexed_log: IndexedLog  # of these sessions
    model: ClickParameters
    glm: ExaminationGLM | None = None  # provides the covariance of the examination parameters

    @cached_property
    def impressions(self) -> Array:
        """[impressions] indices into the whole log."""
        return ragged.select_segments(self.importance_weights.log.offsets, self.sessions)[0]

    @cached_property
    def relevance(self) -> Array:
        """[entries] r̂(d)"""
        return self.model.relevance[self.indexed_log.candidate_sets.rows]

    @cached_property
    def session_counts(self) -> Array:
        """[entries] the number of sessions of each entry's candidate set."""
        return self.indexed_log.session_counts[self.indexed_log.candidate_sets.set_of_entry]

    @cached_property
    def _target_marginals(self) -> csr_array:
        target = self.importance_weights.target
        return target.compute_rank_marginals(self.indexed_log.candidate_sets, self.model.continuation_probability)

    @cached_property
    def _weighted_theta(self) -> Array:
        return self.indexed_log.candidate_sets.gather_by_rank(
            self.model.theta * self.importance_weights.position_weights
        )

    @cached_property
    def target_exposure(self) -> Array:
        """[entries] Σ_k α_k X̂^π(d, k)"""
        return self.indexed_log.candidate_sets.sum_over_ranks(self._target_marginals, self._weighted_theta)

    @cached_property
    def logging_exposure(self) -> Array:
        """[entries] Σ_k X̂^π0(d, k)"""
        lists, policy = self.indexed_log.candidate_sets, self.importance_weights.logging_policy.policy
        marginals = policy.compute_rank_marginals(lists, self.model.continuation_probability)
        return lists.sum_over_ranks(marginals, lists.gather_by_rank(self.model.theta))

    def compute_pooled_weights(self, min_exposure: float) -> Array:
        """Return [entries] v(d) of `estimators.pooled`, with a denominator of at least `min_exposure`."""
        denominators = np.maximum(self.logging_exposure, min_exposure)
        return ratio(self.target_exposure, denominators, self.importance_weights.clip)

    @cached_property
    def direct_terms(self) -> Array:
        """[sessions] this fold's part of `Predictions.direct_terms`."""
        by_list = ragged.sum_segments(self.target_exposure * self.relevance, self.indexed_log.candidate_sets.offsets)
        return self.indexed_log.log.weight_sessions(by_list[self.indexed_log.set_of_session])

    @cached_property
    def impression_exposure(self) -> Array:
        """[impressions] X̂^π(a(k), k)"""
        marginals = self.indexed_log.gather_at_impressions(self._target_marginals)
        return marginals * self.model.gather_theta(self.indexed_log.log)

    def compute_q_values(self) -> Array:
        """Return [2, impressions]: Cascade-DR's Q̂_k for the logged item at k, and its expectation under the target."""
        indexed, log, cells = self.indexed_log, self.indexed_log.log, self._target_marginals.tocoo()
        flat_indices = (
            indexed.candidate_sets.set_of_entry[cells.row].astype(np.int64) * indexed.candidate_sets.depth + cells.col
        )
        by_rank = np.bincount(flat_indices, cells.data * self.relevance[cells.row], self._weighted_theta.size)
        by_rank = by_rank.reshape(self._weighted_theta.shape) * self._weighted_theta
        below = (by_rank.sum(axis=1, keepdims=True) - by_rank.cumsum(axis=1))[indexed.set_of_impression, indexed.ranks]
        prefixes = self.importance_weights.target.compute_prefix_probabilities(indexed, self.model.relevance)
        expected_relevance = ratio(prefixes.next_value, previous(prefixes.probability, log.offsets))
        exposure = self.importance_weights.position_weights[log.positions] * self.model.predict_examination(log)
        return log.weight_impressions(np.stack([self.model.relevance[log.rows], expected_relevance]) * exposure + below)

    def compute_gradient(self, residual_weights: Array) -> Array:
        """Return the gradient of a doubly robust estimate with respect to the examination parameters.

        It is the gradient of the target's predicted clicks minus that of the weighted logged ones, per session.

        Args:
            residual_weights: [impressions of the whole log] the weights on Y − q̂, position weights included.
        """
        target, logged = self.click_gradients
        return target - residual_weights[self.subsample[0]] @ logged

    @cached_property
    def subsample(self) -> tuple[Array, ClickLog, ClickLog]:
        """Evenly spaced sessions: their impression indices in the whole log, their log, and one from the target."""
        log = self.indexed_log.log
        sessions = np.arange(0, log.session_count, 1 + len(log.rows) // MAX_SUBSAMPLE_IMPRESSIONS)
        sample = self.indexed_log.select_sessions(sessions)
        rng = np.random.default_rng(0)
        sampled = sample_ranking_log(sample.candidate_sets, sample.set_of_session, self.importance_weights.target, rng)
        sampled = replace(sampled, session_weights=sample.log.session_weights)
        return self.impressions[ragged.select_segments(log.offsets, sessions)[0]], sample.log, sampled

    @cached_property
    def click_gradients(self) -> tuple[Array, Array]:
        """On `subsample`, the [parameters] gradient of the target's value and the [impressions, parameters] of q̂."""
        (_, logged, sampled), glm = self.subsample, self.glm
        assert glm is not None

        def compute_gradients(log: ClickLog) -> Array:
            rates = self.model.predict_clicks(log) / logged.session_count
            return glm.compute_examination_gradient(log) * rates[:, None]

        position_weights = self.importance_weights.position_weights[sampled.positions]
        return position_weights @ compute_gradients(sampled), compute_gradients(logged)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The folds' predictions, in the order of the whole log."""

    folds: Sequence[Fold]

    @staticmethod
    def from_model(importance: ImportanceWeights, model: ClickParameters) -> Predictions:
        """Predict every session with one fixed `model`, without cross-fitting."""
        return Predictions([Fold(importance, np.arange(importance.log.session_count), importance.indexed_log, model)])

    def merge_impressions(self, values: Sequence[Array]) -> Array:
        """Merge `values`, one [..., impressions] array for each fold, into the order of the whole log."""
        return self._scatter_values([fold.impressions for fold in self.folds], values)

    @cached_property
    def examination(self) -> Array:
        """[impressions] ê_k under the logged ranking."""
        return self.merge_impressions([fold.model.predict_examination(fold.indexed_log.log) for fold in self.folds])

    @cached_property
    def click_rates(self) -> Array:
        """[impressions] q̂_k = ê_k · r̂(a(k))"""
        relevance = self.merge_impressions([fold.relevance[fold.indexed_log.entries] for fold in self.folds])
        return self.folds[0].importance_weights.log.weight_impressions(self.examination * relevance)

    @cached_property
    def direct_terms(self) -> Array:
        """[sessions] the direct method: DM = Σ_{d,k} α_k X̂^π(d, k) r̂(d)"""
        return self._scatter_values([fold.sessions for fold in self.folds], [fold.direct_terms for fold in self.folds])

    @cached_property
    def impression_exposure(self) -> Array:
        """[impressions] X̂^π(a(k), k)"""
        return self.merge_impressions([fold.impression_exposure for fold in self.folds])

    @cached_property
    def mean_exposure(self) -> float:
        """The target's position-weighted exposure per session."""
        return sum(fold.target_exposure @ fold.session_counts for fold in self.folds) / len(self.direct_terms)

    def compute_examination_variance(self, residual_weights: Array) -> float:
        """Return the delta-method variance that fitted examination adds. `residual_weights` are those on Y − q̂."""
        variances = []
        for fold in self.folds:
            if fold.glm is not None:
                gradient = fold.compute_gradient(residual_weights)
                variances.append(gradient @ fold.glm.examination_covariance @ gradient)
        # The folds' errors average to that of one fit on the whole log.
        return float(np.mean(variances) * (1 - 1 / len(variances))) if variances else 0.0

    @staticmethod
    def _scatter_values(indices: Sequence[Array], values: Sequence[Array]) -> Array:
        merged = np.empty((*values[0].shape[:-1], sum(map(len, indices))))
        for index, value in zip(indices, values, strict=True):
            merged[..., index] = value
        return merged


def cross_fit(
    importance: ImportanceWeights,
    design: DesignMatrix,
    fold_of_session: Array,
    fixed_examination: ExaminationParameters | None = None,
) -> tuple[Predictions, Predictions]:
    """Return the predictions of the full GLM, and those of a click regression that ignores the items above.

    Args:
        importance: The target, the logging policy and the log.
        design: The GLM's design matrix.
        fold_of_session: [sessions] fold indices.
        fixed_examination: If set, only relevance is fitted.
    """

    def fit_fold(fold_indices: slice) -> tuple[Fold, Fold]:
        is_held_out = fold_of_session == fold_indices.start
        sessions, training_log = np.flatnonzero(is_held_out), importance.log.select_sessions(~is_held_out)
        held_out = importance.indexed_log.select_sessions(sessions)

        def create_fold(glm: ExaminationGLM) -> Fold:
            relevance = glm.relevance * glm.counts.mean_reward_per_click
            model = ClickParameters(glm.theta, relevance, glm.continuation_probability)
            return Fold(importance, sessions, held_out, model, glm)

        regression_glm = ExaminationGLM.fit(
            design, training_log, ranking_dependent=False, fixed_examination=fixed_examination
        )
        full_glm, regression = regression_glm.fit_continuation(training_log), create_fold(regression_glm)
        full = regression if full_glm is regression_glm else create_fold(full_glm)
        # Every evaluation reads these cached properties, and here the folds compute them in parallel.
        _ = full.direct_terms, full.impression_exposure, full.click_gradients
        if importance.logging_policy.has_ranking_probabilities:
            _ = full.logging_exposure
        return full, regression

    full, regression = zip(*map_slices(fit_fold, fold_of_session.max() + 1, 1), strict=True)
    predictions = Predictions(full)
    return predictions, predictions if full == regression else Predictions(regression)
