"""Compares click models by their log-likelihood on held-out sessions."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict

import numpy as np

from cltr.click_models.click_model import (
    CascadeModel,
    ClickModel,
    ContextualModel,
    DynamicBayesianNetwork,
    ItemOnlyModel,
    PositionBasedModel,
    RankingDependentModel,
    RankOnlyModel,
    TrustBiasModel,
)
from cltr.click_models.fitting_sessions import FittingSessions
from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.propensity.cells import (
    assign_position_bands,
    cluster_sessions,
    group_items,
    renumber_densely,
    sample_whole_queries,
)
from cltr.ranking.preprocessing import Preprocessor

_MAX_IMPRESSIONS = 300_000
_FITTING, _TUNING, _HELD_OUT = range(3)
_SPLIT_SHARES = 0.6, 0.15, 0.25
_EFFECT_STDS = 0.25, 0.5, 1.0, 2.0, 4.0
_MIN_CLICKS = 5  # in each split
_RIDGE_PENALTY = 10.0
_CHUNK_ROWS = 8192

COMPARED_MODELS: dict[str, type[ClickModel]] = {
    "rank_only": RankOnlyModel,
    "item_only": ItemOnlyModel,
    "pbm": PositionBasedModel,
    "contextual": ContextualModel,
    "ranking": RankingDependentModel,
    "cascade": CascadeModel,
    "dbn": DynamicBayesianNetwork,
}


class ClickModelScore(TypedDict):
    log_likelihood: float  # the mean over held-out impressions
    gap: float  # to the best model's log-likelihood
    standard_error: float  # of the gap
    perplexity: float


def compare_click_models(
    candidates: Candidates, log: ClickLog, *, seed: int = 0, extra_models: Iterable[ClickModel] = ()
) -> dict[str, ClickModelScore]:
    """Fit click models and return their held-out scores, best first. Models that `log` cannot identify are skipped.

    Args:
        candidates: The rows that `log` indexes.
        log: The sessions to split for fitting, tuning and scoring.
        seed: Seeds that split.
        extra_models: Models to fit besides `COMPARED_MODELS`, each under its class name. Built-in ones add no row.
    """
    models = {name: model_class() for name, model_class in COMPARED_MODELS.items()}
    built_in = {*COMPARED_MODELS.values(), TrustBiasModel}
    models |= {type(model).__name__: model for model in extra_models if type(model) not in built_in}
    log = sample_whole_queries(candidates, log, _MAX_IMPRESSIONS)
    splits = np.random.default_rng(seed).choice(len(_SPLIT_SHARES), log.session_count, p=_SPLIT_SHARES)
    if np.bincount(splits, ragged.sum_segments(log.clicks, log.offsets), len(_SPLIT_SHARES)).min() < _MIN_CLICKS:
        raise InputError("the log has too few clicks to hold some out.")
    sessions = _build_sessions(candidates, log)
    fitting, tuning = _split_sessions(candidates, log, sessions, splits == _FITTING, splits == _TUNING)
    training, held_out = _split_sessions(candidates, log, sessions, splits != _HELD_OUT, splits == _HELD_OUT)

    likelihoods = {}
    for name, model in models.items():
        if (model.create_continuation() and log.single_rows) or (model.uses_contexts and sessions.context_count == 1):
            continue
        values = _evaluate_model(model, training, held_out, _tune_effect_std(model, fitting, tuning))
        likelihoods[name] = ragged.sum_segments(values, held_out.offsets)

    clusters = cluster_sessions(candidates, log.select_sessions(splits == _HELD_OUT))
    sizes = np.bincount(clusters, np.diff(held_out.offsets))
    ranked = sorted(likelihoods, key=lambda name: -likelihoods[name].sum())
    results: dict[str, ClickModelScore] = {}
    for name in ranked:
        gaps = np.bincount(clusters, likelihoods[ranked[0]] - likelihoods[name])
        mean, gap = likelihoods[name].sum() / sizes.sum(), gaps.sum() / sizes.sum()
        results[name] = {
            "log_likelihood": float(mean),
            "gap": float(gap),
            "standard_error": float(np.linalg.norm(gaps - gap * sizes) / sizes.sum()),
            "perplexity": float(np.exp(-mean)),
        }
    return results


def _evaluate_model(
    model: ClickModel, training: FittingSessions, held_out: FittingSessions, effect_std: float
) -> Array:
    return model.create_likelihood(held_out)(model.create_likelihood(training).fit(effect_std))[0]


def _tune_effect_std(model: ClickModel, fitting: FittingSessions, tuning: FittingSessions) -> float:
    """Hill-climb from the middle of `_EFFECT_STDS` on the log-likelihood of `tuning`."""
    best = middle = len(_EFFECT_STDS) // 2
    if not model.uses_relevance:
        return _EFFECT_STDS[middle]
    best_likelihood = _evaluate_model(model, fitting, tuning, _EFFECT_STDS[middle]).sum()
    for direction in (range(middle + 1, len(_EFFECT_STDS)), reversed(range(middle))):
        for index in direction if best == middle else ():
            likelihood = _evaluate_model(model, fitting, tuning, _EFFECT_STDS[index]).sum()
            if likelihood <= best_likelihood:
                break
            best, best_likelihood = index, likelihood
    return _EFFECT_STDS[best]


def _build_sessions(candidates: Candidates, log: ClickLog) -> FittingSessions:
    bands = assign_position_bands(log.positions)[log.positions]
    items = renumber_densely(group_items(candidates, log)[0][log.rows])
    contexts = np.zeros(log.session_count, int) if candidates.contexts is None else candidates.contexts[log.queries]
    contexts = ragged.repeat_segments(renumber_densely(contexts), log.offsets)
    return FittingSessions(
        offsets=log.offsets,
        clicks=log.clicks,
        positions=log.positions - log.positions.min(),
        bands=bands,
        contexts=contexts,
        items=items,
        item_scores=np.zeros(items.max() + 1),
        band_count=bands.max() + 1,
        context_count=contexts.max() + 1,
    )


def _split_sessions(
    candidates: Candidates, log: ClickLog, sessions: FittingSessions, training: Array, held_out: Array
) -> tuple[FittingSessions, FittingSessions]:
    """The sessions under two masks, with feature scores learned from the first."""
    scores = _fit_feature_scores(candidates, log, sessions.bands, ragged.repeat_segments(training, log.offsets))
    sessions = replace(sessions, item_scores=np.bincount(sessions.items, scores) / np.bincount(sessions.items))

    def select_sessions(mask: Array) -> FittingSessions:
        impressions, offsets = ragged.select_segments(log.offsets, np.flatnonzero(mask))
        names = ("clicks", "positions", "bands", "contexts", "items")
        return replace(sessions, offsets=offsets, **{name: getattr(sessions, name)[impressions] for name in names})

    return select_sessions(training), select_sessions(held_out)


def _fit_feature_scores(candidates: Candidates, log: ClickLog, bands: Array, training: Array) -> Array:
    """Return [impressions] a standardised ridge regression of clicks, relative to their band's rate, on features."""
    rows, row_of_impression = np.unique(log.rows, return_inverse=True)
    band_rates = np.bincount(bands, log.clicks & training) / np.maximum(np.bincount(bands, training), 1)
    expected = np.bincount(row_of_impression, band_rates[bands] * training)
    residuals = np.bincount(row_of_impression, log.clicks & training) - expected
    preprocessor = Preprocessor.fit(candidates, rows[expected > 0])
    transform = preprocessor.bind(candidates)
    chunks = np.array_split(np.arange(len(rows)), 1 + len(rows) // _CHUNK_ROWS)
    gram, moments = _RIDGE_PENALTY * np.eye(preprocessor.width + 1), np.zeros(preprocessor.width + 1)
    for chunk in chunks:
        design = np.column_stack([np.ones(len(chunk)), transform(rows[chunk])])
        gram += design.T * expected[chunk] @ design
        moments += residuals[chunk] @ design
    weights = np.linalg.solve(gram, moments)[1:]
    scores = np.concatenate([transform(rows[chunk]) @ weights for chunk in chunks])[row_of_impression]
    return (scores - scores.mean()) / (scores.std() or 1.0)
