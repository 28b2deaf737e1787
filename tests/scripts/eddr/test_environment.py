from itertools import permutations

import numpy as np
import pytest

from cltr.policies.candidate_sets import CandidateSets
from scripts.eddr.environment import DEPTH, ITEM_COUNT, sample_environment

SETTINGS = [
    {"structure": "E1"},
    {"structure": "E2"},
    {"structure": "E3", "temperature": 0.2},
    {"rho": 1.0},
    {"rho": 0.4, "eta": 0.5},
    {"below": 1.0},
]


def compute_expected_clicks(click_model, session, rankings):
    """Return the [rankings] expected clicks in `session`, accumulated position by position."""
    total, cumulative_continuation, survival = 0.0, 1.0, 1.0
    for position, items in enumerate(rankings.T):
        rate = click_model.theta[session, position] * cumulative_continuation * click_model.relevance[session, items]
        if position + 1 < DEPTH:
            rate = rate * click_model.next_item_factor[session, rankings[:, position + 1]]
        total = total + survival * rate
        cumulative_continuation = cumulative_continuation * click_model.continuation_probability[session, items]
        survival = survival * (1 - click_model.rho * rate)
    return total


@pytest.mark.parametrize("setting", SETTINGS)
def test_policy_values_match_enumeration(setting):
    environment = sample_environment(0, sessions=4, **setting)
    rankings = np.array(list(permutations(range(ITEM_COUNT), DEPTH)))
    weights = np.exp(environment.candidates.logging_scores[:ITEM_COUNT])
    shown = weights[rankings]
    logging_probabilities = (shown / (weights.sum() - shown.cumsum(axis=1) + shown)).prod(axis=1)
    clicks = np.array([compute_expected_clicks(environment.click_model, session, rankings) for session in range(4)])
    greedy = np.argsort(-environment.click_model.relevance)[:, :DEPTH]
    greedy_value = np.mean(
        [compute_expected_clicks(environment.click_model, session, greedy[[session]]) for session in range(4)]
    )
    assert environment.logging_value == pytest.approx((clicks @ logging_probabilities).mean(), rel=1e-10)
    assert environment.target_value == pytest.approx(0.8 * greedy_value + 0.2 * clicks.mean(), rel=1e-10)


@pytest.mark.parametrize("setting", SETTINGS)
def test_sampled_clicks_average_to_the_logging_value(setting):
    environment = sample_environment(1, sessions=20_000, **setting)
    clicks = environment.log.clicks.reshape(-1, DEPTH).sum(axis=1)
    assert clicks.mean() == pytest.approx(environment.logging_value, abs=3.5 * clicks.std() / np.sqrt(len(clicks)))


@pytest.mark.parametrize("structure", ["E1", "E2", "E3"])
def test_true_model_gives_the_target_value_inside_the_examination_family(structure):
    environment = sample_environment(2, sessions=50, structure=structure)
    lists = CandidateSets.from_queries(environment.candidates, np.arange(50), DEPTH)
    assert environment.true_model.compute_policy_value(
        environment.target, lists, np.ones(DEPTH)
    ).mean() == pytest.approx(environment.target_value, rel=1e-6)
