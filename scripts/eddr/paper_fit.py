"""The ED-DR paper's own fit: regression EM on two logistic models, given the examination structure."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit

from cltr.click_models.simulator import sample_ranking_log
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.evaluation import estimators
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.policy import PlackettLucePolicy
from scripts.eddr.environment import DEPTH, ITEM_COUNT, TARGET_EPSILON, SyntheticEnvironment, compute_greedy_rankings

EM_ITERATIONS, FOLD_COUNT = 20, 2
INVERSE_PENALTY = 100.0  # scikit-learn's C
_TOLERANCE = 1e-6
_MAX_LOGIT_CHANGE = 1.5  # a Newton step that changes no logit by more than this cannot overshoot


class SoftLabelLogisticRegression:
    """scikit-learn's LogisticRegression for soft labels, with warm starts. Column 0 of `design` is the intercept."""

    def __init__(self, design: Array) -> None:
        self.design = np.asfortranarray(design)
        self.penalty = np.append(0.0, np.full(design.shape[1] - 1, 1 / INVERSE_PENALTY))
        self.weights = np.zeros(design.shape[1])
        self.logits = np.zeros(len(design))
        self.probabilities = expit(self.logits)

    def fit(self, labels: Array) -> None:
        """Run Newton's method. The Hessian dominates the cost, so it is reused while the decrement falls tenfold."""
        inverse_hessian, decrement = None, np.inf
        for _ in range(100):
            gradient = (self.probabilities - labels) @ self.design + self.penalty * self.weights
            if inverse_hessian is None or gradient @ inverse_hessian @ gradient > decrement / 10:
                scaled = self.design * np.sqrt(self.probabilities * (1 - self.probabilities))[:, None]
                inverse_hessian = np.linalg.inv(scaled.T @ scaled + np.diag(self.penalty))
            step = inverse_hessian @ gradient
            decrement = gradient @ step
            if decrement < _TOLERANCE:
                return
            logit_change = self.design @ step
            step_size = min(1.0, _MAX_LOGIT_CHANGE / np.abs(logit_change).max())
            self.weights -= step_size * step
            self.logits -= step_size * logit_change
            self.probabilities = expit(self.logits)


def fit_regression_em(examination_design: Array, relevance_design: Array, clicks: Array) -> tuple[Array, Array]:
    """Return the weights of the examination model and of the relevance model."""
    examination, relevance = (
        SoftLabelLogisticRegression(examination_design),
        SoftLabelLogisticRegression(relevance_design),
    )
    for _ in range(EM_ITERATIONS):
        e, r = examination.probabilities, relevance.probabilities
        examination.fit(np.where(clicks, 1.0, e * (1 - r) / (1 - e * r)))
        relevance.fit(np.where(clicks, 1.0, r * (1 - e) / (1 - e * r)))
    return examination.weights, relevance.weights


@dataclass(frozen=True, eq=False)
class PaperModel:
    """Contexts are [sessions, width] and rankings are [sessions, depth] item indices."""

    structure: str
    examination_weights: Array
    relevance_weights: Array

    @staticmethod
    def fit(structure: str, contexts: Array, rankings: Array, clicks: Array) -> PaperModel:
        designs = _build_examination_design(structure, contexts, rankings), _build_relevance_design(contexts, rankings)
        return PaperModel(structure, *fit_regression_em(*designs, clicks.ravel()))

    def predict_examination(self, contexts: Array, rankings: Array) -> Array:
        design = _build_examination_design(self.structure, contexts, rankings)
        return expit(design @ self.examination_weights).reshape(rankings.shape)

    def predict_relevance(self, contexts: Array) -> Array:
        """Return the [sessions, items] relevance."""
        items = np.tile(np.arange(ITEM_COUNT), (len(contexts), 1))
        return expit(_build_relevance_design(contexts, items) @ self.relevance_weights).reshape(items.shape)

    def compute_target_exposure(self, contexts: Array, greedy: Array) -> Array:
        """Return the exact [sessions, items, depth] X̂^π of the ε-greedy policy around the `greedy` rankings."""
        examination = self.predict_examination(contexts, greedy)
        exposure = np.zeros((len(contexts), ITEM_COUNT, DEPTH))
        exposure[np.arange(len(contexts))[:, None], greedy, np.arange(DEPTH)] = (1 - TARGET_EPSILON) * examination
        uniform_examination = self._compute_uniform_examination() if self.structure == "E3" else examination[:, None, :]
        return exposure + TARGET_EPSILON / ITEM_COUNT * uniform_examination

    def _compute_uniform_examination(self) -> Array:
        """Return the [items, depth] examination under E3, averaged over every set of other items above."""
        means = np.empty((ITEM_COUNT, DEPTH))
        intercept, by_position, by_item = np.split(self.examination_weights, [1, 1 + DEPTH])
        for position in range(DEPTH):
            above = np.array(
                [[item in subset for item in range(ITEM_COUNT)] for subset in combinations(range(ITEM_COUNT), position)]
            )
            means[:, position] = (
                expit(intercept + by_position[position] + above @ by_item) @ (1 - above) / (1 - above).sum(axis=0)
            )
        return means


