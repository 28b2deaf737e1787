from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cltr
from cltr.workflows import overlap
from scripts.overlap_detection import (
    SCENARIOS,
    OverlapScenario,
    build_ranker,
    classify_outcome,
    generate_export,
    generate_week,
    get_users,
    read_source,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
get_ranker = cache(lambda name: build_ranker(SCENARIOS[name], seed=0))


def select_sessions(scenario, frame, ranker):
    return overlap.select_held_out_sessions(read_source(scenario, frame), ranker)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        *(
            ("fixed lists", change)
            for change in ("unchanged", "session_ids", "shifted", "no_time", "uppercase", "top_8", "late_clicks")
        ),
        ("fixed lists", "new_week no_time top_2 late_clicks shuffled"),
        ("fixed lists", "new_week session_ids query_ids item_ids shifted subsample clicked"),
        ("fixed lists", "new_week session_ids daylight_saving"),
        ("fixed lists", "new_week session_ids minutes"),
        ("fixed lists", "new_week no_session"),
        ("low click rate", "new_week late_clicks"),
        ("each query once", "session_ids query_ids item_ids top_8 late_clicks"),
        ("single rows", "new_week shifted late_clicks"),
    ],
)
def test_exactly_the_seen_sessions_are_removed(name, export):
    scenario, (ranker, seen_users) = SCENARIOS[name], get_ranker(name)
    frame = generate_export(scenario, 0, export)
    held_out = select_sessions(scenario, frame, ranker)
    assert held_out.unresolved_overlap is None
    kept, expected = get_users(frame, held_out.log), np.setdiff1d(frame["user"], seen_users)
    assert not np.isin(kept, seen_users).any()
    if not export.endswith(("daylight_saving", "minutes")):
        assert set(kept) == set(expected)
    # An uncertain time shift also removes up to an hour of later sessions.
    assert len(set(kept)) > 0.98 * len(expected)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("fixed lists", "session_ids no_time top_8"),
        ("fixed lists", "session_ids query_ids item_ids no_time late_clicks"),
        ("fixed lists", "no_session no_time"),
        ("fixed lists", "new_week session_ids hours"),
        ("Zipf queries", "session_ids no_time subsample"),
        ("Zipf queries", "session_ids no_time clicked"),
        ("stochastic lists", "new_week session_ids no_time"),
        ("single rows, no times", "late_clicks"),
    ],
)
def test_overlap_that_no_key_identifies_is_unresolved(name, export):
    frame = generate_export(SCENARIOS[name], 0, export)
    assert (
        "Export only later sessions" in select_sessions(SCENARIOS[name], frame, get_ranker(name)[0]).unresolved_overlap
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_new_week_keeps_every_session(name):
    scenario = SCENARIOS[name]
    for week in (1, 2):
        assert classify_outcome(scenario, generate_week(scenario, 0, week), *get_ranker(name)) == "kept"


def test_equal_ids_and_lists_without_clicks_are_no_overlap():
    scenario = OverlapScenario(query_order="cyclic", relevance=(0, 0.01), dropped_columns=("time",))
    assert classify_outcome(scenario, generate_week(scenario, 0, 1), *build_ranker(scenario, 0)) == "kept"


def test_a_few_unchanged_sessions_are_removed():
    scenario = SCENARIOS["fixed lists"]
    frame = generate_export(scenario, 0, "new_week").filter(~pl.col("user").is_between(5, 2999))
    assert classify_outcome(scenario, frame, *get_ranker("fixed lists")) == "removed"


def test_the_stored_sample_is_bounded_and_still_detects_overlap(monkeypatch):
    monkeypatch.setattr(overlap, "MAX_STORED_SESSIONS", 600)
    scenario = OverlapScenario()
    ranker, seen_users = build_ranker(scenario, 0)
    assert 500 < len(ranker.session_sample) <= 600
    for export, expected in {
        "shifted": "removed",
        "session_ids": "removed",
        "session_ids no_time": "no verdict",
    }.items():
        assert classify_outcome(scenario, generate_export(scenario, 0, export), ranker, seen_users) == expected


@pytest.mark.parametrize("name", ["fixed lists", "stochastic lists", "single rows"])
def test_fingerprints_alone_remove_sessions_with_late_clicks(name):
    """Models of format 1 have no session sample."""
    scenario, (ranker, seen_users) = SCENARIOS[name], get_ranker(name)
    ranker = replace(ranker, session_sample=None)
    assert classify_outcome(scenario, generate_export(scenario, 0, "late_clicks"), ranker, seen_users) == "removed"
    assert classify_outcome(scenario, generate_week(scenario, 0, 1), ranker, seen_users) == "kept"


@pytest.mark.parametrize(
    ("id_format", "export"),
    [("{}", "shifted"), ("s{}", "uppercase shifted"), ("random", "no_time top_8 query_ids late_clicks")],
)
def test_fingerprints_alone_remove_sessions_that_keep_their_ids(id_format, export):
    def format_ids(frame):
        session = pl.col("user").hash() if id_format == "random" else pl.format(id_format, "session")
        return frame.with_columns(session=session)

    scenario, (ranker, seen_users) = SCENARIOS["fixed lists"], get_ranker("fixed lists")
    fingerprints = read_source(scenario, format_ids(generate_week(scenario, 0, 0))).log.fingerprints
    ranker = replace(ranker, seen_sessions=fingerprints[: len(seen_users)], session_sample=None)
    assert classify_outcome(scenario, format_ids(generate_export(scenario, 0, export)), ranker, seen_users) == "removed"
    assert classify_outcome(scenario, format_ids(generate_week(scenario, 0, 1)), ranker, seen_users) == "kept"


def test_format_2_still_identifies_its_sessions():
    """The model was trained on the first 85% of the log. It is never regenerated: users hold models like it."""
    log = pl.read_csv(FIXTURES / "format-2" / "model-log.csv")
    ranker = cltr.load(FIXTURES / "format-2" / "model")
    np.testing.assert_allclose(ranker.score(log), log["expected_score"], atol=1e-5)
    renamed = log.with_columns(pl.col("session") + 1000).drop("time")
    changed_ids = renamed.with_columns(pl.col("query", "item") + 1000)
    changed_features = renamed.with_columns(pl.col("feature") + 1)
    for frame in (changed_ids, changed_features):
        assert select_sessions(OverlapScenario(), frame, ranker).log.session_count == 15
