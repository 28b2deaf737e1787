"""The leakage screen flags outcomes, aggregates and position proxies, but no valid feature."""

import numpy as np
import polars as pl
import pytest

import cltr
from cltr.data.leakage import screen
from scripts.leakage_screen import SCENARIOS, Scenario, screen_columns, simulate_leaks, simulate_log

EXPECTED_REASONS = {
    screen.OUTCOME: ["exact_booked"],
    screen.NOISY_OUTCOME: ["dwell_time", "negated_dwell_time", "booked", "viewed", "noisy_click", "action"],
    screen.AGGREGATE: ["same_week_clicks", "whole_log_ctr", "same_week_query_ctr"],
    screen.SESSION_OUTCOME: ["session_clicks", "session_booked"],
    screen.POSITION: ["pixel_offset", "scaled_offset", "noisy_position", "noisy_discount"],
}


@pytest.fixture(scope="module")
def log():
    return simulate_log(Scenario(session_count=4000, query_count=200), seed=0)


def test_each_leak_is_found_with_its_reason(log):
    expected = {name: reason for reason, names in EXPECTED_REASONS.items() for name in names}
    assert screen_columns(log, simulate_leaks(log, seed=0).select(list(expected))) == expected


@pytest.mark.parametrize("name", SCENARIOS)
def test_valid_features_are_not_flagged(name):
    assert screen_columns(simulate_log(SCENARIOS[name], seed=0)) == {}


def test_sparse_features_with_coincidental_clicks_are_not_flagged():
    log = simulate_log(SCENARIOS["small"], seed=0)
    assert screen_columns(log, pl.DataFrame(np.eye(len(log), 300))) == {}


def test_rare_outcomes_and_aggregates_are_found_in_a_log_larger_than_the_sample(log, monkeypatch):
    monkeypatch.setattr(screen, "MAX_SAMPLE_ROWS", 8000)
    is_refunded = (pl.col("click") == 1) & (pl.col("click").cum_sum() % 300 == 0)
    leaks = simulate_leaks(log, seed=0).select("whole_log_ctr", refunded=log.select(is_refunded).to_series())
    assert screen_columns(log, leaks) == {"whole_log_ctr": screen.AGGREGATE, "refunded": screen.OUTCOME}


@pytest.mark.parametrize("name", ["negated_dwell_time", "viewed", "same_week_ctr"])
def test_leaking_target_is_rejected(name, log):
    frame = log.select("session", "query", "item", "position", "click", new=simulate_leaks(log, seed=0)[name])
    with pytest.raises(cltr.InputError, match=r"target.column=new is an (outcome|aggregate)"):
        cltr.evaluate(frame, target={"column": "new"})


def test_a_navigational_target_is_evaluated():
    log = simulate_log(Scenario(session_count=500, navigational_share=1, max_relevance=0.2, logging_noise=0.3), seed=0)
    assert log.filter("exact_match")["click"].mean() > 0.98
    frame = log.select("session", "query", "item", "position", "click", "exact_match")
    assert cltr.evaluate(frame, target={"column": "exact_match"})["evaluation"]["sessions"] == 500


def select_keys(log):
    return log.select("session", "query", "item", "position", "click", "old_score")


@pytest.mark.parametrize("name", ["dwell_time", "booked", "same_hour_ctr", "viewed", "pixel_offset"])
def test_a_leaking_column_is_read_as_if_it_were_absent(name, log, load, arrays):
    frame = select_keys(log).with_columns(simulate_leaks(log, seed=0)[name])
    dataset = load(frame.sample(fraction=1, shuffle=True, seed=0))
    assert arrays(dataset) == arrays(load(select_keys(log)))
    assert dataset.ingestion_report.columns[name].startswith("unused: ")
    assert any(note.startswith(f"{name!r} is not a valid feature") for note in dataset.ingestion_report.notes)
    assert name in load(frame, feature_columns=[name]).candidates.feature_names


def test_a_log_without_sessions_is_screened_in_any_row_order(log, load, arrays, monkeypatch):
    monkeypatch.setattr(screen, "MAX_SAMPLE_ROWS", 10_000)
    frame = select_keys(log).drop("session")
    leaking = frame.with_columns(simulate_leaks(log, seed=0)["dwell_time"]).sample(fraction=1, shuffle=True, seed=0)
    assert arrays(load(leaking)) == arrays(load(frame))


def test_a_features_table_is_screened(log, load):
    features = log.group_by("item").agg(pl.col("quality").first(), ctr=pl.col("click").mean())
    dataset = load(select_keys(log), features_frame=features)
    assert dataset.candidates.feature_names == ("old_score", "quality")
    assert dataset.ingestion_report.columns["ctr"] == f"unused: {screen.AGGREGATE}"


def test_shown_row_indicator_is_dropped(load):
    dataset = load("session,item,position,click,shown\n1,a,1,1,1\n1,b,2,0,1\n1,c,,0,0\n")
    assert dataset.ingestion_report.columns["shown"] == f"unused: {screen.POSITION}"


def test_training_on_noise_and_a_leak_finds_no_uplift(log):
    noise = np.random.default_rng(0).normal(size=log["item"].max() + 1)[log["item"].to_numpy()]
    frame = select_keys(log).drop("old_score").with_columns(simulate_leaks(log, seed=0)["viewed"], noise=noise)
    report = cltr.train(frame, trainer={"max_epochs": 1}).report
    assert report["data"]["features"] == ["noise"]
    assert report["verdict"] != "better"
