"""LightGBM boosting on the PropDCG objective."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cltr.arguments import AT_LEAST_TWO, POSITIVE, check_ranges
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.learners.batches import QueryBatch, group_by_length
from cltr.learners.data_module import ClickDataModule
from cltr.learners.history import History
from cltr.learners.learner import FitResult, Learner
from cltr.learners.trainer_factory import TrainerFactory
from cltr.ranking.rank_weights import RankWeight
from cltr.ranking.ranker import Ranker, TreeEnsemble

ROUNDS_PER_STAGE = 5  # between validations
DEFAULT_PATIENCE = 20
_BATCH_ROWS = 1 << 16


@dataclass(kw_only=True)
class TreeLearner(Learner):
    rounds: int = 500
    leaves: int = 15
    tree_rate: float = 0.05

    step_name = "boosting stage"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "learner", rounds=POSITIVE, leaves=AT_LEAST_TWO, tree_rate=POSITIVE)

    def fit(self, data: ClickDataModule, trainer_factory: TrainerFactory) -> FitResult:
        preprocessor, (rows, offsets) = data.fit_preprocessor(standardize=False), data.training_lists
        objective = PropDcgObjective(offsets, self.compute_weights(data), self.metric)
        booster = self._create_booster(preprocessor.transform(data.candidates, rows), trainer_factory.seed)
        validation = self.create_validation(data)
        features = preprocessor.transform(data.candidates, data.validation_rows)
        history, scores = History(self.selection_metric, self.patience or DEFAULT_PATIENCE), np.zeros(len(features))
        while len(history) * ROUNDS_PER_STAGE < self.rounds and not history.should_stop:
            start = booster.current_iteration()
            for _ in range(ROUNDS_PER_STAGE):
                booster.update(fobj=objective)
            if booster.current_iteration() > start and len(features):
                scores = scores + booster.predict(features, start_iteration=start, raw_score=True)
            metrics = {"train/loss": objective.loss} | data.compute_validation_metrics(validation, scores)
            trainer_factory.record_metrics(history, metrics)
        if history.has_diverged:
            raise InputError("The loss stopped being finite, so no model was saved. Check your own metric.")
        while booster.current_iteration() > (history.best + 1) * ROUNDS_PER_STAGE:
            booster.rollback_one_iter()
        return FitResult(Ranker(preprocessor, TreeEnsemble.from_lightgbm(booster)), history)

    def _create_booster(self, features: Array, seed: int) -> Any:
        try:
            import lightgbm
        except ImportError:
            raise InputError("learner=trees needs LightGBM. Install cltr with its `trees` extra.") from None
        parameters = {
            "objective": "none",
            "num_leaves": self.leaves,
            "learning_rate": self.tree_rate,
            "min_data_in_leaf": max(1, min(20, len(features) // 10)),
            "feature_fraction": 0.5,
            "extra_trees": True,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "verbosity": -1,
        }
        return lightgbm.Booster(parameters, lightgbm.Dataset(features, params=parameters))


class PropDcgObjective:
    """LightGBM's custom objective, for [rows] `weights` that `offsets` splits into queries."""

    def __init__(self, offsets: Array, weights: Array, rank_weight: RankWeight) -> None:
        rows, groups = np.arange(len(weights)), group_by_length(np.diff(offsets), _BATCH_ROWS)
        self._batches = [QueryBatch.from_lists(rows, offsets, lists) for lists in groups]
        self._weights, self._rank_weight = torch.from_numpy(weights / weights.sum()), rank_weight
        self.loss = 0.0  # at the last call

    def __call__(self, predictions: Array, _: Any) -> tuple[Array, Array]:
        """Return the [rows] gradient and Hessian diagonal."""
        scores = torch.tensor(predictions, requires_grad=True)
        loss = torch.zeros(())
        for batch in self._batches:
            loss = loss + batch.sum_prop_dcg_loss(scores[batch.rows], self._weights[batch.rows], self._rank_weight)
        self.loss = loss.item()
        gradient = torch.autograd.grad(loss, scores)[0].numpy()
        gradient = gradient / max(np.abs(gradient).mean(), 1e-300)
        # A hinge has no curvature. The gradient's magnitude replaces it, which bounds each leaf's step by the margin.
        return gradient, np.abs(gradient) + 0.5
