import numpy as np
import pytest

from cltr.click_models.counts import ClickCounts
from cltr.policies.candidate_sets import IndexedLog
from tests.builders import build_option, make_log, simulated

R1, R2, R3 = 0.55, 0.1, 1.0
EXPECTED_RATES = {
    "pbm": [R1, R2 / 2, R3 / 3],
    "contextual": [R1, R2 / 4, R3 / 9],
    "ranking": [R1, R2 / 2 * np.exp(-R1), R3 / 3 * np.exp(-R1 - R2)],
    "cascade": [R1, (1 - R1) * R2, (1 - R1) * (1 - R2) * R3],
    "dbn": [R1, 0.9 * (1 - 0.7 * R1) * R2, 0.81 * (1 - 0.7 * R1) * (1 - 0.7 * R2) * R3],
    "trust": [(0.98 + 0.65) / 2, 0.325 / 2, 0.96 / 3],
}


@pytest.mark.parametrize("kind", EXPECTED_RATES)
def test_click_rates_match_a_hand_calculation(kind):
    simulator = build_option("clicks", kind).create_simulator(np.array([0.5, 0.0, 1.0]), 3, np.array([1]))
    log = make_log(np.tile([0, 1, 2], (100_000, 1)))
    clicks = simulator.sample_clicks(log, np.random.default_rng(0)).reshape(-1, 3)
    assert simulator.parameters.predict_clicks(log)[:3] == pytest.approx(EXPECTED_RATES[kind])
    assert clicks.mean(axis=0) == pytest.approx(EXPECTED_RATES[kind], abs=0.006)
    assert (clicks.sum(axis=1).max() == 1) == (kind == "cascade")


@pytest.mark.parametrize("policy", ["plackett_luce", "deterministic", "epsilon_greedy", "swap"])
@pytest.mark.parametrize("kind", EXPECTED_RATES)
def test_simulated_clicks_match_the_exact_value(kind, policy):
    simulation = simulated(kind, policy, 40_000)
    log = simulation.dataset.log
    indexed_log = IndexedLog.from_log(log, simulation.dataset.candidates)
    assert log.session_count == 40_000
    for position in (0, 3, 9):
        expected = (
            simulation.simulator.parameters.compute_policy_value(
                simulation.policy, indexed_log.candidate_sets, np.eye(10)[position]
            )
            @ indexed_log.session_counts
        )
        assert abs(log.clicks[log.positions == position].sum() - expected) < 4.5 * np.sqrt(expected)


def test_counts_aggregate_a_log():
    log = make_log([[0, 2], [2, 0], [0, 2]], [[1, 0], [0, 1], [1, 1]], positions=[[0, 1], [0, 3], [0, 1]])
    counts = ClickCounts.from_log(log, 3, continuation_probability=np.array([0.5, 1, 0.25]))
    assert list(zip(counts.rows, counts.positions, strict=True)) == [(0, 0), (0, 3), (2, 0), (2, 1)]
    assert counts.impressions.tolist() == [2, 1, 1, 2]
    assert counts.clicks.tolist() == [2, 1, 0, 1]
    assert counts.cumulative_continuation.tolist() == [2, 0.25, 1, 1]
