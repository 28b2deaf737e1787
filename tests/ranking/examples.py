"""Edge-case features, and a ranker of each model type over them."""

from itertools import pairwise

import numpy as np
import polars as pl

from cltr.data.candidates import Candidates
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker, TreeEnsemble


def build_candidates(columns: dict, items_per_query: int = 10) -> Candidates:
    """Build candidates from `columns`, in which arrays are numeric features and lists are categorical."""
    categories, feature_columns = {}, []
    for name, values in columns.items():
        if isinstance(values, list):
            categories[name] = tuple(dict.fromkeys(value for value in values if value is not None))
            values = [np.nan if value is None else categories[name].index(value) for value in values]
        feature_columns.append(np.asarray(values, np.float32))
    row_count = len(feature_columns[0])
    offsets = np.append(np.arange(0, row_count, items_per_query), row_count)
    return Candidates(
        np.column_stack(feature_columns),
        offsets,
        tuple(columns),
        pl.Series([f"q{query}" for query in range(len(offsets) - 1)]),
        pl.Series([f"i{row}" for row in range(row_count)]),
        categories,
    )


def make_shop_features(row_count: int, seed: int, *, with_unseen_values: bool = False) -> dict:
    """Generate features of varied distributions, optionally with outliers and categories unseen in training."""
    rng = np.random.default_rng(seed)
    brands = ["acme", "Zoë & <b>co</b>", 'a "b", \\c', "${x} {{y}} $z", None] + ["new"] * with_unseen_values
    columns = {
        "bm25": rng.normal(10, 3, row_count),
        "price": np.where(rng.random(row_count) < 0.01, 1e7, rng.lognormal(5, 0.5, row_count)),
        "margin": np.where(rng.random(row_count) < 0.2, np.nan, rng.standard_t(1.5, row_count)),
        "rare": np.where(rng.random(row_count) < 0.05, rng.lognormal(0, 2, row_count), 0),
        "tiny": rng.normal(0, 1e-8, row_count),
        "listed": rng.uniform(1.6e9, 1.7e9, row_count),
        "stock": rng.integers(-2, 3, row_count).astype(float),
        "constant": np.full(row_count, 3.0),
        "brand": [brands[index] for index in rng.integers(len(brands), size=row_count)],
    }
    if with_unseen_values:
        columns["bm25"][:3] = np.nan, 1e9, -1e30
        columns["price"][3:6] = np.nan, -5, 3e38
    return columns


def make_network_ranker(train: Candidates, hidden: tuple[int, ...] = (16, 8), activation: str = "relu") -> Ranker:
    rng = np.random.default_rng(0)
    preprocessor = Preprocessor.fit(train)
    layers = [
        Layer(rng.normal(0, inputs**-0.5, (outputs, inputs)), rng.normal(size=outputs), activation)
        for inputs, outputs in pairwise([preprocessor.width, *hidden, 1])
    ]
    layers[-1].activation = "identity"
    return Ranker(preprocessor, Network(layers))


def train_booster(matrix: np.ndarray, round_count: int = 20, leaf_count: int = 15):
    """Train LightGBM on a target that depends on every column."""
    import lightgbm

    target = ((matrix > np.median(matrix, axis=0)) + 0.5 * (matrix < 0)).sum(axis=1)
    parameters = {
        "num_leaves": leaf_count,
        "min_data_in_leaf": 3,
        "verbose": -1,
        "num_threads": 1,
        "feature_fraction": 0.5,
    }
    return lightgbm.train(parameters, lightgbm.Dataset(matrix, target), round_count)


def make_tree_ranker(train: Candidates, round_count: int = 20, leaf_count: int = 15) -> Ranker:
    preprocessor = Preprocessor.fit(train, standardise=False)
    return Ranker(
        preprocessor, TreeEnsemble.from_lightgbm(train_booster(preprocessor.transform(train), round_count, leaf_count))
    )
