"""Measure how often an evaluation detects a model's training sessions in a changed export, and its false alarms.

    python -m scripts.overlap_detection --honest-seeds 100 --overlap-seeds 10

The check reads a model only through its scores, so a fixed linear model replaces a trained one.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from cltr.data.click_log import ClickLog
from cltr.data.dataset import Split
from cltr.data.ragged import Array
from cltr.data.sources import TableSource
from cltr.data.split import split_sessions
from cltr.errors import InputError
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker
from cltr.workflows.overlap import record_seen_sessions, select_held_out_sessions
from cltr.workflows.source import ClickSource
from cltr.workflows.validity import Validity

WEEK_SECONDS, ITEM_COUNT = 7 * 86_400, 10


@dataclass(frozen=True)
class OverlapScenario:
    session_count: int = 3000
    query_count: int = 150
    query_order: str = "uniform"  # or "zipf", or "cyclic", where session i has the same query every week
    logging_noise: float = 0.0  # 0 shows the same list in every session of a query
    relevance: tuple[float, float] = (0.05, 0.8)
    examination_exponent: float = 1.0
    stop_probability: float = 0.0  # after a click
    discrete_features: bool = False
    clicked_only: bool = False
    dropped_columns: tuple[str, ...] = ()


SCENARIOS = {
    "fixed lists": OverlapScenario(),
    "fixed lists, no times": OverlapScenario(dropped_columns=("time",)),
    "Zipf queries": OverlapScenario(query_count=2000, query_order="zipf"),
    "stochastic lists": OverlapScenario(logging_noise=1.0),
    "each query once": OverlapScenario(query_count=3000, query_order="cyclic", dropped_columns=("time",)),
    "cyclic queries, discrete features": OverlapScenario(query_order="cyclic", discrete_features=True),
    "low click rate": OverlapScenario(relevance=(0, 0.04), query_order="cyclic", dropped_columns=("time",)),
    "high click rate": OverlapScenario(relevance=(0.85, 1), examination_exponent=0.05, query_order="cyclic"),
    "cascade, clicked sessions": OverlapScenario(
        query_count=2000, query_order="zipf", examination_exponent=0, stop_probability=1, clicked_only=True
    ),
    "single rows": OverlapScenario(dropped_columns=("session",)),
    "single rows, no times": OverlapScenario(dropped_columns=("session", "time")),
}


def generate_week(scenario: OverlapScenario, seed: int, week: int) -> pl.DataFrame:
    """Return a log whose session ids count from 1. The weeks of one `seed` share queries, features and relevance."""
    shape, session_count = (scenario.query_count, ITEM_COUNT), scenario.session_count
    shared_rng, rng = np.random.default_rng(seed), np.random.default_rng([seed, week + 1])
    relevance, feature = shared_rng.uniform(*scenario.relevance, shape), shared_rng.normal(size=shape)
    weights = np.arange(1.0, shape[0] + 1) ** -(scenario.query_order == "zipf")
    queries = rng.choice(shape[0], session_count, p=weights / weights.sum())
    if scenario.query_order == "cyclic":
        queries = np.arange(session_count) % shape[0]
    items = np.argsort(
        -feature[queries] - scenario.logging_noise * rng.gumbel(size=(session_count, ITEM_COUNT)), axis=1
    )
    positions, shown = np.arange(1, ITEM_COUNT + 1), (queries[:, None], items)
    clicks = rng.random(items.shape) < relevance[shown] / positions**scenario.examination_exponent
    stops = clicks & (rng.random(items.shape) < scenario.stop_probability)
    clicks &= stops.cumsum(axis=1) == stops
    times = 1_700_000_000 + week * WEEK_SECONDS + np.sort(rng.integers(WEEK_SECONDS, size=session_count))
    sessions = {
        "session": np.arange(1, session_count + 1),
        "query": np.char.add("query", queries.astype(str)),
        "time": times,
    }
    sessions["user"] = week * session_count + np.arange(
        session_count
    )  # the true identity, which the check does not read
    frame = pl.DataFrame({name: values.repeat(ITEM_COUNT) for name, values in sessions.items()}).with_columns(
        item=items.ravel(),
        position=np.tile(positions, session_count),
        click=clicks.ravel(),
        feature=(feature.round() if scenario.discrete_features else feature)[shown].ravel(),
    )
    return TRANSFORMS["clicked"](frame) if scenario.clicked_only else frame


def create_column_hasher(name: str) -> Callable[[pl.DataFrame], pl.DataFrame]:
    return lambda frame: frame.with_columns(pl.col(name).hash(1).cast(pl.String))


LATE_CLICK = (pl.col("session").hash(2) % 10 == 0) & (pl.col("position") == pl.col("session").hash(3) % ITEM_COUNT + 1)
TRANSFORMS: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "unchanged": lambda frame: frame,
    "session_ids": create_column_hasher("session"),
    "query_ids": create_column_hasher("query"),
    "item_ids": create_column_hasher("item"),
    "shifted": lambda frame: frame.with_columns(pl.col("time") + 3600),
    "no_time": lambda frame: frame.drop("time"),
    "daylight_saving": lambda frame: frame.with_columns(
        pl.col("time") + 3600 * (pl.col("time") > pl.col("time").median())
    ),
    "minutes": lambda frame: frame.with_columns(pl.col("time") // 60 * 60),
    "hours": lambda frame: frame.with_columns(pl.col("time") // 3600 * 3600),
    "no_session": lambda frame: frame.drop("session"),
    "top_2": lambda frame: frame.filter(pl.col("position") <= 2),
    "uppercase": lambda frame: frame.with_columns(pl.col("query").str.to_uppercase()),
    "top_8": lambda frame: frame.filter(pl.col("position") <= 8),
    "late_clicks": lambda frame: frame.with_columns(pl.col("click") | LATE_CLICK),
    "shuffled": lambda frame: frame.sample(fraction=1, shuffle=True, seed=0),
    "subsample": lambda frame: frame.filter(pl.col("session").hash(4) % 10 < 3),
    "clicked": lambda frame: frame.filter(pl.col("click").any().over("session")),
}
# Keys of TRANSFORMS. With "new_week", the export also holds the following week.
EXPORTS = (
    "shifted uppercase top_8 late_clicks shuffled",
    "new_week no_time late_clicks",
    "session_ids shifted top_8 late_clicks",
    "new_week session_ids query_ids item_ids shifted",
    "session_ids no_time top_8",
    "session_ids query_ids item_ids no_time late_clicks",
    "session_ids no_time subsample",
    "session_ids no_time clicked",
    "new_week session_ids no_time",
    "new_week session_ids daylight_saving",
    "new_week session_ids hours",
    "session_ids no_time top_2",
    "new_week no_session",
)


def generate_export(scenario: OverlapScenario, seed: int, export: str) -> pl.DataFrame:
    """Return the training week after the transforms named in `export`."""
    frame = generate_week(scenario, seed, 0)
    for name in export.split():
        if name == "new_week":
            frame = frame.vstack(
                generate_week(scenario, seed, 1).with_columns(pl.col("session") + frame["session"].max())
            )
        else:
            frame = TRANSFORMS[name](frame)
    return frame


def read_source(scenario: OverlapScenario, frame: pl.DataFrame) -> ClickSource:
    table_source = TableSource(feature_columns=["feature"])
    dataset = table_source.with_tables(frame.drop(scenario.dropped_columns, strict=False), None).read_dataset()
    assert dataset.log is not None
    return ClickSource(dataset, dataset.log, None, Validity())


def build_ranker(scenario: OverlapScenario, seed: int) -> tuple[Ranker, Array]:
    """Return a linear model that has recorded week 0's training and validation sessions, and their `user` values."""
    frame = generate_week(scenario, seed, 0)
    source = read_source(scenario, frame)
    preprocessor, splits = Preprocessor.fit(source.candidates), split_sessions(source.dataset, seed=seed)
    layer = Layer(np.ones((1, preprocessor.width), np.float32), np.zeros(1, np.float32), "identity")
    ranker, users = Ranker(preprocessor, Network([layer])), get_users(frame, source.log)
    seen_users = np.setdiff1d(users, users[splits == Split.TEST])
    record_seen_sessions(ranker, source, splits)
    return ranker, seen_users