def compute_paper_estimates(environment: SyntheticEnvironment, structure: str) -> dict[str, float]:
    """Return the cross-fitted ED-DR, LE-IIPS and DM estimates of the target policy, assuming `structure`."""
    log, candidates = environment.log, environment.candidates
    assert candidates.logging_scores is not None
    contexts = candidates.features[::ITEM_COUNT].astype(np.float64)
    rankings, clicks = log.rows.reshape(-1, DEPTH) % ITEM_COUNT, log.clicks.reshape(-1, DEPTH)
    greedy = compute_greedy_rankings(environment.target_scores)
    sessions = np.arange(log.session_count)
    examination, relevance = np.empty(rankings.shape), np.empty((len(sessions), ITEM_COUNT))
    exposure = np.empty((len(sessions), ITEM_COUNT, DEPTH))
    for fold in range(FOLD_COUNT):
        is_held_out = sessions % FOLD_COUNT == fold
        model = PaperModel.fit(structure, contexts[~is_held_out], rankings[~is_held_out], clicks[~is_held_out])
        examination[is_held_out] = model.predict_examination(contexts[is_held_out], rankings[is_held_out])
        relevance[is_held_out] = model.predict_relevance(contexts[is_held_out])
        exposure[is_held_out] = model.compute_target_exposure(contexts[is_held_out], greedy[is_held_out])

    # Every session has the same logits, so one list gives the marginals of all.
    marginals = (
        PlackettLucePolicy(candidates.logging_scores)
        .compute_rank_marginals(CandidateSets.from_queries(candidates, sessions[:1], DEPTH))
        .toarray()
    )
    weights = estimators.ed_weights(
        exposure.reshape(-1, DEPTH)[log.rows, log.positions],
        marginals[rankings.ravel(), log.positions],
        examination.ravel(),
    )
    direct = np.einsum("sik,si->s", exposure, relevance)
    predicted = examination.ravel() * relevance.ravel()[log.rows]
    observed = estimators.Clicks(log.clicks, np.ones(len(log.clicks)), log.offsets)
    return {
        "ed_dr": float(estimators.doubly_robust(observed, weights, predicted, direct).values.mean()),
        "le_iips": float(estimators.weighted(observed, weights).values.mean()),
        "dm": float(direct.mean()),
    }


def estimate_with_item_features(importance_weights: ImportanceWeights, structure: str) -> float:
    """Return the ED-DR estimate of a deterministic target on a judged set, with item features replacing one-hots."""
    candidates, indexed_log, log = importance_weights.candidates, importance_weights.indexed_log, importance_weights.log
    features = np.column_stack([np.ones(candidates.row_count), candidates.features])
    target_log = sample_ranking_log(
        indexed_log.candidate_sets, indexed_log.set_of_session, importance_weights.target, np.random.default_rng(0)
    )

    def build_design(shown: ClickLog) -> Array:
        columns = [np.ones(len(shown.rows)), np.eye(log.depth)[shown.positions]]
        if structure == "E2":
            columns.append(
                columns[1] * ragged.repeat_segments(candidates.contexts[shown.queries], shown.offsets)[:, None]
            )
        if structure == "E3":
            columns.append(ragged.compute_exclusive_cumsum(features[shown.rows, 1:], shown.offsets))
        return np.column_stack(columns)

    logged_design, target_design, total = build_design(log), build_design(target_log), 0.0
    for fold in range(FOLD_COUNT):
        is_held_out = log.session_of_impression % FOLD_COUNT == fold
        examination_weights, relevance_weights = fit_regression_em(
            logged_design[~is_held_out], features[log.rows[~is_held_out]], log.clicks[~is_held_out]
        )
        relevance = expit(features @ relevance_weights)
        logged, exposure = expit(logged_design @ examination_weights), expit(target_design @ examination_weights)
        weights = estimators.ed_weights(
            exposure * (target_log.rows == log.rows), importance_weights.logging_policy.marginals, logged
        )
        terms = exposure * relevance[target_log.rows] + weights * (log.clicks - logged * relevance[log.rows])
        total += (importance_weights.clicks.position_weights * terms)[is_held_out].sum()
    return total / log.session_count


def _build_relevance_design(contexts: Array, items: Array) -> Array:
    """Return columns for the intercept, the context and the one-hot item."""
    return np.column_stack(
        [np.ones(items.size), np.repeat(contexts, items.shape[1], axis=0), np.eye(ITEM_COUNT)[items.ravel()]]
    )


def _build_examination_design(structure: str, contexts: Array, rankings: Array) -> Array:
    """Return the intercept and one-hot position, plus position × context (E2) or indicators of items above (E3)."""
    columns = [np.ones(rankings.size), np.tile(np.eye(DEPTH), (len(rankings), 1))]
    if structure == "E2":
        columns.append(np.einsum("kj,sx->skjx", np.eye(DEPTH), contexts).reshape(rankings.size, -1))
    if structure == "E3":
        shown = np.eye(ITEM_COUNT)[rankings]
        columns.append((shown.cumsum(axis=1) - shown).reshape(rankings.size, -1))
    return np.column_stack(columns)
