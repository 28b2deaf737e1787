"""Deep PropDCG (Agarwal, Takatsu, Zaitsev and Joachims, arXiv:1805.00065)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cltr.data import ragged
from cltr.learners.batches import QueryBatch
from cltr.learners.data_module import ClickDataModule
from cltr.learners.learner import FitResult
from cltr.learners.module import RankerModule, get_mlp_arguments, restore_scorer
from cltr.learners.network_learner import NetworkLearner, create_fit_result
from cltr.learners.trainer_factory import TrainerFactory
from cltr.learners.two_tower import fit_relevance_tower
from cltr.ranking.rank_weights import RankWeight, dcg


class DeepPropDCG(RankerModule):
    """Minimises Σ_i w_i · λ(R_i), where the batches' `weights` w make it naive, IPS or a skyline.

    Args:
        scorer: Maps [rows, width] to [rows] or [rows, members]. A checkpoint stores the arguments of an `MLP`; pass any
            other module to `load_from_checkpoint` as `scorer=`.
        rank_weight: λ. A checkpoint does not store it.
        options: Those of `RankerModule`.
    """

    def __init__(self, scorer: nn.Module | list[Any], *, rank_weight: RankWeight = dcg, **options: float) -> None:
        super().__init__(**options)
        self.scorer, self.rank_weight = restore_scorer(scorer), rank_weight
        self._save_arguments(scorer=get_mlp_arguments(self.scorer))

    def get_scorer(self) -> nn.Module:
        return self.scorer

    def compute_loss(self, scores: Tensor, batch: QueryBatch) -> Tensor:
        if batch.weights is None:
            raise ValueError("the batch has no weights; pass weights= to QueryBatches")
        return batch.sum_prop_dcg_loss(scores, batch.weights, self.rank_weight) / len(scores)


@dataclass(kw_only=True)
class DeepPropDCGLearner(NetworkLearner):
    """If the weighting uses a prediction of relevance, a first stage trains the scorer as a relevance tower."""

    def fit(self, data: ClickDataModule, trainer_factory: TrainerFactory) -> FitResult:
        candidates, sessions, seed = data.candidates, data.training.session_counts, trainer_factory.seed
        schedule = self.create_schedule(data, stage_count=2 if self.weights.uses_prior else 1)
        scorer = trainer_factory.create_scorer(data.preprocessor.width)
        data.validation_batches = data.add_network_inputs(self.create_validation(data))
        lists, prior, learning_rate_scale = data.training_lists, data.prior, 1.0
        query_weights = np.ones(candidates.query_count)
        if self.weights.uses_prior:
            click_model = fit_relevance_tower(self, scorer, data, schedule, trainer_factory)
            query_weights = schedule.sample_query_weights(np.maximum.reduceat(sessions, candidates.offsets[:-1]), seed)
            lists = data.select_lists((query_weights > 0)[candidates.query_of_row] & (sessions > 0))
            prior, learning_rate_scale = click_model.predict_prior(data, lists[0]), schedule.subsample_rate

        weights = np.zeros(candidates.row_count)
        weights[lists[0]] = self.compute_weights(data, lists, prior) * query_weights[candidates.query_of_row[lists[0]]]
        # A query whose weights are all 0 has no gradient.
        has_weight = (ragged.sum_segments(weights, candidates.offsets) > 0)[candidates.query_of_row] & (sessions > 0)
        data.training_batches = self.create_batches(data, has_weight, schedule, seed, weights=torch.from_numpy(weights))
        options = self.get_optimizer_arguments(schedule, learning_rate_scale)
        module = DeepPropDCG(scorer.train(), rank_weight=self.metric, **options)
        stage = self.create_stage("ranker", schedule, len(data.training_batches), is_final=True)
        trainer_factory.fit_module(module, data, stage)
        return create_fit_result(module, data, stage.history)
