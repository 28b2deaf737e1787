"""Simulates a click log from labels, with a production ranker, a logging policy and a click model."""

from dataclasses import dataclass, replace

import numpy as np

from cltr.click_models.click_model import ClickModel, ClickSimulator
from cltr.click_models.production import fit_production_scores
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog, concatenate_logs
from cltr.data.dataset import Dataset, Split
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.policies.candidate_sets import CandidateSets
from cltr.policies.factories import PolicyFactory
from cltr.policies.policy import MixturePolicy, PlackettLucePolicy, Policy

_CHUNK_IMPRESSIONS = 1 << 20


@dataclass(frozen=True, eq=False)
class Simulation:
    dataset: Dataset  # with the log; besides the labels, it holds only what a real log would
    simulator: ClickSimulator
    policy: Policy
    production_scores: Array  # [rows] scores


def compute_gains(dataset: Dataset, *, graded: bool) -> Array:
    """[rows] relevance in [0, 1] from the labels; 0 where there is none."""
    candidates = dataset.candidates
    if candidates.labels is None:
        raise InputError(f"{dataset.ingestion_report.source} has no labels. Name them with data.columns.label=NAME.")
    labels = np.nan_to_num(candidates.labels).astype(np.float64)
    if not graded:
        return (labels >= dataset.relevant_grade).astype(np.float64)
    training = labels if dataset.splits is None else labels[dataset.splits[candidates.query_of_row] == Split.TRAIN]
    max_label = max(training.max(), 1.0)
    return (2 ** np.clip(labels, 0, max_label) - 1) / (2**max_label - 1)


def simulate_clicks(dataset: Dataset, click_model: ClickModel, logging: PolicyFactory, seed: int) -> Simulation:
    """Sample sessions on uniformly drawn queries: training sessions first, test sessions last.

    Args:
        dataset: A labelled set with splits.
        click_model: Samples the clicks, and gives the number of sessions.
        logging: Turns the production ranker's scores into the logging policy.
        seed: Seeds the production ranker's training sample, the rankings and the clicks.
    """
    candidates, splits = dataset.candidates, dataset.splits
    if splits is None:
        raise InputError(
            f"{dataset.ingestion_report.source} is no judged set. Simulate from data=demo, letor, yahoo or svmlight."
        )
    gains, training = compute_gains(dataset, graded=click_model.graded), np.flatnonzero(splits == Split.TRAIN)
    # Each split has its own random stream, so the test queries cannot change a training click.
    production_rng, *split_rngs = np.random.default_rng(seed).spawn(1 + len(Split))
    scores = fit_production_scores(candidates, gains, training, logging.train_share, production_rng)
    policy = logging.create_policy(scores)
    if isinstance(policy, PlackettLucePolicy):
        candidates = replace(candidates, logging_scores=policy.logits)
    if click_model.uses_contexts:
        candidates = _assign_contexts(candidates, training)

    depth = int(min(candidates.sizes.max(), logging.top_k or np.inf))
    simulator = click_model.create_simulator(gains, depth, candidates.contexts)
    query_ends = np.cumsum(np.bincount(splits, minlength=len(Split)))
    ends = np.round(click_model.sessions * query_ends / len(splits)).astype(int)
    logs = []
    for split, session_count, rng in zip(Split, np.diff(ends, prepend=0), split_rngs, strict=True):
        if session_count:
            sets = CandidateSets.from_queries(candidates, np.flatnonzero(splits == split), depth)
            set_indices = np.sort(rng.integers(len(sets), size=session_count))
            logs.append(sample_sessions(sets, set_indices, policy, simulator, rng))
    return Simulation(replace(dataset, candidates=candidates, log=concatenate_logs(logs)), simulator, policy, scores)


def sample_sessions(
    sets: CandidateSets, set_indices: Array, policy: Policy, simulator: ClickSimulator, rng: np.random.Generator
) -> ClickLog:
    """Return one session with clicks for each of `set_indices` [sessions] into `sets`."""
    logs = []
    for chunk in np.array_split(set_indices, 1 + int(sets.lengths[set_indices].sum()) // _CHUNK_IMPRESSIONS):
        unique_sets, local_indices = np.unique(chunk, return_inverse=True)
        log = sample_ranking_log(sets.select_sets(unique_sets), local_indices, policy, rng)
        logs.append(replace(log, clicks=simulator.sample_clicks(log, rng)))
    return concatenate_logs(logs)


def sample_ranking_log(sets: CandidateSets, set_indices: Array, policy: Policy, rng: np.random.Generator) -> ClickLog:
    """Return one ranking of `policy` for each of `set_indices` [sessions] into `sets`, as a log without clicks."""
    if isinstance(policy, MixturePolicy):
        entries, randomized = policy.sample_with_flags(sets, set_indices, rng)
    else:
        entries, randomized = policy.sample_rankings(sets, set_indices, rng), None
    positions = sets.positions[set_indices]
    shown = positions >= 0
    if shown.sum() < len(entries):
        filled = np.arange(sets.depth) < sets.lengths[set_indices, None]
        entries = entries[shown[filled]]
        shown &= filled
    return ClickLog(
        queries=sets.queries[set_indices].astype(np.int32),
        offsets=ragged.compute_offsets(shown.sum(axis=1)),
        rows=sets.rows.astype(np.int32)[entries],
        positions=positions[shown],
        clicks=np.zeros(len(entries), bool),
        randomized=randomized,
    )


def _assign_contexts(candidates: Candidates, training: Array) -> Candidates:
    """Give each query a binary context: whether the mean of its first feature is above the training median."""
    means = ragged.sum_segments(np.nan_to_num(candidates.features[:, 0]), candidates.offsets) / candidates.sizes
    contexts = (means > np.median(means[training])).astype(np.int32)
    return replace(candidates, contexts=contexts, context_names=("patient", "hasty"))
