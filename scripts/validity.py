"""Measure the validity checks: false alarms on complete logs, wrong verdicts on filtered ones, and coverage."""

import argparse
from dataclasses import replace

import numpy as np
import polars as pl

import cltr
from cltr.data.sources import TableSource
from cltr.workflows.validity import check_log
from scripts.validity_logs import ROW_FILTERS, LogGenerator, keep_clicked_sessions

COMPLETE_LOG_SCENARIOS = {
    "lengths by query, deterministic, Zipf": LogGenerator(lengths="query", temperature=0, zipf=True),
    "lengths by query, no query twice": LogGenerator(lengths="query", query_count=8000, temperature=0),
    "lengths by session": LogGenerator(lengths="session", logged="randomized"),
    "lengths by an unlogged device": LogGenerator(lengths="device", logged="logging_score"),
    "cascade, unequal lengths": LogGenerator(
        click_model="cascade", lengths="query", logged="propensity", temperature=0
    ),
    "trust bias, unequal lengths": LogGenerator(
        click_model="trust", lengths="query", logged="randomized", query_count=40
    ),
    "high click rate": LogGenerator(click_model="dbn", click_scale=1.0, lengths="session"),
    "low click rate": LogGenerator(click_scale=0.03, lengths="query", logged="propensity", temperature=0),
}
ROW_FILTER_SCENARIOS = {
    "400 queries": LogGenerator(),
    "40 queries, DBN": LogGenerator(query_count=40, click_model="dbn"),
    "no query twice": LogGenerator(query_count=8000, logged="logging_score"),
}
CLICKED_ONLY_SCENARIOS = {
    "400 queries": LogGenerator(),
    "40 queries": LogGenerator(query_count=40),
    "low click rate, Zipf": LogGenerator(session_count=30_000, click_scale=0.15, zipf=True),
    "no query twice, logging scores": LogGenerator(query_count=8000, logged="logging_score"),
    "DBN": LogGenerator(click_model="dbn"),
    "cascade": LogGenerator(click_model="cascade", click_scale=0.4),
    "deterministic, 30% shuffled": LogGenerator(temperature=0, logged="randomized"),
}


def has_alarm(table: pl.DataFrame) -> bool:
    dataset = TableSource(feature_columns=["f1", "f2"]).with_tables(table, None).read_dataset()
    log, validity = check_log(dataset.candidates, dataset.log, dataset.ingestion_report, None)
    return bool(validity.failure or validity.clicked_only or log is not dataset.log)


def evaluate_table(table: pl.DataFrame, true_uplift: float) -> tuple[bool, bool, float, float]:
    """Return whether the verdict is wrong, whether the interval covers, and the relative error and half-width."""
    report = cltr.evaluate(table, target={"column": "new"}, evaluation={"estimators": []})
    if report["uplift"]["value"] is None:
        return False, False, np.nan, np.nan
    value, low, high = (report["uplift"][key] / report["logging"]["value"] for key in ("value", "low", "high"))
    is_wrong = report["verdict"] == ("worse" if true_uplift > 0 else "better")
    return is_wrong, low <= true_uplift <= high, value - true_uplift, (high - low) / 2


def measure_false_alarms(seeds: range) -> None:
    for name, scenario in COMPLETE_LOG_SCENARIOS.items():
        alarms = [has_alarm(scenario.generate_log(seed)[0]) for seed in seeds]
        print(f"{name}: an alarm in {np.mean(alarms):.0%}", flush=True)


def measure_row_filters(seeds: range) -> None:
    """Print how often a worse target gets no verdict or a wrong one. The seeds cycle through the scenarios."""
    scenarios = [replace(scenario, target_weight=0.0) for scenario in ROW_FILTER_SCENARIOS.values()]
    logs = [scenarios[seed % len(scenarios)].generate_log(seed) for seed in seeds]
    for name, filter_rows in ROW_FILTERS.items():
        results = np.array(
            [
                evaluate_table(filter_rows(table, seed), uplift)
                for seed, (table, uplift) in zip(seeds, logs, strict=True)
            ]
        )
        print(f"{name}: withheld {np.isnan(results[:, 2]).mean():.0%}, wrong {results[:, 0].mean():.0%}", flush=True)


def measure_clicked_sessions(seeds: range) -> None:
    for name, scenario in CLICKED_ONLY_SCENARIOS.items():
        logs = map(scenario.generate_log, seeds)
        results = [evaluate_table(keep_clicked_sessions(table), uplift) for table, uplift in logs]
        wrong, covered, bias, half_width = np.mean(results, axis=0)
        print(f"{name}: wrong {wrong:.0%}, covered {covered:.0%}, bias {bias:+.1%}, ±{half_width:.1%}", flush=True)


def main() -> None:
    studies = {"honest": measure_false_alarms, "rows": measure_row_filters, "sessions": measure_clicked_sessions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=studies)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000, help="seeds below 1000 were used for tuning")
    arguments = parser.parse_args()
    for study in [studies[arguments.only]] if arguments.only else studies.values():
        study(range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
