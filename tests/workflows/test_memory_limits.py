"""Small logs that stand for very many candidate rows or curves."""

import numpy as np
import polars as pl
import pytest

import cltr
from cltr.data.sources import TableSource
from cltr.data.table import pools
from cltr.policies.factories import DeterministicFactory
from cltr.ranking.columns import NumericColumn
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker
from cltr.workflows.catalogue_target import add_target_items
from cltr.workflows.source import ClickSource
from cltr.workflows.validity import Validity

CATALOGUE = {"data.candidates": "catalogue"}


def generate_tables(item_count, query_count, session_count=600):
    """A log in which each query shuffles 4 of the first 8 items, and a features table for the catalogue."""
    rng = np.random.default_rng(0)
    quality, sessions = rng.normal(size=item_count), np.repeat(np.arange(session_count), 4)
    items, positions = (
        rng.random((session_count, 8)).argsort(axis=1)[:, :4].ravel(),
        np.tile([1, 2, 3, 4], session_count),
    )
    clicks = rng.random(len(items)) < 1 / (1 + np.exp(-quality[items])) / positions
    columns = {"session": sessions, "query": sessions % query_count, "item": items, "position": positions}
    features = pl.DataFrame({"item": np.arange(item_count), "quality": quality})
    return pl.DataFrame(columns | {"click": clicks}), features


def read_source(log, features):
    dataset = TableSource(candidates="catalogue").with_tables(log, features).read_dataset()
    return ClickSource(dataset, dataset.log, None, Validity())


def rank_top_items(source, ranker):
    """For each query, the ids of the four highest-scored items."""
    candidates, scores = source.candidates, ranker.score_rows(source.candidates)
    spans = (np.arange(*candidates.offsets[query : query + 2]) for query in range(candidates.query_count))
    return [candidates.item_ids.gather(rows[np.argsort(-scores[rows], kind="stable")[:4]]).to_list() for rows in spans]


def force_sampling(monkeypatch):
    for name in ("MAX_UNSAMPLED_ROWS", "UNSAMPLED_ROWS_PER_LOG_ROW", "SAMPLED_ROWS"):
        monkeypatch.setattr(pools, name, 0)


@pytest.mark.parametrize("has_queries", [True, False])
def test_a_large_catalogue_is_stored_once(has_queries):
    log, features = generate_tables(100_000, 200)
    candidates = read_source(log if has_queries else log.drop("query"), features).candidates
    assert candidates.row_count < 210_000 and candidates.catalogue.row_count == 100_000
    expected = features["quality"].to_numpy().astype(np.float32)[candidates.item_ids.cast(int).to_numpy()]
    np.testing.assert_array_equal(candidates.features[:, 0], expected)


def test_a_target_ranks_a_sampled_catalogue_as_it_ranks_the_whole(monkeypatch):
    log, features = generate_tables(300, 5)
    # Rounding makes ties, and each query prefers the quality nearest to its `taste`.
    log, features = log.with_columns(taste=20240127 + pl.col("query")), features.with_columns(pl.col("quality").round())
    preprocessor = Preprocessor((NumericColumn("quality"), NumericColumn("taste", origin=20240128.0)))
    layers = [Layer(np.array([[1, -1], [-1, 1]]), np.zeros(2), "relu"), Layer(-np.ones((1, 2)), np.zeros(1))]
    ranker, whole = Ranker(preprocessor, Network(layers)), read_source(log, features)
    force_sampling(monkeypatch)
    sampled = add_target_items(read_source(log, features), DeterministicFactory(), ranker)
    assert sampled.candidates.sizes.max() <= 12
    assert rank_top_items(sampled, ranker) == rank_top_items(whole, ranker)
    assert len({tuple(items) for items in rank_top_items(whole, ranker)}) >= 4
    assert sampled.candidates.item_ids.gather(sampled.log.rows).to_list() == log["item"].cast(str).to_list()


@pytest.mark.parametrize(("bonus", "policy"), [(0, "deterministic"), (100, "deterministic"), (0, "uniform")])
def test_sampling_keeps_the_verdict(bonus, policy, monkeypatch):
    """With a `bonus` the target shows only logged items, and without one mostly items that were never shown."""
    log, features = generate_tables(300, 5)
    features = features.with_columns(new=pl.col("quality") + bonus * (pl.col("item") < 8))
    options = CATALOGUE | {"target.column": "new", "target.policy": policy, "evaluation.estimators": []}
    whole = cltr.evaluate(log, None, features, **options)
    force_sampling(monkeypatch)
    sampled = cltr.evaluate(log, None, features, **options)
    assert sampled["verdict"] == whole["verdict"] == ("better" if bonus else "cannot tell")
    assert sampled["uplift"] == pytest.approx(whole["uplift"], abs=0.02)


def test_a_trained_model_is_evaluated_on_the_whole_catalogue(monkeypatch):
    force_sampling(monkeypatch)
    report = cltr.train(*generate_tables(300, 5), learner="trees", **CATALOGUE).report
    assert any("a sample of 1 of the catalogue's 300" in note for note in report["reading"]["notes"])
    assert report["evaluation"]["uncovered"] > 0.5


@pytest.mark.parametrize("cause", ["target", "logging_score", "randomized", "features by query"])
def test_a_job_that_needs_every_row_is_refused_past_the_limit(cause):
    log, features = generate_tables(100_000, 200)
    options = CATALOGUE
    if cause == "logging_score":
        features = features.with_columns(logging_score=pl.col("quality"))
    elif cause == "randomized":
        log = log.with_columns(randomized=pl.col("session") % 2)
    elif cause == "features by query":
        log, features, options = log.with_columns(query=0, age=pl.col("session")), features.with_columns(query=0), {}
    with pytest.raises(cltr.InputError, match="rows, past the limit of"):
        cltr.evaluate(log, None, features, target={"policy": "uniform"}, **options)


def test_only_fitted_contexts_are_reported():
    log, features = generate_tables(8, 5)
    options = {"target.column": "quality", "evaluation.folds": 2}
    report = cltr.evaluate(log.with_columns(context=pl.col("session") % 300), None, features, **options)
    assert len(report["examination_by_context"]) == 100
    assert any(note.startswith("Of 300 contexts") for note in report["reading"]["notes"])
