"""The ED-DR paper's synthetic environment, with the exact value of each policy on the sampled contexts."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from cltr.click_models.parameters import ClickParameters
from cltr.click_models.simulator import sample_ranking_log
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.policy import PlackettLucePolicy, Policy, create_epsilon_greedy_policy

ITEM_COUNT, DEPTH, CONTEXT_WIDTH = 10, 5, 5
STRUCTURES = ("E1", "E2", "E3")
TARGET_EPSILON = 0.2
_PREFIX_SET_COUNT = sum(comb(ITEM_COUNT, size) for size in range(DEPTH))
_PARAMETERS_PATH = Path(__file__).with_name("parameters.json")
_PARAMETERS = {name: np.array(value) for name, value in json.loads(_PARAMETERS_PATH.read_text()).items()}


@dataclass(frozen=True, eq=False)
class SessionClickModel:
    """Per-session click parameters. Arrays other than `theta` are [sessions, items]; rankings are [sessions, depth]."""

    theta: Array  # [sessions, depth]
    relevance: Array
    continuation_probability: Array
    next_item_factor: Array  # the factor by which an item scales the examination of the position directly above it
    rho: float  # the probability of stopping after a click

    def compute_conditional_rates(self, rankings: Array) -> Array:
        """Return the click probability at each position, given that the user has not stopped."""
        rates = self.theta * np.take_along_axis(self.relevance, rankings, 1)
        rates[:, 1:] *= np.take_along_axis(self.continuation_probability, rankings[:, :-1], 1).cumprod(axis=1)
        rates[:, :-1] *= np.take_along_axis(self.next_item_factor, rankings[:, 1:], 1)
        return rates

    def compute_click_rates(self, rankings: Array) -> Array:
        rates = self.compute_conditional_rates(rankings)
        rates[:, 1:] *= (1 - self.rho * rates[:, :-1]).cumprod(axis=1)
        return rates

    def sample_clicks(self, rankings: Array, rng: np.random.Generator) -> Array:
        clicks = rng.random(rankings.shape) < self.compute_conditional_rates(rankings)
        stops = clicks & (rng.random(rankings.shape) < self.rho)
        return clicks & (stops.cumsum(axis=1) == stops)

    def compute_plackett_luce_value(self, logits: Array) -> float:
        """Return the expected clicks per session, if all rankings are sampled from the same [items] `logits`."""
        tables = (
            table.T.copy()
            for table in (self.theta, self.relevance, self.continuation_probability, self.next_item_factor)
        )
        return float(_compute_expected_clicks(np.exp(logits - logits.max()), float(self.rho), *tables).mean())


@dataclass(frozen=True, eq=False)
class SyntheticEnvironment:
    candidates: Candidates
    log: ClickLog
    click_model: SessionClickModel
    true_model: ClickParameters  # exact unless `rho` or `below` is set, which the examination family cannot express

    @property
    def target_scores(self) -> Array:
        return self.true_model.relevance

    @cached_property
    def target(self) -> Policy:
        return create_epsilon_greedy_policy(self.target_scores, TARGET_EPSILON)

    @cached_property
    def target_value(self) -> float:
        return self.compute_value(self.target_scores, TARGET_EPSILON)

    @cached_property
    def logging_value(self) -> float:
        assert self.candidates.logging_scores is not None
        return self.click_model.compute_plackett_luce_value(self.candidates.logging_scores[:ITEM_COUNT])

    def compute_value(self, policy_scores: Array, epsilon: float) -> float:
        """Return the expected clicks per session of the ε-greedy policy on the [rows] `policy_scores`."""
        greedy_value = self.click_model.compute_click_rates(compute_greedy_rankings(policy_scores)).sum(axis=1).mean()
        return float((1 - epsilon) * greedy_value + epsilon * self._uniform_value)

    @cached_property
    def _uniform_value(self) -> float:
        return self.click_model.compute_plackett_luce_value(np.zeros(ITEM_COUNT))


def sample_environment(
    seed: int,
    *,
    structure: str = "E3",
    sessions: int = 4000,
    eta: float = 1.0,
    rho: float = 0.0,
    temperature: float = 1.0,
    below: float = 0.0,
) -> SyntheticEnvironment:
    """Sample contexts, rankings and clicks.

    Args:
        seed: The random seed.
        structure: Examination is k^−η under E1, and k^−η/2 or k^−2η by context under E2. Under E3, each item above
            also multiplies it by exp(−attraction).
        sessions: The number of sessions, each with its own context.
        eta: The exponent η.
        rho: The probability of stopping after a click.
        temperature: The temperature of the Plackett-Luce logging policy.
        below: The item directly below a position multiplies its examination by exp(−below · attraction).
    """
    if structure not in STRUCTURES:
        raise ValueError(f"structure must be one of {STRUCTURES}, not {structure!r}")
    if rho and below:
        raise ValueError(f"exact policy values need rho or below to be 0, not rho={rho} and below={below}")
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(sessions, CONTEXT_WIDTH)).astype(np.float32)
    relevance_logits = _PARAMETERS["relevance_intercept"] + contexts @ _PARAMETERS["relevance_weights"].T
    context_effects = contexts @ _PARAMETERS["attraction_context_weights"]
    attraction_logits = context_effects[:, None] + _PARAMETERS["attraction_item_offsets"]
    relevance, attraction = expit(relevance_logits), expit((attraction_logits + relevance_logits) / 2)
    decay = eta * (np.where(contexts[:, 0] <= 0, 0.5, 2.0) if structure == "E2" else np.ones(sessions))
    theta = np.arange(1.0, DEPTH + 1) ** -decay[:, None]
    continuation_probability = np.exp(-attraction) if structure == "E3" else np.ones_like(attraction)
    click_model = SessionClickModel(theta, relevance, continuation_probability, np.exp(-below * attraction), rho)

    logits = np.tile(_PARAMETERS["logging_scores"] / temperature, sessions)
    candidates, queries = _create_candidates(contexts, logits), np.arange(sessions)
    log = sample_ranking_log(
        CandidateSets.from_queries(candidates, queries, DEPTH), queries, PlackettLucePolicy(logits), rng
    )
    log = replace(log, clicks=click_model.sample_clicks(log.rows.reshape(sessions, DEPTH) % ITEM_COUNT, rng).ravel())
    # The continuation includes stopping at its position-1 rate, since that position has the largest effect.
    continuation = (continuation_probability * (1 - rho * relevance)).ravel() if structure == "E3" or rho else None
    true_model = ClickParameters(theta if structure == "E2" else theta[0], relevance.ravel(), continuation)
    return SyntheticEnvironment(candidates, log, click_model, true_model)


def compute_greedy_rankings(scores: Array) -> Array:
    """Return the [sessions, depth] items with the highest [rows] `scores`."""
    return np.argsort(-scores.reshape(-1, ITEM_COUNT), axis=1, kind="stable")[:, :DEPTH]


def _create_candidates(contexts: Array, logits: Array) -> Candidates:
    rows = np.arange(len(logits))
    return Candidates(
        features=np.repeat(contexts, ITEM_COUNT, axis=0),
        offsets=np.arange(0, len(rows) + 1, ITEM_COUNT),
        feature_names=tuple(f"x{index + 1}" for index in range(CONTEXT_WIDTH)),
        query_ids=pl.Series(np.arange(len(contexts))).cast(pl.String),
        item_ids=pl.Series(rows % ITEM_COUNT).cast(pl.String),
        logging_scores=logits,
    )


@jit(fastmath=True)
def _compute_expected_clicks(
    weights: Array, rho: float, theta: Array, relevance: Array, continuation_probability: Array, next_item_factor: Array
) -> Array:
    """Return the [sessions] expected clicks under Plackett-Luce, by dynamic programming over sets of items above.

    Arrays have sessions on their last axis. Sets are bit masks in descending order, so supersets are computed first.
    """
    session_count = theta.shape[1]
    # Index 0 represents every set of DEPTH items: it has no remaining clicks and no next item.
    set_indices, set_count = np.zeros(1 << ITEM_COUNT, np.int64), 0
    remaining_clicks = np.zeros((_PREFIX_SET_COUNT + 1, session_count))
    mean_next_factors = np.empty_like(remaining_clicks)
    mean_next_factors[0] = 1.0
    for prefix_set in range((1 << ITEM_COUNT) - 1, -1, -1):
        remaining_items = np.array([item for item in range(ITEM_COUNT) if not prefix_set >> item & 1], np.int64)
        position = ITEM_COUNT - len(remaining_items)
        if position >= DEPTH:
            continue
        set_count += 1
        set_indices[prefix_set] = set_count
        examination = theta[position].copy()
        for item in range(ITEM_COUNT):
            if prefix_set >> item & 1:
                for session in range(session_count):
                    examination[session] *= continuation_probability[item, session]
        clicks, mean_factors = remaining_clicks[set_count], mean_next_factors[set_count]
        mean_factors[:] = 0.0
        for item in remaining_items:
            probability, next_set = weights[item] / weights[remaining_items].sum(), set_indices[prefix_set | 1 << item]
            for session in range(session_count):
                rate = examination[session] * relevance[item, session] * mean_next_factors[next_set, session]
                clicks[session] += probability * (rate + (1 - rho * rate) * remaining_clicks[next_set, session])
                mean_factors[session] += probability * next_item_factor[item, session]
    return remaining_clicks[set_indices[0]].copy()
