"""The data that every learner starts from: training and validation sessions, and a GLM fitted on the former."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from cltr.click_models.counts import ClickCounts
from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.click_models.parameters import ExaminationParameters
from cltr.click_models.statistics import ClickStatistics
from cltr.click_models.trust_bias import fit_trust_bias
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.learners.batches import QueryBatches
from cltr.learners.features import FeatureStore
from cltr.learners.targets import compute_click_targets
from cltr.learners.validation import ValidationSet
from cltr.learners.weights import PolicyAwareWeighting, WeightingInputs
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.ranking.preprocessing import Preprocessor

# These limits trade the precision of the validation metrics for the time of an epoch.
MAX_VALIDATION_IMPRESSIONS = 2_000_000
MAX_VALIDATION_ROWS = 300_000
DEFAULT_MIN_PROPENSITY = 0.01

# From a function that scores row indices to further metrics, which are reported but never steer training.
type ReferenceMetrics = Callable[[Callable[[Array], Array]], dict[str, float]]


class ClickDataModule(LightningDataModule):
    """Click statistics, the GLM, the features and the batches of one log.

    The default batches carry policy-aware weights and click targets, so they train either Lightning module.

    Args:
        candidates: The rows that both logs index.
        training_log: The sessions to fit on.
        validation_log: The sessions to select a model on.
        position_weights: [positions] the weight of a click at each position in `val/ed_dr_dcg`.
        examination: Fixed propensities. By default the GLM estimates them.
        gains: [rows] from labels, only for a weighting that sets `uses_labels`.

    Attributes:
        training: The statistics of the training sessions.
        validation: Those of the validation sessions, or None if none has a click.
        glm: Fitted on the training sessions.
        prior: The GLM's prediction of relevance from features, which has not seen an item's own clicks.
    """

    def __init__(
        self,
        candidates: Candidates,
        training_log: ClickLog,
        validation_log: ClickLog,
        position_weights: Array,
        *,
        examination: ExaminationParameters | None = None,
        gains: Array | None = None,
    ) -> None:
        super().__init__()
        self.candidates, self.position_weights, self.gains = candidates, position_weights, gains
        self.reference_metrics: ReferenceMetrics | None = None
        logs = [IndexedLog.from_log(training_log, candidates), *_sample_validation_log(validation_log, candidates)]
        policies = [LoggingPolicy.from_log(log, candidates) for log in logs]
        design = DesignMatrix(candidates, training_log, *policies, depth=len(position_weights))
        self.glm = glm = ExaminationGLM.fit(design, training_log, fixed_examination=examination)
        # Relevance is in units of the outcome, so that residuals have mean 0 under rewards too.
        model = replace(glm.parameters, relevance=glm.relevance * glm.counts.mean_reward_per_click)
        self.training = ClickStatistics(candidates, policies[0], model, glm.counts)
        self.validation: ClickStatistics | None = None
        if len(logs) > 1:
            counts = ClickCounts.from_log(logs[1].log, candidates.row_count, model.continuation_probability)
            self.validation = ClickStatistics(candidates, policies[1], model, counts)
        if training_log.rewards is None:
            fit = fit_trust_bias(glm)
            self.prior = replace(model, relevance=fit.prior_relevance, trust_bias=fit.trust_bias)
        else:
            self.prior = replace(model, relevance=glm.predicted_relevance * glm.counts.mean_reward_per_click)

    @cached_property
    def training_lists(self) -> tuple[Array, Array]:
        """The rows that were candidates in a training session, and the offsets that split them into queries."""
        return self.select_lists(self.training.session_counts > 0)

    @cached_property
    def validation_rows(self) -> Array:
        return np.zeros(0, int) if self.validation is None else np.flatnonzero(self.validation.session_counts)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.fit_preprocessor(standardize=True)

    @cached_property
    def features(self) -> FeatureStore:
        return FeatureStore(self.preprocessor.bind(self.candidates))

    @cached_property
    def training_batches(self) -> QueryBatches:
        """A learner assigns its own for each stage."""
        weighting = PolicyAwareWeighting(min_propensity=DEFAULT_MIN_PROPENSITY)
        weights = torch.from_numpy(weighting.compute_weights(WeightingInputs(self.training, self.prior)))
        targets = compute_click_targets(self.training, self.prior.trust_bias)
        return QueryBatches(*self.training_lists, features=self.features, weights=weights, targets=targets)

    @cached_property
    def validation_batches(self) -> ValidationSet | None:
        """A learner assigns its own, which add its DCG metrics."""
        return self.add_network_inputs(self.create_validation({}))

    def fit_preprocessor(self, *, standardize: bool) -> Preprocessor:
        preprocessor = Preprocessor.fit(self.candidates, self.training_lists[0], standardise=standardize)
        if not preprocessor.width:
            raise InputError(
                "No feature varies among the training rows, so there is nothing to learn from. Add feature columns or "
                "data.features=FILE. `cltr bias` and `cltr evaluate` work on ids alone."
            )
        return preprocessor

    def select_lists(self, is_selected: Array) -> tuple[Array, Array]:
        """Return the rows where [rows] `is_selected` is true, and the offsets that split them into queries."""
        sizes = ragged.sum_segments(is_selected, self.candidates.offsets).astype(np.int64)
        return np.flatnonzero(is_selected), ragged.compute_offsets(sizes[sizes > 0])

    def create_validation(self, gains: dict[str, Array]) -> ValidationSet | None:
        """`gains` maps the name of each DCG metric to [rows] weights, summed over the validation sessions."""
        if (statistics := self.validation) is None:
            return None
        session_gains = {name: statistics.average_over_sessions(weights) for name, weights in gains.items()}
        return ValidationSet(statistics.logging_policy, statistics.parameters, self.position_weights, session_gains)

    def add_network_inputs(self, validation: ValidationSet | None) -> ValidationSet | None:
        """Return `validation` with features and click targets in its batches."""
        if validation is None or self.validation is None:
            return None
        targets = compute_click_targets(self.validation, self.prior.trust_bias)
        return replace(validation, features=self.features, targets=targets)

    def compute_validation_metrics(self, validation: ValidationSet | None, scores: Array) -> dict[str, float]:
        """Return the `val/*` metrics from one score for each of `validation_rows`, for a learner outside Lightning."""
        if validation is None:
            return {}
        all_scores = np.zeros(self.candidates.row_count)
        all_scores[self.validation_rows] = scores
        references = self.reference_metrics(all_scores.take) if self.reference_metrics else {}
        return validation.compute_metrics(all_scores) | references

    def train_dataloader(self) -> QueryBatches:
        if self.trainer is not None:
            self.features.preload_rows(self.trainer.strategy.root_device)
        return self.training_batches

    def val_dataloader(self) -> ValidationSet | list[Any]:
        return self.validation_batches or []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        # Traversing a batch that is already on the CPU would only take time.
        return batch if device.type == "cpu" else super().transfer_batch_to_device(batch, device, dataloader_idx)

    def teardown(self, stage: str) -> None:
        self.features.release_rows()

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process needs only the batches, and would otherwise get a copy of the whole training log."""
        state = {name: getattr(self, name) for name in ("features", "training_batches", "validation_batches")}
        return state | {name: value for name, value in vars(self).items() if name in vars(LightningDataModule())}


def _sample_validation_log(log: ClickLog, candidates: Candidates) -> list[IndexedLog]:
    """Return a sample within the limits on validation, or nothing if it has no click."""
    log = log.sample_sessions(MAX_VALIDATION_IMPRESSIONS)
    if not log.clicks.any():
        return []
    indexed = IndexedLog.from_log(log, candidates)
    stride = -(-len(indexed.candidate_sets.rows) // MAX_VALIDATION_ROWS)
    return [indexed if stride == 1 else indexed.select_sessions(indexed.set_of_session % stride == 0)]
