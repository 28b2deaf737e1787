from collections import defaultdict
from itertools import pairwise, permutations

import numpy as np
import pytest
from scipy.sparse import csr_array

from cltr.errors import InputError
from cltr.policies import factories, plackett_luce
from cltr.policies import policy as policies
from cltr.policies.candidate_sets import CandidateSets, IndexedLog
from cltr.policies.logging_policy import LoggingPolicy, ObservedLogging, PlackettLuceLogging
from tests.builders import make_candidates, make_log, simulated


def make_candidate_set(items, depth):
    return CandidateSets.from_queries(make_candidates([items]), np.array([0]), depth)


def enumerate_policy(kind, scores, depth):
    """Every ranking's probability, from the definitions."""
    greedy = tuple(np.argsort(-scores)[:depth])
    rankings = list(permutations(range(len(scores)), depth))
    probabilities = dict.fromkeys(rankings, 0.0)
    for ranking in rankings:
        if kind == "plackett_luce":
            weights = np.exp(scores)
            steps = [weights[item] / np.delete(weights, list(ranking[:k])).sum() for k, item in enumerate(ranking)]
            probabilities[ranking] = np.prod(steps)
        elif kind != "swap":
            epsilon = {"deterministic": 0, "epsilon_greedy": 0.3, "uniform": 1}[kind]
            probabilities[ranking] = epsilon / len(rankings) + (1 - epsilon) * (ranking == greedy)
    for rank in range(depth * (kind == "swap")):
        swapped = list(greedy)
        swapped[0], swapped[rank] = swapped[rank], swapped[0]
        probabilities[tuple(swapped)] += 1 / depth
    return probabilities


FACTORIES = {
    "plackett_luce": factories.PlackettLuceFactory(),
    "deterministic": factories.DeterministicFactory(),
    "epsilon_greedy": factories.EpsilonGreedyFactory(epsilon=0.3),
    "uniform": factories.UniformFactory(),
    "swap": factories.SwapFactory(),
}


def test_marginals_and_exposures_match_the_worked_example(worked):
    model = worked["fixed_log"]["fitted_model"]
    for side in ("logging", "target"):
        policy = policies.PlackettLucePolicy(np.array(worked["policies"][f"{side}_scores"], float))
        exposure = (
            policy.compute_rank_marginals(make_candidate_set(4, 3), np.array(model["carry"])).toarray() * model["theta"]
        )
        assert policy.compute_rank_marginals(make_candidate_set(4, 3)).toarray() == pytest.approx(
            np.array(worked["policies"][f"{side}_marginals"]), abs=1e-6
        )
        assert exposure == pytest.approx(np.array(worked["fixed_log"][f"{side}_exposure"]), abs=1e-6)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_lists_processed_in_several_runs_match_enumeration(depth, monkeypatch):
    monkeypatch.setattr(plackett_luce, "MAX_RUN_CELLS", 0)
    rng, offsets = np.random.default_rng(depth), np.cumsum([0, 9, 3, 12, 2, 8, 4, 13])
    scores, continuation_probability = 3 * rng.normal(size=offsets[-1]), rng.uniform(size=offsets[-1])
    expected = np.zeros((offsets[-1], depth))
    for start, end in pairwise(offsets.tolist()):
        rankings = enumerate_policy("plackett_luce", scores[start:end], min(depth, end - start))
        for ranking, probability in rankings.items():
            for rank, item in enumerate(ranking):
                expected[start + item, rank] += (
                    probability * continuation_probability[start:end][list(ranking[:rank])].prod()
                )
    assert plackett_luce.compute_rank_marginals(scores, offsets, depth, continuation_probability) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("kind", FACTORIES)
@pytest.mark.parametrize(("seed", "scale", "depth"), [(0, 1, 3), (1, 4, 5), (2, 40, 4)])
def test_every_policy_matches_enumeration(kind, seed, scale, depth):
    rng = np.random.default_rng(seed)
    scores, continuation_probability, values = scale * rng.normal(size=5), rng.uniform(size=5), rng.uniform(size=5)
    probabilities = enumerate_policy(kind, scores, depth)
    policy, sets = FACTORIES[kind].create_policy(scores), make_candidate_set(5, depth)

    expected_marginals = np.zeros((5, depth))
    for ranking, probability in probabilities.items():
        for rank, item in enumerate(ranking):
            expected_marginals[item, rank] += probability * continuation_probability[list(ranking[:rank])].prod()
    assert policy.compute_rank_marginals(sets, continuation_probability).toarray() == pytest.approx(
        expected_marginals, abs=1e-6
    )

    sampled = policy.sample_rankings(sets, np.zeros(40_000, int), rng).reshape(-1, depth)
    rankings, counts = np.unique(sampled, axis=0, return_counts=True)
    expected = np.array([probabilities[tuple(ranking)] for ranking in rankings]) * len(sampled)
    assert (abs(counts - expected) < 5 * np.sqrt(expected) + 2).all()

    prefixes = policy.compute_prefix_probabilities(
        IndexedLog.from_log(make_log(sampled[:5]), make_candidates([5])), values
    )
    for index, (ranking, rank) in enumerate((tuple(ranking), rank) for ranking in sampled[:5] for rank in range(depth)):
        matching = {other: p for other, p in probabilities.items() if other[:rank] == ranking[:rank]}
        same = sum(p for other, p in matching.items() if other[rank] == ranking[rank])
        assert prefixes.probability[index] == pytest.approx(same)
        assert prefixes.next_value[index] == pytest.approx(sum(p * values[a[rank]] for a, p in matching.items()))


