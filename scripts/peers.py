"""LightGBM and XGBoost, configured for click data as their documentation recommends."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

TREES_PER_STEP = 10
EARLY_STOPPING_STEPS = 4
type Scorer = Callable[[np.ndarray], np.ndarray]
# For each setting of a grid, a lazy boosting run that yields a scorer after every TREES_PER_STEP trees.
type BoostingRuns = Iterator[Iterator[Scorer]]

# The library's default tree, a small one, and a heavily randomised one.
GRIDS: dict[str, list[dict[str, Any]]] = {
    "lightgbm": [
        {"num_leaves": 31, "learning_rate": 0.1},
        {"num_leaves": 7, "learning_rate": 0.1, "min_data_in_leaf": 100},
        {"num_leaves": 31, "learning_rate": 0.1, "feature_fraction": 0.3, "extra_trees": True},
    ],
    "xgboost": [
        {"max_depth": 6, "eta": 0.1},
        {"max_depth": 3, "eta": 0.1, "lambdarank_bias_norm": 0.0},
        {"max_depth": 4, "eta": 0.1, "colsample_bytree": 0.3, "lambdarank_bias_norm": 0.5},
    ],
}


class GroupedRows(NamedTuple):
    features: np.ndarray  # [rows, features]
    labels: np.ndarray  # [rows]
    group_sizes: np.ndarray  # [groups]
    positions: np.ndarray | None  # [rows]


def train_lightgbm(rows: GroupedRows, grid: list[dict[str, Any]], max_trees: int) -> BoostingRuns:
    """Train LambdaRank, with the position-bias term if `rows.positions` is set."""
    import lightgbm

    common = {"objective": "lambdarank", "verbosity": -1, "feature_pre_filter": False, "seed": 0}
    data = lightgbm.Dataset(rows.features, rows.labels, group=rows.group_sizes, position=rows.positions, params=common)

    def grow_trees(booster: lightgbm.Booster) -> Iterator[Scorer]:
        for end in range(TREES_PER_STEP, max_trees + 1, TREES_PER_STEP):
            for _ in range(TREES_PER_STEP):
                booster.update()
            yield lambda features, end=end: booster.predict(features, num_iteration=end)

    return (grow_trees(lightgbm.Booster(common | setting, data)) for setting in grid)


def train_xgboost(rows: GroupedRows, grid: list[dict[str, Any]], max_trees: int) -> BoostingRuns:
    """Train Unbiased LambdaMART, which takes the order of a group's rows as their positions."""
    import xgboost

    common = {
        "objective": "rank:ndcg",
        "lambdarank_unbiased": True,
        "lambdarank_pair_method": "topk",
        "lambdarank_num_pair_per_sample": int(rows.group_sizes.max()),
        "verbosity": 0,
    }
    group_ids = np.repeat(np.arange(len(rows.group_sizes)), rows.group_sizes)
    data = xgboost.QuantileDMatrix(rows.features, rows.labels, qid=group_ids)

    def grow_trees(booster: xgboost.Booster) -> Iterator[Scorer]:
        for end in range(TREES_PER_STEP, max_trees + 1, TREES_PER_STEP):
            for iteration in range(end - TREES_PER_STEP, end):
                booster.update(data, iteration)
            yield lambda features, end=end: booster.inplace_predict(features, iteration_range=(0, end))

    return (grow_trees(xgboost.Booster(common | setting, [data])) for setting in grid)


TRAINERS = {"lightgbm": train_lightgbm, "xgboost": train_xgboost}


def select_best_scorer(runs: BoostingRuns, validate: Callable[[Scorer], float]) -> tuple[Scorer, int]:
    """Return the scorer that maximises `validate` over all settings and tree counts, and the index of its setting."""
    candidates = []
    for setting_index, run in enumerate(runs):
        values = []
        for scorer in run:
            values.append(validate(scorer))
            candidates.append((values[-1], scorer, setting_index))
            if len(values) - 1 - np.argmax(values) >= EARLY_STOPPING_STEPS:
                break
    return max(candidates, key=lambda candidate: candidate[0])[1:]
