import json
from pathlib import Path

import onnx
import pytest
from torch import nn

from cltr.errors import InputError
from cltr.ranking.ranker import CustomModel, Ranker
from cltr.workflows.export import FORMATS, ExportSettings, export
from tests.export.examples import SPECIAL_CHARACTER_NAMES, get_example_ranker


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_example_ranker("linear").save("model")
    return "model"


def test_onnx_is_one_file_and_its_columns_are_printed(model, tmp_path, capsys):
    export(ExportSettings(model=model))
    columns = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "ranker.onnx").metadata_props}
    assert columns["categories"] == ["brand", "seller"]
    assert set(SPECIAL_CHARACTER_NAMES.values()) < set(columns["features"])
    assert '["brand", "seller"]' in capsys.readouterr().out


def test_the_offset_and_a_mistyped_source_are_printed(model, tmp_path, capsys):
    (tmp_path / "sources.json").write_text('{"prize": "cost"}')
    export(ExportSettings(model=model, format="opensearch", name="shop", sources="sources.json"))
    printed = capsys.readouterr().out
    assert "not in the model: prize" in printed
    assert "cltr's score +" in printed
    assert json.loads((tmp_path / "ranker.opensearch" / "model.json").read_text())["model"]["name"] == "shop"


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_is_replaced_only_with_overwrite(model, tmp_path, format):
    export(ExportSettings(model=model, format=format, out="out"))
    with pytest.raises(InputError, match="overwrite=true"):
        export(ExportSettings(model=model, format=format, out="out"))
    export(ExportSettings(model=model, format=format, out="out", overwrite=True))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out"]


@pytest.mark.parametrize("out", [".", "model", "model/model.json"])
def test_other_files_are_never_replaced(model, out):
    with pytest.raises(InputError, match="is kept"):
        export(ExportSettings(model=model, format="solr", out=out, overwrite=True))


@pytest.mark.parametrize(
    ("format", "out", "path", "content"),
    [
        ("onnx", "own.onnx", "own.onnx", "\x08\x08\x12\x07pytorch"),
        ("onnx", "model/model.json", "model/model.json", None),
        ("solr", "solr", "solr/features.json", '[{"name": "price", "store": "shop"}]\n'),
        ("opensearch", "search", "search/model.json", '{"model": {"name": "own"}}\n'),
    ],
)
def test_a_file_that_cltr_did_not_export_is_kept(model, format, out, path, content):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    content = content or path.read_text()
    path.write_text(content)
    with pytest.raises(InputError, match="not written by cltr"):
        export(ExportSettings(model=model, format=format, out=out, overwrite=True))
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("kind", "format", "remedy"),
    [
        ("relu", "elasticsearch", "learner=trees or scorer=linear.*format=solr or format=onnx"),
        ("unscaled", "elasticsearch", "'bm25' is not standardised.*format=solr"),
        ("custom", "opensearch", "with format=onnx"),
        ("custom", "solr", "format=onnx.*scorer=mlp"),
        ("relu", "vespa", "Choose one of onnx, solr"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_what_would_work(tmp_path, kind, format, remedy):
    ranker = (
        Ranker(get_example_ranker("relu").preprocessor, CustomModel(nn.Identity()))
        if kind == "custom"
        else get_example_ranker(kind)
    )
    with pytest.raises(InputError, match=remedy):
        export(ExportSettings(format=format, out=str(tmp_path / "out")), ranker)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("format", "content", "message"),
    [
        ("solr", "{", "sources.json cannot be read.*line 1"),
        ("solr", "[]", "not a JSON object"),
        ("solr", '{"price": {}}', "'price' is not text"),
        ("elasticsearch", '{"brand": {"match_all": {}}}', "'brand' needs a field name"),
    ],
)
def test_invalid_sources_are_refused(model, tmp_path, format, content, message):
    (tmp_path / "sources.json").write_text(content)
    with pytest.raises(InputError, match=message):
        export(ExportSettings(model=model, format=format, sources="sources.json"))