@pytest.mark.parametrize(("items", "depth", "scale"), [(40, 40, 1), (3000, 10, 2), (12, 6, 1e6)])
def test_marginals_sum_to_one_for_long_deep_and_low_temperature_lists(items, depth, scale):
    logits = scale * np.random.default_rng(0).normal(size=items)
    marginals = plackett_luce.compute_rank_marginals(logits, np.array([0, items]), depth)
    assert marginals.sum(axis=0) == pytest.approx(1, abs=1e-4)
    assert marginals.sum(axis=1).max() < 1 + 1e-4


@pytest.mark.parametrize("gap", [0.0, 6.0, 12.0, 25.0])
def test_a_long_list_below_a_few_heavy_items_has_the_marginals_of_an_urn(gap):
    heavy, light, depth = 3, 5000, 6
    probabilities, expected = {0: 1.0}, []  # by the number of heavy items drawn
    for rank in range(depth):
        after = defaultdict(float)
        for sampled, probability in probabilities.items():
            weight = (heavy - sampled) * np.exp(gap)
            share = weight / (weight + light - (rank - sampled))
            after[min(sampled + 1, heavy)] += probability * share
            after[sampled] += probability * (1 - share)
        before, probabilities = probabilities, after
        expected.append(sum(k * p for k, p in after.items()) - sum(k * p for k, p in before.items()))
    marginals = plackett_luce.compute_rank_marginals(
        np.repeat([gap, 0.0], [heavy, light]), np.array([0, heavy + light]), depth
    )
    assert marginals[0] * heavy == pytest.approx(expected, abs=1e-5)
    assert marginals[-1] * light == pytest.approx(1 - np.array(expected), abs=1e-5)


def test_depth_above_the_limit_raises():
    with pytest.raises(InputError, match="cutoff"):
        plackett_luce.compute_rank_marginals(np.zeros(20_000), np.array([0, 20_000]), 20_000)


def test_empirical_policy_separates_layouts():
    log = make_log([[0, 1], [1, 0], [0, 1], [2, 0]], positions=[[0, 1], [0, 1], [0, 1], [0, 3]])
    indexed_log = IndexedLog.from_log(log, make_candidates([3]))
    assert indexed_log.candidate_sets.positions.tolist() == [[0, 1], [0, 3]]
    marginals = indexed_log.gather_at_impressions(
        policies.EmpiricalPolicy(indexed_log).compute_rank_marginals(indexed_log.candidate_sets)
    )
    assert marginals == pytest.approx([2 / 3, 2 / 3, 1 / 3, 1 / 3, 2 / 3, 2 / 3, 1, 1])
    subset = indexed_log.select_sessions(np.array([1]))
    assert subset.gather_at_impressions(
        policies.EmpiricalPolicy(indexed_log).compute_rank_marginals(subset.candidate_sets)
    ) == pytest.approx([1 / 3, 1 / 3])


@pytest.mark.parametrize("density", [0.0, 0.1, 0.5, 1.0])
def test_impressions_are_looked_up_in_a_sparse_table_as_in_a_dense_one(density):
    rng = np.random.default_rng(0)
    indexed_log = IndexedLog.from_log(make_log([rng.permutation(20)[:9] for _ in range(200)]), make_candidates([20]))
    dense = rng.random((20, 9)) * (rng.random((20, 9)) < density)
    # A product leaves each row's cells unsorted.
    for table in (csr_array(dense), csr_array(np.eye(20)) @ csr_array(dense)):
        assert np.array_equal(
            indexed_log.gather_at_impressions(table), dense[indexed_log.log.rows, indexed_log.log.positions]
        )


def test_sort_scores_are_not_treated_as_logits():
    for policy, expected_class in (("plackett_luce", PlackettLuceLogging), ("deterministic", ObservedLogging)):
        simulation = simulated(policy=policy, sessions=2000)
        candidates = make_candidates([15] * 200, logging_scores=simulation.production_scores)
        assert (
            type(LoggingPolicy.from_log(IndexedLog.from_log(simulation.dataset.log, candidates), candidates))
            is expected_class
        )


def test_shuffling_only_the_top_gives_unshown_items_no_exposure():
    log = make_log([[0, 1]] * 100 + [[1, 0], [0, 1]] * 100, randomized=np.arange(300) >= 100)
    candidates = make_candidates([6])
    indexed_log = IndexedLog.from_log(log, candidates)
    assert (
        LoggingPolicy.from_log(indexed_log, candidates)
        .policy.compute_rank_marginals(indexed_log.candidate_sets)
        .toarray()[2:]
        .sum()
        == 0
    )
