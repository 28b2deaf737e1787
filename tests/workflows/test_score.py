import csv
import os
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cltr.config.schema import ScoreConfig
from cltr.data.sources import SvmlightSource, TableSource
from cltr.errors import InputError
from cltr.ranking.columns import IndicatorColumn, NumericColumn
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker
from cltr.workflows.score import score
from tests.export.examples import get_example_ranker, make_export_features
from tests.ranking.examples import build_candidates

# The score is feature 1, less feature 2, plus 10 for brand 007.
RANKER = Ranker(
    Preprocessor((NumericColumn("1"), NumericColumn("2"), IndicatorColumn("brand", "007"))),
    Network([Layer(np.array([[1, -1, 10]]), np.zeros(1))]),
)
TABLE = """2,item,query,brand,1
1,=1+1,007,7,3
0,12345678901234567,7,007,1
,"<b>a, ""b""</b>",007,,5
4,${oc.env:HOME},7,007,2
"""
EXPECTED = [
    ("007", "=1+1", 2, 2),
    ("7", "12345678901234567", 11, 1),
    ("007", '<b>a, "b"</b>', 5, 1),
    ("7", "${oc.env:HOME}", 8, 2),
]
ESCAPED = [("007", "'=1+1", 2, 2), *EXPECTED[1:]]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RANKER.save("model")
    (tmp_path / "rows.csv").write_text(TABLE)
    return ScoreConfig(model="model", data=TableSource(path="rows.csv"))


def read_csv(path):
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["query", "item", "score", "rank"]
    return [(query, item, float(value), int(rank)) for query, item, value, rank in rows]


def test_rows_come_back_in_order_with_their_ids_as_typed(config, tmp_path, capsys):
    score(config)
    assert read_csv(tmp_path / "scores.csv") == ESCAPED
    output = capsys.readouterr().out
    assert "Read 4 rows from rows.csv" in output and "Escaped 1 ids" in output


def test_the_share_of_unseen_category_values_is_reported(config, capsys):
    score(config)
    assert "brand: 1 of 3 values (33.3%) were not seen in training" in capsys.readouterr().out


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_a_compression_suffix_compresses_the_output(config, suffix, codec):
    config.overwrite = True
    for config.out in ("scores.tsv", f"scores.tsv.{suffix}", f"scores.tsv.{suffix}"):
        score(config)
    assert codec.decompress(Path(config.out).read_bytes()) == Path("scores.tsv").read_bytes()
    assert Path("scores.tsv").read_text().startswith("query\titem\t")


def test_parquet_by_suffix(config):
    config.out = "new/scores.parquet"
    score(config)
    assert pl.read_parquet(config.out).rows() == EXPECTED


def test_svmlight_with_a_querys_rows_apart(config, tmp_path):
    Ranker(Preprocessor((NumericColumn("2"),)), Network([Layer(np.ones((1, 1)), np.zeros(1))])).save("numbered")
    (tmp_path / "test.txt").write_text("0 qid:9 2:1 #docid = a\n0 qid:3 1:5 #docid = b\n1 qid:9 2:4 #docid = c\n")
    score(ScoreConfig(model="numbered", data=SvmlightSource(path="test.txt", cache=False)))
    assert read_csv(tmp_path / "scores.csv") == [("9", "a", 1, 2), ("3", "b", 0, 1), ("9", "c", 4, 1)]


@pytest.mark.parametrize("out", ["scores.csv", "scores.parquet"])
def test_scores_are_replaced_only_with_overwrite(config, out):
    config.out = out
    score(config)
    previous = Path(out).read_bytes()
    Path("rows.csv").write_text(TABLE.replace("=1+1", "other"))
    with pytest.raises(InputError, match="overwrite=true"):
        score(config)
    assert Path(out).read_bytes() == previous
    config.overwrite = True
    score(config)
    assert Path(out).read_bytes() != previous


@pytest.mark.parametrize("out", ["notes.csv", "notes.parquet", "notes.csv.gz", "notes.csv.xz", "model/model.json"])
def test_a_file_that_is_not_a_score_table_is_kept(config, out):
    if not Path(out).exists():
        Path(out).write_text("query,item,score,rank,comment\n")
    content = Path(out).read_bytes()
    config.out, config.overwrite = out, True
    with pytest.raises(InputError, match="not written by cltr"):
        score(config)
    assert Path(out).read_bytes() == content


@pytest.mark.parametrize(
    ("path", "features"),
    [
        ("input/scores.csv", None),
        ("input", None),
        ("in*/*.csv", None),
        ("symbolic.csv", None),
        ("hard.csv", None),
        ("rows.csv", "input/scores.csv"),
    ],
)
def test_the_input_is_kept_even_if_cltr_wrote_it(config, path, features):
    config.out = "input/scores.csv"
    score(config)
    Path("symbolic.csv").symlink_to(config.out)
    os.link(config.out, "hard.csv")
    Ranker(Preprocessor((NumericColumn("score"),)), Network([Layer(-np.ones((1, 1)), np.zeros(1))])).save("reverse")
    with pytest.raises(InputError, match="is read as input"):
        score(
            ScoreConfig(model="reverse", data=TableSource(path=path, features=features), out=config.out, overwrite=True)
        )
    assert read_csv(Path(config.out)) == ESCAPED


def test_an_absent_feature_is_named_and_nothing_is_written(config, tmp_path):
    (tmp_path / "rows.csv").write_text(TABLE.replace("brand", "make"))
    with pytest.raises(InputError, match="brand"):
        score(config)
    assert not (tmp_path / "scores.csv").exists()


@pytest.mark.parametrize("form", ["polars", "pandas", "path"])
def test_python_scores_a_frame_or_a_path_in_input_order(form, tmp_path):
    ranker, columns = get_example_ranker("relu"), make_export_features(300, 1, with_unseen_values=True)
    frame = pl.DataFrame(columns).with_columns(query=pl.int_range(300) % 7, item=300 - pl.int_range(300))
    frame.write_csv(tmp_path / "rows.csv")
    rows = {"polars": frame, "pandas": frame.to_pandas(), "path": tmp_path / "rows.csv"}[form]
    np.testing.assert_allclose(ranker.score(rows), ranker.score_rows(build_candidates(columns)), atol=1e-5)


def test_python_needs_only_the_features_and_takes_them_from_a_second_table():
    features = pl.DataFrame({"item": ["a", "b"], "1": [3, 1], "2": [1, 0], "brand": ["7", "007"]})
    assert RANKER.score(features.drop("item")).tolist() == [2, 11]
    assert RANKER.score(pl.DataFrame({"query": [1, 2, 1], "item": ["b", "b", "a"]}), features).tolist() == [11, 11, 2]
