"""Feature values that float32 cannot tell apart, such as 20240128 and 20240129."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import cltr
from cltr.data.sources import TableSource
from cltr.data.table import input_table
from cltr.export.elasticsearch import to_elasticsearch
from cltr.ranking.columns import NumericColumn, Scaling
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker
from cltr.workflows.export import ExportSettings, export
from tests.export import ltr_plugin

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-2" / "origin"
NEIGHBOURS = [(20240128, 1), (1_700_000_000, 30), (1_700_000_000_000, 1), (-20240128, -1)]


def make_log(values):
    """One session that shows an item for each of `values`."""
    rows = np.arange(len(values))
    return pl.DataFrame({"session": 1, "item": rows, "position": rows + 1, "click": rows % 2, "day": values})


def read_table(frame, features=None, **settings):
    return TableSource(**settings).with_tables(frame, features).read_dataset()


def preprocess_impressions(dataset):
    preprocessor = Preprocessor.fit(dataset.candidates, standardise=False)
    return preprocessor.transform(dataset.candidates, dataset.log.rows)[:, 0]


def make_linear_ranker(column):
    return Ranker(Preprocessor((column,)), Network([Layer(np.ones((1, 1)), np.zeros(1))]))


@pytest.mark.parametrize(("start", "step"), NEIGHBOURS)
@pytest.mark.parametrize("layout", ["frame", "csv", "features table"])
def test_neighbours_keep_their_differences(start, step, layout, tmp_path):
    frame = make_log([start + step * index for index in range(6)])
    frame.write_csv(tmp_path / "log.csv")
    if layout == "features table":
        dataset = read_table(frame.drop("day"), frame["item", "day"].reverse())
    else:
        dataset = read_table(frame) if layout == "frame" else read_table(None, path=str(tmp_path / "log.csv"))
    assert np.diff(preprocess_impressions(dataset)).tolist() == [step] * 5


@pytest.mark.parametrize("candidates", ["logged", "catalogue"])
def test_sessions_that_differ_only_in_a_remainder_do_not_share_rows(candidates, monkeypatch):
    monkeypatch.setattr(input_table, "BATCH_CELLS", 1)
    rows = np.arange(12_000)
    # The first and the last batch have no remainder.
    days = 20240128 + ((rows >= 5000) & (rows < 7000))
    columns = {"session": rows // 2, "query": 1, "item": rows % 2, "position": rows % 2, "click": rows % 3 == 0}
    dataset = read_table(pl.DataFrame(columns | {"day": days}), candidates=candidates)
    assert dataset.candidates.row_count == 4
    values = preprocess_impressions(dataset)
    np.testing.assert_array_equal(values - values[0], days - days[0])


@pytest.mark.parametrize(
    ("values", "has_origin"),
    [
        ([0, 0, 0, 0, None, 20240128, 20240129], True),
        ([0.25, 0.5, 1.0, 2.0, 3.0, 1e9 + 1], False),
        ([-3e38, 3e38, 1e9 + 1], False),
    ],
    ids=["placeholder", "heavy tail", "extremes"],
)
def test_an_origin_is_used_only_where_it_gains_precision(values, has_origin):
    assert bool(Preprocessor.fit(read_table(make_log(values)).candidates).origins) == has_origin


@pytest.mark.parametrize("learner", ["network", "trees"])
def test_a_saved_model_ranks_by_a_difference_that_float32_loses(learner, tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(4000)
    is_newer = rng.random(len(rows)) < 0.5
    columns = {"session": rows // 4, "item": rows, "position": rows % 4 + 1, "listed": 1_700_000_000 + 30 * is_newer}
    log = pl.DataFrame(columns | {"click": rng.random(len(rows)) < (0.1 + 0.6 * is_newer) / (rows % 4 + 1)})
    options = {"learner": "trees"} if learner == "trees" else {"trainer.max_epochs": 5}
    cltr.train(log, **options).save(tmp_path / "model")
    ranker = cltr.load(tmp_path / "model")
    (tmp_path / "rows.csv").write_text("listed\n1700000000\n1700000030\n")
    older, newer = ranker.score(tmp_path / "rows.csv")
    assert newer > older + 0.01
    assert ranker.score(pl.DataFrame({"listed": [1_700_000_000]})) == pytest.approx([older], abs=1e-5)


def test_a_model_without_an_origin_scores_the_float32_value():
    values = np.array([20240128, 20240129, 20240131, -1, 0])
    scores = make_linear_ranker(NumericColumn("day")).score(pl.DataFrame({"day": values}))
    np.testing.assert_array_equal(scores, values.astype(np.float32))


def test_a_stored_model_with_an_origin_keeps_its_scores():
    assert cltr.load(FIXTURE).score(pl.DataFrame({"day": [20240127, 20240128, 20240129]})).tolist() == [-1, 0, 1]


def test_elasticsearch_subtracts_the_origin_before_rounding():
    upload = to_elasticsearch(make_linear_ranker(NumericColumn("day", Scaling(0.0, 1.0), 20240128.0)), "shop", {})
    documents = [{"day": 20240128}, {"day": 20240129}]
    scores = ltr_plugin.rerank(
        upload.features, upload.model, {}, lambda *template: ltr_plugin.score_feature(*template, documents=documents)
    )
    assert (scores - upload.offset).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("export_format", "sources", "is_rounded"),
    [
        ("onnx", {}, True),
        ("solr", {}, True),
        ("opensearch", {}, False),
        ("opensearch", {"day": {"match_all": {}}}, True),
    ],
)
def test_an_export_reports_what_float32_input_loses(export_format, sources, is_rounded, tmp_path, capsys):
    (tmp_path / "sources.json").write_text(json.dumps(sources))
    settings = ExportSettings(format=export_format, out=str(tmp_path / "out"), sources=str(tmp_path / "sources.json"))
    export(settings, make_linear_ranker(NumericColumn("day", Scaling(0.0, 1.0), 20240128.0)))
    assert ("near 20,240,128 to multiples of 2," in " ".join(capsys.readouterr().out.split())) == is_rounded
