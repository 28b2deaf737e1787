"""Runs exports in `ltr_plugin`. If CLTR_OPENSEARCH_URL is set, OpenSearch also runs each feature's template."""

import json
import os
import uuid
from functools import partial

import numpy as np
import pytest

from cltr.export.elasticsearch import to_elasticsearch
from tests.export import ltr_plugin
from tests.export.examples import (
    ROW_COUNT,
    assert_same_scores,
    get_example_ranker,
    make_documents,
    make_edge_case_features,
    send_request,
)

URL = os.environ.get("CLTR_OPENSEARCH_URL")


@pytest.fixture(params=["interpreted", *(["real"] if URL else [])])
def engine(request):
    """A function that indexes documents and returns a function that runs a template on them."""
    if request.param == "interpreted":
        yield lambda documents: partial(ltr_plugin.score_feature, documents=documents)
        return
    index = f"{URL}/cltr_{uuid.uuid4().hex}"

    def run_template(template, params):
        body = {"source": f'{{"size": {ROW_COUNT}, "_source": false, "query": {template} }}', "params": params}
        scores = {
            int(hit["_id"]): hit["_score"] for hit in send_request(f"{index}/_search/template", body)["hits"]["hits"]
        }
        return [scores[row] for row in range(ROW_COUNT)]

    def index_documents(documents):
        lines = [
            json.dumps(line) for row, document in enumerate(documents) for line in ({"index": {"_id": row}}, document)
        ]
        assert not send_request(f"{index}/_bulk?refresh=true", "\n".join([*lines, ""]).encode())["errors"]
        return run_template

    types = {"string": "keyword", "double": "double"}
    rules = [{kind: {"match_mapping_type": kind, "mapping": {"type": stored}}} for kind, stored in types.items()]
    send_request(index, {"mappings": {"dynamic_templates": rules}}, "PUT")
    yield index_documents
    send_request(index, method="DELETE")


def export_and_rerank(ranker, run_template, sources, params):
    upload = to_elasticsearch(ranker, "shop", sources)
    scores = ltr_plugin.rerank(upload.features, upload.model, params, run_template)
    assert scores.min() >= 0
    return scores, upload.offset


@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_scores_equal_ranker_scores_plus_offset(engine, kind):
    ranker = get_example_ranker(kind)
    columns = make_edge_case_features(ranker)
    scores, offset = export_and_rerank(ranker, engine(make_documents(columns)), {}, {})
    assert_same_scores(scores, ranker, columns, offset)


def test_features_can_come_from_the_query_and_from_other_fields(engine):
    ranker = get_example_ranker("linear")
    columns = make_edge_case_features(ranker)
    titles = ["shoe", "hat"] * (ROW_COUNT // 2)
    documents = make_documents(columns | {"title": titles, "cost": columns["price"], "price": np.ones(ROW_COUNT)})
    sources = {"bm25": {"constant_score": {"filter": {"term": {"title": "{{words}}"}}, "boost": 12}}, "price": "cost"}
    scores, offset = export_and_rerank(ranker, engine(documents), sources, {"words": "shoe"})
    assert_same_scores(scores, ranker, columns | {"bm25": np.tile([12, 0], ROW_COUNT // 2)}, offset)
