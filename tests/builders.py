"""Small candidates and logs for tests."""

from dataclasses import replace

import numpy as np
import polars as pl

from cltr.click_models.simulator import simulate_clicks
from cltr.config.builder import ConfigBuilder
from cltr.config.options import SearchPath
from cltr.config.schema import SimulateConfig
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Dataset, IngestionReport


def make_candidates(sizes, features=None, **fields):
    offsets = ragged.compute_offsets(np.asarray(sizes))
    features = np.zeros((offsets[-1], 0)) if features is None else features
    return Candidates(
        features=np.asarray(features, np.float32),
        offsets=offsets,
        feature_names=tuple(f"f{index}" for index in range(features.shape[1])),
        query_ids=pl.Series(np.arange(len(sizes))).cast(pl.String),
        item_ids=pl.Series(np.arange(offsets[-1])).cast(pl.String),
        **fields,
    )


def make_log(rankings, clicks=None, queries=None, positions=None, **fields):
    """A log from one list of rows for each session."""
    offsets = ragged.compute_offsets(np.array([len(ranking) for ranking in rankings]))
    log = ClickLog(
        queries=np.zeros(len(rankings), np.int32) if queries is None else np.asarray(queries, np.int32),
        offsets=offsets,
        rows=np.concatenate(rankings).astype(np.int32),
        positions=(ragged.get_local_indices(offsets) if positions is None else np.concatenate(positions)).astype(
            np.int16
        ),
        clicks=np.zeros(offsets[-1], bool) if clicks is None else np.concatenate(clicks).astype(bool),
    )
    return replace(log, **fields)


def judged_set(queries=200, items=15, width=6, seed=0):
    """Binary labels that depend non-linearly on the features; 60% training, 20% validation and 20% test queries."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(queries * items, width))
    merit = features[:, 0] + 0.7 * features[:, 1] * features[:, 2] + 0.5 * rng.normal(size=len(features))
    candidates = make_candidates([items] * queries, features, labels=(merit > 0.8).astype(np.float32))
    parts = np.searchsorted([0.6, 0.8], np.arange(queries) / queries, side="right").astype(np.int8)
    return Dataset(candidates, IngestionReport("generated"), splits=parts)


def build_option(group, option, **keys):
    """The component that `GROUP=OPTION` builds, with `keys` overridden."""
    node = SearchPath().load_option(group, option) | keys
    return getattr(ConfigBuilder(SearchPath(), SimulateConfig).build_config({group: node}), group)


def simulated(user="pbm", policy="plackett_luce", sessions=20_000, seed=0, dataset=None, **logging):
    click_model = build_option("clicks", user, sessions=sessions)
    return simulate_clicks(dataset or judged_set(), click_model, build_option("logging", policy, **logging), seed)
