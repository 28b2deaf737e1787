"""Off-policy evaluation of one target: the estimates, the uplift over the logging policy and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import ClickParameters, ExaminationParameters
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.evaluation.estimate import Estimate
from cltr.evaluation.importance_weights import EstimatorUnavailableError, ImportanceWeights
from cltr.evaluation.inputs import Estimator, EstimatorInputs
from cltr.evaluation.intervals import Interval
from cltr.evaluation.predictions import Predictions, cross_fit
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.policies.policy import Policy

# With fewer clicks the intervals are unreliable, and the verdict is "cannot tell".
MIN_CLICKS = 100
# When the log cannot identify examination, a verdict must hold for θ_k = k^−η with each of these η.
PLAUSIBLE_EXPONENTS = (0.0, 0.5, 1.0, 2.0)


class EstimateRow(TypedDict):
    """One estimator's row of the report. If it is unavailable, the numbers are None or absent and `reason` is set."""

    value: float | None
    low: float | None
    high: float | None
    ess: float | None  # the effective sample size, in sessions
    max_weight: NotRequired[float]
    uncovered: NotRequired[float]  # the share of the target's exposure with deficient support
    reason: NotRequired[str]


@dataclass(frozen=True, eq=False)
class FoldedLog:
    """The target-independent part of an evaluation: the logging policy, the design matrix and the folds."""

    logging: LoggingPolicy
    design: DesignMatrix
    fold_of_session: Array

    @staticmethod
    def from_log(candidates: Candidates, log: ClickLog, depth: int, folds: int | None = None) -> FoldedLog:
        """Infer the logging policy, and assign each session to a random fold.

        Args:
            candidates: The items that `log` indexes.
            log: The sessions to evaluate on.
            depth: The number of positions.
            folds: The number of cross-fitting folds; by default 2 to 5, depending on the size of `log`.
        """
        logging = LoggingPolicy.from_log(IndexedLog.from_log(log, candidates), candidates)
        # More folds give each fit more training data, which matters only on a small log.
        folds = folds or (5 if len(log.rows) <= 50_000 else 3 if len(log.rows) <= 300_000 else 2)
        fold_of_session = np.random.default_rng(0).permutation(log.session_count) % folds
        return FoldedLog(logging, DesignMatrix(candidates, log, logging, depth=depth, fit_count=folds), fold_of_session)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The default estimator's intervals and verdict for one target, and the inputs of any other estimator."""

    inputs: EstimatorInputs
    alternative_curves: Sequence[Array] = ()
    alternative_uplift: Interval | None = None  # under another assumption about the log; `uplift` contains it

    @staticmethod
    def from_log(candidates: Candidates, log: ClickLog, target: Policy, position_weights: Array) -> Evaluation:
        """Combine `FoldedLog.from_log` and `from_folded_log`, with their defaults."""
        folded_log = FoldedLog.from_log(candidates, log, len(position_weights))
        return Evaluation.from_folded_log(folded_log, target, position_weights)

    @staticmethod
    def from_folded_log(
        log: FoldedLog,
        target: Policy,
        position_weights: Array,
        *,
        fixed_examination: ExaminationParameters | None = None,
        alternative_curves: Sequence[Array] = (),
        clip: float | None = None,
    ) -> Evaluation:
        """Cross-fit the click model for one target.

        Args:
            log: The sessions and their folds.
            target: The policy to evaluate.
            position_weights: [positions] α_k.
            given: Known examination parameters; by default they are fitted.
            other_curves: [positions] examination curves under which the verdict must also hold.
            clip: The maximum importance weight.
        """
        importance = ImportanceWeights(log.design.candidates, log.logging, target, position_weights, clip)
        design = log.design.add_covariates(importance.compute_target_covariates())
        predictions, regression = cross_fit(importance, design, log.fold_of_session, fixed_examination)
        return Evaluation(EstimatorInputs(importance, predictions, regression, log.fold_of_session), alternative_curves)

    @property
    def importance_weights(self) -> ImportanceWeights:
        return self.inputs.importance_weights

    @property
    def glms(self) -> list[ExaminationGLM]:
        return [fold.glm for fold in self.inputs.predictions.folds if fold.glm is not None]

    @cached_property
    def full_log_glm(self) -> ExaminationGLM:
        """The GLM fitted on all sessions, for the reported curve. No estimate uses it."""
        return ExaminationGLM.fit(
            self.glms[0].design, self.importance_weights.log, fixed_examination=self.glms[0].fixed_examination
        )

    @property
    def is_identified(self) -> bool:
        """Whether every fold identifies the examination curve."""
        return all(glm.is_identified for glm in self.glms)

    @cached_property
    def value(self) -> Interval:
        """The target's value per session, by the default estimator."""
        return self._compute_envelope(0.0)

    @cached_property
    def uplift(self) -> Interval:
        """The target's value minus the logging policy's, paired by session."""
        uplift = self._compute_envelope(self.importance_weights.logged_terms)
        other = self.alternative_uplift or uplift
        return Interval(uplift.value, min(uplift.low, other.low), max(uplift.high, other.high))

    @cached_property
    def logging_value(self) -> Interval:
        return self.importance_weights.clusters.compute_interval(self.importance_weights.logged_terms)

    @property
    def verdict(self) -> str:
        tolerance = 1e-9 * abs(self.logging_value.value)
        if self.importance_weights.log.clicks.sum() >= MIN_CLICKS:
            if self.uplift.low > tolerance:
                return "better"
            if self.uplift.high < -tolerance:
                return "worse"
        return "cannot tell"

    def tabulate_estimates(self, estimators: Mapping[str, Estimator]) -> dict[str, EstimateRow]:
        """Return a row for each of `estimators`, by name. The first row is always "default", the verdict's estimate."""
        rows = {"default": _create_row(self.inputs.default, self.value)}
        return rows | {name: self._run_estimator(name, each) for name, each in estimators.items() if name not in rows}

    def _run_estimator(self, name: str, estimator: Estimator) -> EstimateRow:
        try:
            estimate = estimator.estimate_value(self.inputs)
        except EstimatorUnavailableError as error:
            return EstimateRow(value=None, low=None, high=None, ess=None, reason=str(error))
        log, shapes = self.importance_weights.log, (estimate.terms.shape, estimate.weights.shape)
        if shapes != (expected := (log.queries.shape, log.rows.shape)):
            raise InputError(f"Estimator {name} returned terms and weights of shapes {shapes}; expected {expected}.")
        return _create_row(estimate, estimate.compute_interval(self.importance_weights.clusters))

    def _compute_envelope(self, baseline: Array | float) -> Interval:
        """Return the default's interval, extended to contain those under the other examination curves."""
        default, clusters = self.inputs.default, self.importance_weights.clusters
        # An unidentified curve's variance reflects only the prior, so the other curves represent that uncertainty.
        default = default if self.is_identified else replace(default, extra_variance=0.0)
        intervals = [each.compute_interval(clusters, baseline) for each in (default, *self._sensitivity_estimates)]
        values, lows, highs = zip(*intervals, strict=True)
        return Interval(values[0], min(lows), max(highs))

    @cached_property
    def _sensitivity_estimates(self) -> list[Estimate]:
        importance, log = self.importance_weights, self.importance_weights.log
        depth, curves = len(importance.position_weights), list(self.alternative_curves)
        if not self.is_identified:
            # A position's click rate is a lower bound on its examination probability.
            counts = np.bincount(log.positions, log.weight_impressions(np.ones(len(log.rows))), depth)
            rates = np.bincount(log.positions, log.clicks, depth) / np.maximum(counts, 1)
            ranks = np.maximum(np.arange(1.0, depth + 1) - log.positions.min(), 1)
            curves += [np.maximum(ranks**-exponent, rates) for exponent in PLAUSIBLE_EXPONENTS]
        estimates = []
        for theta in curves:
            mean_relevance = log.outcomes.sum(dtype=np.float64) / log.weight_impressions(theta[log.positions]).sum()
            model = ClickParameters(theta, np.full(importance.candidates.row_count, mean_relevance))
            predictions = Predictions.from_model(importance, model)
            estimates.append(replace(self.inputs, predictions=predictions, regression=predictions).default)
        return estimates


def _create_row(estimate: Estimate, interval: Interval) -> EstimateRow:
    row = EstimateRow(value=interval.value, low=interval.low, high=interval.high, ess=estimate.effective_sessions)
    return row | {"max_weight": float(estimate.weights.max()), "uncovered": estimate.support.share}
