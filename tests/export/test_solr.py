"""Runs exports in the Solr server at CLTR_SOLR_URL, which .ci/solr starts."""

import json
import os
import uuid

import numpy as np
import pytest

from cltr.workflows.export import ExportSettings, export
from tests.export.examples import (
    MODEL_KINDS,
    ROW_COUNT,
    assert_same_scores,
    get_example_ranker,
    make_documents,
    make_edge_case_features,
    send_request,
)

URL = os.environ.get("CLTR_SOLR_URL")
pytestmark = pytest.mark.skipif(not URL, reason="CLTR_SOLR_URL is not set")


@pytest.fixture(scope="module")
def core():
    name = f"cltr_{uuid.uuid4().hex}"
    send_request(f"{URL}/admin/cores?action=CREATE&name={name}&configSet=_default")
    parser = {"name": "ltr", "class": "org.apache.solr.ltr.search.LTRQParserPlugin"}
    send_request(
        f"{URL}/{name}/config", {"add-queryparser": parser, "set-user-property": {"update.autoCreateFields": "false"}}
    )
    types = {"brand": "string", "seller": "pint", "title": "text_general", "*": "pdouble"}
    fields = [{"name": field, "type": kind, "multiValued": False} for field, kind in types.items()]
    send_request(f"{URL}/{name}/schema", {"add-field": fields[:-1], "add-dynamic-field": fields[-1]})
    yield name
    send_request(f"{URL}/admin/cores?action=UNLOAD&core={name}&deleteInstanceDir=true")


def upload_model(core, ranker, output_directory, name, **settings):
    export(ExportSettings(format="solr", out=str(output_directory / name), name=name, **settings), ranker)
    send_request(f"{URL}/{core}/schema/feature-store", (output_directory / name / "features.json").read_bytes(), "PUT")
    send_request(f"{URL}/{core}/schema/model-store", (output_directory / name / "model.json").read_bytes(), "PUT")
    # Reload, so that the model is also deserialised from Solr's store.
    send_request(f"{URL}/admin/cores?action=RELOAD&core={core}")


def index_documents(core, documents):
    send_request(f"{URL}/{core}/update", {"delete": {"query": "*:*"}})
    send_request(
        f"{URL}/{core}/update?commit=true", [{"id": str(row), **document} for row, document in enumerate(documents)]
    )


def get_search_scores(core, **params):
    """Return each document's score in indexing order, or 0 if it does not match."""
    response = send_request(f"{URL}/{core}/select", {"params": {"q": "*:*", "fl": "id,score", "rows": 1000} | params})
    scores = {int(document["id"]): document["score"] for document in response["response"]["docs"]}
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    return np.array([scores.get(row, 0) for row in range(ROW_COUNT)])


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_reranking_scores_equal_ranker_scores(core, kind, tmp_path):
    ranker = get_example_ranker(kind)
    columns = make_edge_case_features(ranker)
    upload_model(core, ranker, tmp_path, kind)
    index_documents(core, make_documents(columns))
    assert_same_scores(get_search_scores(core, rq=f"{{!ltr model={kind} reRankDocs=1000}}"), ranker, columns)


def test_features_can_come_from_the_query_and_from_other_fields(core, tmp_path):
    ranker = get_example_ranker("relu")
    columns = make_edge_case_features(ranker)
    titles = [" ".join(["shoe"] * (row % 4) + ["red"] * (1 + row % 5)) for row in range(ROW_COUNT)]
    index_documents(
        core, make_documents(columns | {"title": titles, "cost": columns["price"], "price": np.ones(ROW_COUNT)})
    )
    sources = {"bm25": "def(query({!dismax qf=title v='${words}'}),0)", "price": "cost", "brand": "'${brand}'"}
    (tmp_path / "sources.json").write_text(json.dumps(sources))
    upload_model(core, ranker, tmp_path, "mapped", sources=str(tmp_path / "sources.json"))
    columns |= {"bm25": get_search_scores(core, q="title:shoe"), "brand": ["acme"] * ROW_COUNT}
    actual = get_search_scores(core, rq="{!ltr model=mapped reRankDocs=1000 efi.words=shoe efi.brand=acme}")
    assert_same_scores(actual, ranker, columns)
