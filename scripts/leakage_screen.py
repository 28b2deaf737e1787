"""Measure the leakage screen's detection and false-alarm rates on simulated logs.

python -m scripts.leakage_screen --seeds 100 --first-seed 1000 [--data DIRECTORY]

DIRECTORY holds mq2008/S1.txt and mslr-sample/train.txt, whose features then get simulated clicks.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from cltr.data.click_log import ClickLog
from cltr.data.leakage.screen import find_leaks
from cltr.data.ragged import Array, compute_offsets

CLICK, POSITION = pl.col("click"), pl.col("position")


@dataclass(frozen=True)
class Scenario:
    session_count: int = 2000
    query_count: int | None = 100  # None: no query repeats
    list_size: int = 8
    has_unequal_lists: bool = False
    click_model: str = "position"  # or "cascade" or "trust"
    bias_exponent: float = 1
    min_relevance: float = 0.05
    max_relevance: float = 0.75
    logging_noise: float = 1  # 0: lists are sorted by the score
    navigational_share: float = 0  # of the queries
    personal_weight: float = 0


SCENARIOS = {
    "default": Scenario(),
    "small": Scenario(session_count=150, query_count=15),
    "few queries": Scenario(query_count=10),
    "no repeated query": Scenario(query_count=None),
    "unequal lists": Scenario(has_unequal_lists=True, list_size=12),
    "cascade": Scenario(click_model="cascade"),
    "trust bias": Scenario(click_model="trust", personal_weight=1),
    "no position bias": Scenario(bias_exponent=0, max_relevance=0.95, personal_weight=1),
    "no position bias or repeats": Scenario(bias_exponent=0, max_relevance=0.95, query_count=None),
    "high click rate": Scenario(bias_exponent=0.3, min_relevance=0.6, max_relevance=1),
    "low click rate": Scenario(session_count=5000, min_relevance=0.002, max_relevance=0.03),
    "navigational": Scenario(navigational_share=1, max_relevance=0.2),
    "navigational, no repeats": Scenario(navigational_share=0.5, max_relevance=0.2, query_count=None),
    "deterministic": Scenario(logging_noise=0),
    "deterministic, no repeats": Scenario(logging_noise=0, query_count=None),
    "deterministic, 50 positions": Scenario(logging_noise=0, query_count=None, list_size=50, session_count=300),
    "personalised": Scenario(personal_weight=2, logging_noise=0.2),
}


def simulate_log(scenario: Scenario, seed: int) -> pl.DataFrame:
    """Return a log of 20 days. All columns after `click` were known before the click."""
    rng, size, session_count = np.random.default_rng(seed), scenario.list_size, scenario.session_count
    query_count = scenario.query_count or session_count
    queries = rng.integers(query_count, size=session_count) if scenario.query_count else np.arange(session_count)
    quality, score_noise = rng.normal(size=(2, query_count, size))[:, queries]
    is_navigational = (np.arange(size) == 0) & (rng.random(query_count) < scenario.navigational_share)[queries, None]
    affinity = rng.normal(size=quality.shape)
    utility = quality + scenario.personal_weight * affinity
    relevance = np.interp(
        1 / (1 + np.exp(-2.5 * (utility - 0.5))), [0, 1], [scenario.min_relevance, scenario.max_relevance]
    )
    score = 0.7 * utility + 0.7 * score_noise + 6 * is_navigational
    noisy_score = score + scenario.logging_noise * rng.gumbel(size=score.shape)
    columns = {
        "item": queries[:, None] * size + np.arange(size),
        "relevance": np.where(is_navigational, 0.99, relevance),
        "quality": quality,
        "exact_match": is_navigational if scenario.navigational_share else quality > 1,
        "old_score": score,
        "sampled_score": noisy_score,
        "affinity": affinity,
        "bought_before": affinity > 1.3,
        "rare_flag": rng.random(score.shape) < 3 / score.size,
    }
    order = np.argsort(-noisy_score, axis=1)
    columns = {name: np.take_along_axis(values, order, axis=1) for name, values in columns.items()}
    positions, attraction = np.arange(1, size + 1), columns["relevance"]
    if scenario.click_model == "trust":
        attraction = attraction * (1 - (positions + 1) / 100) + (1 - attraction) * 0.65 / positions
    examination = 1 if scenario.click_model == "cascade" else positions ** -float(scenario.bias_exponent)
    clicks = rng.random(score.shape) < attraction * examination
    if scenario.click_model == "cascade":
        clicks &= clicks.cumsum(axis=1) == 1
    sessions = np.arange(session_count)
    lengths = rng.integers(1, size + 1, session_count) if scenario.has_unequal_lists else np.full(session_count, size)
    keys = {
        "session": sessions.repeat(size),
        "query": queries.repeat(size),
        "position": np.tile(positions, session_count),
    }
    log = pl.DataFrame(
        keys | {"click": clicks.ravel() * 1} | {name: values.ravel() for name, values in columns.items()}
    )
    log = log.filter(keys["position"] <= lengths.repeat(size)).with_columns(day=pl.col("session") * 20 // session_count)
    daily = log.group_by("item", pl.col("day") + 1).agg(yesterday_ctr=CLICK.mean(), yesterday_clicks=CLICK.sum())
    old_score, earlier_clicks = pl.col("old_score"), _sum_earlier(CLICK)
    return log.join(daily, ["item", "day"], how="left", maintain_order="left").with_columns(
        earlier_clicks=earlier_clicks,
        earlier_ctr=earlier_clicks / _sum_earlier(CLICK * 0 + 1),
        trailing_ctr=(earlier_clicks - earlier_clicks.shift(10, fill_value=0).over("item")) / 10,
        normalised_score=(old_score - old_score.min().over("session"))
        / (old_score.max().over("session") - old_score.min().over("session")),
        list_length=pl.len().over("session"),
        best_relevance=pl.col("relevance").max().over("session"),
        has_exact_match=pl.col("exact_match").max().over("session"),
    )


def _sum_earlier(values: pl.Expr) -> pl.Expr:
    return values.cum_sum().over("item") - values


def simulate_leaks(log: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return leaking columns for the rows of `log`."""
    rng, row_count = np.random.default_rng([seed, 1]), len(log)
    clicks, positions, sessions = log["click"].to_numpy() == 1, log["position"].to_numpy(), log["session"].to_numpy()
    dwell_time = np.where(clicks, rng.exponential(30_000, row_count), rng.exponential(300, row_count)).round()
    is_booked = clicks & (rng.random(row_count) < 0.3)
    columns = {
        "dwell_time": dwell_time,
        "negated_dwell_time": 5 - np.log1p(dwell_time),
        "exact_booked": is_booked,
        "booked": is_booked | (rng.random(row_count) < 0.003),
        "viewed": clicks | (rng.random(row_count) < 0.5 / positions),
        "noisy_click": clicks + rng.normal(0, 0.3, row_count),
        "action": np.where(
            clicks & (rng.random(row_count) < 0.9), rng.choice([1, 3], row_count), rng.choice([0, 2, 4], row_count)
        ),
        "pixel_offset": positions * 120 + rng.integers(40, size=row_count),
        "scaled_offset": positions * rng.uniform(80, 300, sessions.max() + 1)[sessions],
        "noisy_position": positions + rng.normal(0, 1, row_count),
        "noisy_discount": np.exp(rng.normal(0, 0.1, row_count)) / positions,
    }
    return log.select(
        *(pl.Series(name, values) for name, values in columns.items()),
        same_hour_ctr=CLICK.mean().over("item", pl.col("session") // 80),
        same_week_ctr=CLICK.mean().over("item", pl.col("day") // 7),
        same_week_clicks=CLICK.sum().over("item", pl.col("day") // 7),
        whole_log_ctr=CLICK.mean().over("item"),
        same_week_query_ctr=CLICK.mean().over("query", pl.col("day") // 7),
        session_clicks=CLICK.sum().over("session"),
        session_booked=np.bincount(sessions, is_booked)[sessions] > 0,
    )


@cache
def read_judged_set(path: Path) -> tuple[Array, Array, Array]:
    """Return the labels, query offsets and dense features of an SVMlight file."""
    lines = [line.partition("#")[0].split() for line in path.read_text().splitlines()]
    table = np.array([[float(field.rpartition(":")[2]) for field in line] for line in lines if line])
    return table[:, 0], np.flatnonzero(np.diff(table[:, 1], prepend=-1, append=-1)), table[:, 2:]


def simulate_judged_log(path: Path, seed: int) -> pl.DataFrame:
    """Return 1,000 top-10 lists sorted by a random feature: exactly if `seed` is even, and with noise if it is odd."""
    (labels, offsets, features), rng = read_judged_set(path), np.random.default_rng(seed)
    scores = features[:, rng.integers(features.shape[1])]
    queries = rng.integers(len(offsets) - 1, size=1000)
    lists = [np.arange(offsets[query], offsets[query + 1]) for query in queries]
    noise_scale = seed % 2 * scores.std()
    lists = [rows[np.argsort(noise_scale * rng.normal(size=len(rows)) - scores[rows])[:10]] for rows in lists]
    rows, sessions = np.concatenate(lists), np.arange(len(lists)).repeat([len(rows) for rows in lists])
    positions = np.concatenate([np.arange(len(rows)) + 1 for rows in lists])
    clicks = rng.random(len(rows)) < (0.05 + 0.95 * labels[rows] / labels.max()) / positions
    keys = {"session": sessions, "query": queries[sessions], "item": rows, "position": positions, "click": clicks}
    return pl.DataFrame(keys | {f"f{index}": values for index, values in enumerate(features[rows].T)})


def screen_columns(log: pl.DataFrame, columns: pl.DataFrame | None = None) -> dict[str, str]:
    """Run the screen on `columns`, or else on the features of `log`, whose rows are sorted by session and position."""
    features = log.drop("session", "query", "item", "position", "click") if columns is None else columns
    values = {column.name: column.cast(pl.Float32).to_numpy() for column in features}
    offsets = compute_offsets(np.bincount(log["session"].to_numpy()))
    queries, items = (log[name].to_numpy().astype(np.uint64) for name in ("query", "item"))
    positions, clicks = log["position"].to_numpy().astype(np.int16), log["click"].to_numpy() == 1
    click_log = ClickLog(queries[offsets[:-1]], offsets, np.arange(len(log)), positions, clicks)
    return find_leaks(
        click_log, queries, items, lambda name, rows: values[name][rows], list(values), categories=["action"]
    )


def print_false_alarms(name: str, results: list[dict[str, str]]) -> None:
    reasons = Counter(f"{column}: {reason}" for result in results for column, reason in result.items())
    print(f"{name}: false alarms in {sum(map(bool, results))} of {len(results)} logs", dict(reasons) or "", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--leak-seeds", type=int, default=20, help="how many of the seeds also get leaking columns")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--scenarios", nargs="*", choices=SCENARIOS, default=list(SCENARIOS))
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name in arguments.scenarios:
        false_alarms, misses = [], Counter[str]()
        for seed in seeds:
            log = simulate_log(SCENARIOS[name], seed)
            false_alarms.append(screen_columns(log))
            if seed in seeds[: arguments.leak_seeds]:
                leaks = simulate_leaks(log, seed)
                misses.update(set(leaks.columns) - screen_columns(log, leaks).keys())
        print_false_alarms(name, false_alarms)
        print(f"  missed in {len(seeds[: arguments.leak_seeds])} logs:", dict(sorted(misses.items())) or "nothing")
    for name in ("mq2008/S1.txt", "mslr-sample/train.txt") if arguments.data else ():
        print_false_alarms(name, [screen_columns(simulate_judged_log(arguments.data / name, seed)) for seed in seeds])


if __name__ == "__main__":
    main()
