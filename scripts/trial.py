"""One simulated log, on which several learners are trained and then evaluated against the test labels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np

from cltr.click_models.simulator import compute_gains
from cltr.config.schema import TrainConfig
from cltr.data import ragged
from cltr.data.dataset import Split
from cltr.data.ragged import Array
from cltr.learners.data_module import ClickDataModule
from cltr.ranking.metrics import compute_ndcg, compute_ranking_metrics
from cltr.ranking.ranker import Ranker
from cltr.workflows.source import ClickSource
from cltr.workflows.train import assign_splits, create_data_module, load_source
from cltr.workflows.trainer_setup import create_trainer_factory
from scripts.config import build_config

# `by_query` is the nDCG@10 of each test query with a relevant item, and `setting` is an index into a peer's grid.
RankingResult = TypedDict(
    "RankingResult",
    {"dcg": float, "avg_rank": float, "ndcg@10": float, "by_query": Array, "setting": NotRequired[int]},
)


class Trial:
    """Unlike `cltr.train`, this shares the log and the propensities between learners and skips off-policy evaluation.

    Args:
        options: Keyword arguments of `cltr.train`. A method's `overrides` are applied on top of them.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._data_modules: dict[str, ClickDataModule] = {}

    @cached_property
    def source(self) -> ClickSource:
        return load_source(build_config(self.options), quiet=True)

    def prepare_training(self, overrides: dict[str, Any]) -> tuple[TrainConfig, ClickDataModule]:
        """Return the config and its data module, which is cached by the keys that it depends on."""
        config = build_config(self.options | overrides)
        key = repr((config.examination, config.learner.weights.uses_labels))
        if key not in self._data_modules:
            self._data_modules[key] = create_data_module(self.source, assign_splits(self.source, config), config)
            # These only feed the report's curves, and would add to every epoch's time.
            self._data_modules[key].reference_metrics = None
        return config, self._data_modules[key]

    def train_ranker(self, overrides: dict[str, Any]) -> Ranker:
        config, data = self.prepare_training(overrides)
        return config.learner.fit(data, create_trainer_factory(config, quiet=True)).ranker

    def evaluate_learner(self, overrides: dict[str, Any]) -> RankingResult:
        ranker = self.train_ranker(overrides)
        return self.evaluate_scorer(lambda rows: ranker.score_rows(self.source.candidates, rows))

    def evaluate_production(self) -> RankingResult:
        assert self.source.simulation is not None
        return self.evaluate_scorer(self.source.simulation.production_scores.take)

    def evaluate_scorer(self, score_rows: Callable[[Array], Array]) -> RankingResult:
        """Return the test metrics of `score_rows`, a function from row indices to their scores."""
        rows, offsets = self.select_split(Split.TEST)
        scores, gains = score_rows(rows), compute_gains(self.source.dataset, graded=False)[rows]
        ndcgs = compute_ndcg(scores, gains, offsets)
        return compute_ranking_metrics(scores, gains, offsets) | {"by_query": ndcgs[~np.isnan(ndcgs)].round(5)}

    def select_split(self, split: Split) -> tuple[Array, Array]:
        """Return the row indices and the offsets of the queries in `split`."""
        dataset = self.source.dataset
        return ragged.select_segments(dataset.candidates.offsets, np.flatnonzero(dataset.splits == split))
