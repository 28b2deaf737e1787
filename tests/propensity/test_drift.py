from dataclasses import replace

import numpy as np
import pytest

from cltr.click_models.simulator import sample_ranking_log
from cltr.data import ragged
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.policy import PlackettLucePolicy
from cltr.propensity.drift import detect_drift
from tests.builders import make_candidates

SESSIONS, ITEMS, DEPTH = 8000, 6, 5
IS_LATE_SESSION = np.arange(SESSIONS) >= 0.55 * SESSIONS
CURVE = 1 / np.arange(1, DEPTH + 1)


def simulate_timed_log(seed, change=None, query_count=100, late_eta=1.0):
    """Simulate position-based clicks. `change` and `late_eta` apply to the last 45% of the sessions."""
    rng = np.random.default_rng(seed)
    contexts = np.arange(query_count, dtype=np.int32) % 2
    candidates = make_candidates([ITEMS] * query_count, contexts=contexts, context_names=("desktop", "phone"))
    relevance = rng.uniform(0.05, 0.9, candidates.row_count)
    session_queries = rng.integers(query_count, size=SESSIONS)
    if change == "query mix":
        session_queries = np.where(IS_LATE_SESSION & (rng.random(SESSIONS) < 0.7), session_queries | 1, session_queries)
    candidate_sets = CandidateSets.from_queries(candidates, np.arange(query_count), DEPTH)
    log = sample_ranking_log(candidate_sets, session_queries, PlackettLucePolicy(-3 * relevance), rng)
    is_late = ragged.repeat_segments(IS_LATE_SESSION, log.offsets)
    if change == "ranker":
        new_ranker_log = sample_ranking_log(candidate_sets, session_queries, PlackettLucePolicy(5 * relevance), rng)
        log = replace(log, rows=np.where(is_late, new_ranker_log.rows, log.rows))
    attraction = relevance[log.rows]
    if change == "click rate":
        attraction = attraction * np.where(is_late, 0.5, 1)
    if change == "relevance":
        attraction = attraction * np.where(is_late, rng.uniform(0, 1.1, len(relevance))[log.rows], 1)
    eta = np.where(is_late, late_eta, 1.0) * ragged.repeat_segments(0.7 + 0.6 * contexts[session_queries], log.offsets)
    clicks = rng.random(len(is_late)) < CURVE[log.positions] ** eta * attraction
    return candidates, replace(log, clicks=clicks, times=1.7e9 + 1000.0 * np.arange(SESSIONS))


@pytest.mark.parametrize(
    ("change", "query_count"),
    [(None, 100), ("ranker", 100), ("query mix", 100), ("click rate", 100), ("relevance", 100), ("ranker", 2)],
)
def test_false_positive_rate_is_nominal_under_other_changes(change, query_count):
    p_values = np.array(
        [detect_drift(*simulate_timed_log(seed, change, query_count), CURVE).p_value for seed in range(60)]
    )
    assert (p_values < 0.01).sum() <= 2 and (p_values < 0.1).sum() <= 12


@pytest.mark.parametrize(("change", "query_count"), [(None, 100), ("ranker", 100), ("click rate", 100), (None, 2)])
def test_steeper_curve_is_detected(change, query_count):
    results = [detect_drift(*simulate_timed_log(seed, change, query_count, late_eta=1.6), CURVE) for seed in range(10)]
    assert sum(result.drifting for result in results) >= 9


def test_period_curves_recover_the_change_from_unsorted_sessions():
    candidates, log = simulate_timed_log(0, late_eta=1.6)
    shuffled_log = log.select_sessions(np.random.default_rng(0).permutation(SESSIONS))
    periods = detect_drift(candidates, shuffled_log, CURVE).periods
    assert periods[0].label == "2023-11-14 to 2023-12-08"
    assert periods[-1].examination / periods[0].examination == pytest.approx(CURVE**0.6, abs=0.12)


def test_result_is_none_without_times_and_has_a_reason_without_repeated_cells():
    candidates, log = simulate_timed_log(0)
    assert detect_drift(candidates, replace(log, times=None), CURVE) is None
    for unusable_log in (
        replace(log, times=np.zeros(SESSIONS)),
        log.select_sessions(np.unique(log.queries, return_index=True)[1]),
    ):
        result = detect_drift(candidates, unusable_log, CURVE)
        assert "too few clicks" in result.reason and not result.drifting