def get_users(frame: pl.DataFrame, log: ClickLog) -> Array:
    """Return the [sessions] `user` value in `frame` of each session of `log`."""
    return np.unique(frame["user"])[log.users]


def classify_outcome(scenario: OverlapScenario, frame: pl.DataFrame, ranker: Ranker, seen_users: Array) -> str:
    """Return "kept" (every session), "removed" (every seen session), "partly removed" or "no verdict"."""
    source = read_source(scenario, frame)
    try:
        held_out = select_held_out_sessions(source, ranker)
    except InputError:
        return "no verdict"
    if held_out.unresolved_overlap:
        return "no verdict"
    if held_out.log.session_count == source.log.session_count:
        return "kept"
    return "partly removed" if np.isin(get_users(frame, held_out.log), seen_users).any() else "removed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--honest-seeds", type=int, default=100, help="seeds for logs without overlap")
    parser.add_argument("--overlap-seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    for name, scenario in SCENARIOS.items():
        outcomes: dict[str, Counter[str]] = {export: Counter() for export in ("only a new week", *EXPORTS)}
        for index in range(max(arguments.honest_seeds, arguments.overlap_seeds)):
            seed = arguments.first_seed + index
            ranker, seen_users = build_ranker(scenario, seed)
            frames = {"only a new week": generate_week(scenario, seed, 1)} if index < arguments.honest_seeds else {}
            if index < arguments.overlap_seeds:
                frames |= {export: generate_export(scenario, seed, export) for export in EXPORTS}
            for export, frame in frames.items():
                outcomes[export][classify_outcome(scenario, frame, ranker, seen_users)] += 1
        for export, counts in outcomes.items():
            print(f"{name:34} {export:51} {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
