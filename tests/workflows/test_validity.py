"""Logs that cannot support a verdict get none, and complete logs keep theirs."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import cltr
from cltr.errors import InputError
from scripts.validity import COMPLETE_LOG_SCENARIOS, has_alarm
from scripts.validity_logs import CLICK, POSITION, ROW_FILTERS, LogGenerator, keep_clicked_sessions

WORSE = LogGenerator(target_weight=0.0)


def evaluate_column(table, **options):
    return cltr.evaluate(table, target={"column": "new"}, evaluation={"estimators": []}, **options)


def get_relative_uplift(report):
    return {key: value / report["logging"]["value"] for key, value in report["uplift"].items()}


@pytest.mark.parametrize("name", ROW_FILTERS)
def test_rows_selected_by_their_clicks_get_no_verdict_and_no_uplift(name):
    report = evaluate_column(ROW_FILTERS[name](WORSE.generate_log(0)[0], 0))
    assert report["verdict"] == "cannot tell"
    assert set(report["uplift"].values()) == {None}
    assert all(estimate["value"] is None for estimate in report["estimates"].values())
    assert "Log every result that was served" in report["advice"][0]


def test_the_complete_log_keeps_its_verdict_and_states_its_scope(capsys):
    report = evaluate_column(WORSE.generate_log(0)[0], verbose=True)
    assert (report["verdict"], report["scope"], report["clicked_sessions_only"]) == ("worse", "shown_items", False)
    headline = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Verdict"))
    assert "only about reordering the items that were shown" in headline


def test_a_log_with_unshown_candidates_is_about_all_of_them():
    is_shown = POSITION <= 6
    table = WORSE.generate_log(0)[0].with_columns(position=pl.when(is_shown).then(POSITION), click=CLICK * is_shown)
    assert evaluate_column(table)["scope"] == "all_candidates"


def test_the_first_line_says_why_there_is_no_verdict(capsys):
    evaluate_column(ROW_FILTERS["cut at the last click"](WORSE.generate_log(0)[0], 0), verbose=True)
    assert "length depends on its clicks" in capsys.readouterr().out.splitlines()[0]


@pytest.mark.parametrize("command", [cltr.train, cltr.estimate_bias])
def test_nothing_is_learned_from_selected_rows(command):
    with pytest.raises(InputError, match="length depends on its clicks"):
        command(ROW_FILTERS["viewport, 60% stop after a click"](WORSE.generate_log(0)[0], 0))


def test_the_suggested_cutoff_restores_the_verdict():
    table = ROW_FILTERS["second page only without a click"](replace(WORSE, target_weight=3.0).generate_log(0)[0], 0)
    assert "cutoff=4" in evaluate_column(table)["failure"]
    assert evaluate_column(table, cutoff=4)["verdict"] == "better"


def test_clicks_alone_are_refused():
    with pytest.raises(InputError, match=r"Every row .* is a click"):
        evaluate_column(WORSE.generate_log(0)[0].filter(CLICK == 1))


def test_estimates_condition_on_keeping_only_clicked_sessions():
    table, true_uplift = LogGenerator(session_count=30_000, query_count=1500).generate_log(1)
    report = evaluate_column(keep_clicked_sessions(table))
    uplift = get_relative_uplift(report)
    assert report["clicked_sessions_only"]
    assert uplift["low"] < true_uplift < uplift["high"]
    # Ignoring the filter lowers the estimate by about 0.05.
    assert uplift["value"] == pytest.approx(get_relative_uplift(evaluate_column(table))["value"], abs=0.015)
    assert report["examination"] == pytest.approx(1 / np.arange(1, 9), rel=0.08)


def test_training_on_clicked_sessions_recovers_the_curve():
    table = keep_clicked_sessions(LogGenerator(session_count=12_000).generate_log(2)[0]).drop("new")
    report = cltr.train(table, trainer={"max_epochs": 5}).report
    assert (report["verdict"], report["clicked_sessions_only"]) == ("better", True)
    assert report["examination"] == pytest.approx(1 / np.arange(1, 9), rel=0.15)


def test_a_rising_curve_gets_no_verdict():
    report = evaluate_column(WORSE.generate_log(0)[0].with_columns(position=9 - POSITION))
    assert (report["verdict"], report["uplift"]["value"]) == ("cannot tell", None)
    assert "Examination rises down the page: position 8" in report["failure"]


@pytest.mark.parametrize("query_count", [40, 4000])
@pytest.mark.parametrize(
    "propensity", [1 / POSITION, 0.4**POSITION, (1 + pl.col("session") % 7) / 5000], ids=["curve", "prefix", "list"]
)
def test_an_impossible_propensity_is_not_used(propensity, query_count):
    table = LogGenerator(session_count=4000, query_count=query_count).generate_log(0)[0]
    report = evaluate_column(table.with_columns(propensity=propensity))
    assert any("cannot be the probability of this item at this position" in note for note in report["reading"]["notes"])
    assert report["uplift"] == evaluate_column(table)["uplift"]


@pytest.mark.parametrize("query_count", [40, 4000])
def test_a_flag_on_lists_that_are_not_uniform_is_not_used(query_count):
    table = LogGenerator(session_count=4000, query_count=query_count).generate_log(0)[0]
    report = evaluate_column(table.with_columns(randomized=pl.col("session") % 3 == 0))
    assert any("not shuffled uniformly" in note for note in report["reading"]["notes"])
    assert report["uplift"] == evaluate_column(table)["uplift"]


@pytest.mark.parametrize("name", COMPLETE_LOG_SCENARIOS)
def test_complete_logs_raise_no_alarm(name):
    assert not has_alarm(COMPLETE_LOG_SCENARIOS[name].generate_log(0)[0])


def test_the_interval_allows_for_subsampled_unclicked_sessions():
    table, true_uplift = LogGenerator(session_count=60_000, query_count=3000).generate_log(3)
    subsampled = table.filter((CLICK.max().over("session") > 0) | (pl.col("session") % 30 == 0))
    uplift = get_relative_uplift(evaluate_column(subsampled))
    # The estimate that takes this log as complete is too low by more than its own margin.
    assert true_uplift - uplift["value"] > uplift["value"] - uplift["low"]
    assert uplift["low"] < true_uplift < uplift["high"]


def test_shorter_lists_with_twice_the_click_rate_raise_no_alarm():
    is_short = pl.col("session") % 2 == 0
    table = LogGenerator(session_count=30_000).generate_log(0)[0].filter((POSITION <= 4) | ~is_short)
    is_kept = pl.lit(np.random.default_rng(0).random(len(table)) < 0.5)
    assert not has_alarm(table.with_columns(click=CLICK * (is_short | is_kept)))
