"""Benchmarks of Python calls, timed in this process. Each `measure_` function yields table rows."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

from cltr.click_models.click_model import ClickSimulator
from cltr.click_models.parameters import ClickParameters
from cltr.click_models.simulator import sample_sessions
from cltr.evaluation import estimators
from cltr.evaluation.intervals import Clusters
from cltr.learners.batches import QueryBatches
from cltr.learners.history import History
from cltr.learners.network_learner import DEFAULT_AVERAGING_WINDOW
from cltr.learners.prop_dcg import DeepPropDCG
from cltr.learners.schedule import TrainingSchedule
from cltr.learners.trainer_factory import Stage, TrainerFactory
from cltr.policies import plackett_luce
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.policy import PlackettLucePolicy
from cltr.ranking.losses import prop_dcg_loss
from cltr.ranking.scorers import MLP
from scripts.speed.inputs import YAHOO_FEATURES, YAHOO_ROWS
from scripts.speed.timing import Row, format_duration, format_speedup, time_call
from scripts.trial import Trial

EPOCH_COUNT = 5


class EpochTimer(Callback):
    def __init__(self) -> None:
        self.start_times: list[float] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start_times.append(time.perf_counter())

    @property
    def min_seconds(self) -> float:
        """The shortest epoch after the first, which warms caches."""
        return float(np.diff(self.start_times)[1:].min())


def measure_loss() -> Iterator[Row]:
    from pytorchltr.loss import PairwiseDCGHingeLoss

    def time_loss(repeats: int, loss: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> float:
        return time_call(lambda: loss(*inputs).sum().backward(), repeats)

    for items, target in ((32, 2), (1024, 100)):
        scores = torch.randn(64, items, requires_grad=True)
        clicks, sizes = (torch.rand(64, items) < 0.1).long(), torch.full((64,), items)
        cltr_seconds = time_loss(100, prop_dcg_loss, scores, clicks.float())
        peer_seconds = time_loss(100 if items < 100 else 1, PairwiseDCGHingeLoss(), scores, clicks, sizes)
        title = f"Loss, forward and backward, 64 × {items:,} items"
        yield format_speedup(title, cltr_seconds, "pytorchltr", peer_seconds, target)


def measure_policies() -> Iterator[Row]:
    from obp.dataset import SyntheticSlateBanditDataset, linear_behavior_policy_logit, logistic_reward_function

    rng, list_count = np.random.default_rng(0), 20_000
    logits, offsets = rng.normal(size=list_count * 10), np.arange(list_count + 1) * 10
    peer = SyntheticSlateBanditDataset(
        10,
        5,
        dim_context=5,
        click_model="pbm",
        base_reward_function=logistic_reward_function,
        behavior_policy_function=linear_behavior_policy_logit,
    )
    sample_peer_sessions = partial(peer.obtain_batch_bandit_feedback, clip_logit_value=700.0)
    cltr_seconds = time_call(lambda: plackett_luce.compute_rank_marginals(logits, offsets, 5), 2) / list_count
    peer_seconds = time_call(lambda: sample_peer_sessions(20), 1) / 20
    yield format_speedup("Plackett-Luce marginals per list, 10 items, K = 5", cltr_seconds, "obp", peer_seconds, 1000)
    for items in (100, 1000, 10_000):
        list_offsets = offsets[:: items // 10]
        compute_marginals = partial(plackett_luce.compute_rank_marginals, logits, list_offsets, 5)
        list_seconds = time_call(compute_marginals, 2) / (len(list_offsets) - 1)
        growth = f"{list_seconds / cltr_seconds / items * 10:.1f} × the time per item"
        yield [f"The same for {items:,} items", format_duration(list_seconds), "", growth, "1 ×"]

    queries, positions = np.arange(list_count), np.tile(np.arange(5, dtype=np.int16), (list_count, 1))
    candidate_sets = CandidateSets(offsets, np.arange(list_count * 10), queries, positions, queries)
    simulator = ClickSimulator(ClickParameters(1 / np.arange(1, 6), rng.random(list_count * 10)))
    cltr_seconds = time_call(
        lambda: sample_sessions(candidate_sets, queries, PlackettLucePolicy(logits), simulator, rng)
    )
    peer_seconds = time_call(lambda: sample_peer_sessions(list_count, return_pscore_item_position=False), 1)
    yield format_speedup("Simulating 20,000 sessions", cltr_seconds, "obp", peer_seconds, 100)


def measure_estimators() -> Iterator[Row]:
    from obp import ope

    rng, (sessions, depth, items) = np.random.default_rng(0), (20_000, 5, 10)
    size, offsets = sessions * depth, np.arange(sessions + 1) * depth
    target, logging = np.repeat(rng.uniform(0.1, 1, (2, sessions)), depth, axis=1)
    rewards, actions, q_hat = rng.integers(2, size=size), rng.integers(items, size=size), rng.random((size, items))
    action_probabilities, clicks = np.full((size, items), 1 / items), estimators.Clicks(rewards, np.ones(size), offsets)
    common_inputs = {
        "slate_id": np.repeat(np.arange(sessions), depth),
        "position": np.tile(np.arange(depth), sessions),
        "reward": rewards,
    }

    def estimate_weighted() -> Any:
        return Clusters().compute_interval(estimators.weighted(clicks, estimators.ratio(target, logging)).values)

    def estimate_cascade_dr() -> Any:
        remaining = q_hat[np.arange(size), actions], np.einsum("ij,ij->i", q_hat, action_probabilities)
        return Clusters().compute_interval(
            estimators.cascade_dr(clicks, estimators.ratio(target, logging), *remaining).values
        )

    model = {"action": actions, "q_hat": q_hat.ravel(), "evaluation_policy_action_dist": action_probabilities.ravel()}
    for name, estimate, peer, suffix, extra in (
        ("IPS", estimate_weighted, ope.SlateStandardIPS(depth), "", {}),
        ("IIPS", estimate_weighted, ope.SlateIndependentIPS(depth), "_item_position", {}),
        ("RIPS", estimate_weighted, ope.SlateRewardInteractionIPS(depth), "_cascade", {}),
        ("Cascade-DR", estimate_cascade_dr, ope.SlateCascadeDoublyRobust(depth, items), "_cascade", model),
    ):
        inputs = {f"pscore{suffix}": logging, f"evaluation_policy_pscore{suffix}": target, **common_inputs, **extra}
        peer_seconds = time_call(partial(peer.estimate_interval, **inputs, n_bootstrap_samples=100), 1)
        yield format_speedup(f"{name} with its interval, 20,000 sessions", time_call(estimate), "obp", peer_seconds, 2)


def time_large_epoch() -> tuple[float, int]:
    """Return the seconds and the floating-point operations of an epoch of Yahoo's size."""
    row_count = YAHOO_ROWS // 24 * 24
    shape = {"demo_queries": row_count // 24, "demo_min_items": 24, "demo_max_items": 24}
    _, data = Trial({"data": shape, "data.demo_features": YAHOO_FEATURES, "clicks.sessions": 1000}).prepare_training({})
    # The epoch covers every row, with random weights and no validation, whatever the simulated sessions showed.
    batch_rows = TrainingSchedule(row_count, impression_count=0, stage_count=2).compute_batch_rows(row_count)
    data.training_batches = QueryBatches(
        np.arange(row_count), data.candidates.offsets, batch_rows, features=data.features, weights=torch.rand(row_count)
    )
    data.validation_batches = None
    scorer, timer = MLP(YAHOO_FEATURES), EpochTimer()
    # The first layer has no gradient for its input, so it is multiplied twice and the others three times.
    flop_count = 2 * row_count * (2 * scorer.weights[0].numel() + 3 * scorer.weights[1].numel())
    stage = Stage("ranker", EPOCH_COUNT, History(None), DEFAULT_AVERAGING_WINDOW)
    TrainerFactory(options={"enable_progress_bar": False}, callbacks=[timer]).fit_module(
        DeepPropDCG(scorer), data, stage
    )
    return timer.min_seconds, flop_count


def measure_epochs() -> Iterator[Row]:
    matrix = torch.randn(2048, 2048)
    product = partial(torch.mm, matrix, matrix)
    # The product's threads sometimes share a core, which would understate the peak, so it is timed twice.
    before, (epoch_seconds, flop_count), after = time_call(product), time_large_epoch(), time_call(product)
    peak_flops = 2 * 2048**3 / min(before, after)
    rates = f"{flop_count / epoch_seconds / 1e9:.0f} GFLOP/s", f"matrix product {peak_flops / 1e9:.0f} GFLOP/s"
    yield [
        f"An epoch of {YAHOO_ROWS:,} × {YAHOO_FEATURES}",
        f"{format_duration(epoch_seconds)}, {rates[0]}",
        rates[1],
        f"{flop_count / epoch_seconds / peak_flops:.0%}",
        "50%",
    ]

    def time_demo_epoch(session_count: int) -> float:
        trial, timer = Trial({"clicks.sessions": session_count, "learner": "prop_dcg"}), EpochTimer()
        trial.train_ranker({"learner.patience": 10, "trainer.max_epochs": EPOCH_COUNT, "trainer.callbacks": [timer]})
        return timer.min_seconds

    small_log_seconds, large_log_seconds = time_demo_epoch(10_000), time_demo_epoch(10_000_000)
    yield [
        "An epoch of the demo, 10 million sessions",
        format_duration(large_log_seconds),
        f"10,000 sessions {format_duration(small_log_seconds)}",
        f"{large_log_seconds / small_log_seconds:.2f} × the time",
        "1 ×",
    ]
