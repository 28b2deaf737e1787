"""A ranker of each exportable model type, and edge-case inputs for them."""

import json
import urllib.error
import urllib.request
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker, TreeEnsemble
from tests.ranking.examples import build_candidates, make_network_ranker, make_shop_features, make_tree_ranker

SPECIAL_CHARACTER_NAMES = {"margin": "${oc.env:HOME} {{x}}", "stock": '<b>it\'s "=1+1"</b>, \\'}
ROW_COUNT = 700
MODEL_KINDS = ["linear", "relu", "leakyrelu", "sigmoid", "tanh", "trees", "unscaled"]


def make_export_features(row_count: int, seed: int, *, with_unseen_values: bool = False) -> dict:
    columns = make_shop_features(row_count, seed, with_unseen_values=with_unseen_values)
    columns["listed"] = columns["listed"].astype(np.float32).astype(np.float64)
    columns["seller"] = [None if row % 7 == 0 else str(row % 3) for row in range(row_count)]
    return {SPECIAL_CHARACTER_NAMES.get(name, name): values for name, values in columns.items()}


@cache
def get_example_ranker(kind: str) -> Ranker:
    train = build_candidates(make_export_features(600, 0))
    # Nonzero remainders give "listed" an origin.
    train = replace(train, remainders={"listed": np.ones(600, np.float32)})
    if kind == "trees":
        return make_tree_ranker(train)
    if kind == "unscaled":
        preprocessor = Preprocessor.fit(train, standardise=False)
        weight = 0.01 / np.abs(preprocessor.transform(train)).max(axis=0)
        return Ranker(preprocessor, Network([Layer(weight[None], np.ones(1))]))
    return make_network_ranker(train, () if kind == "linear" else (16, 8), "relu" if kind == "linear" else kind)


def make_edge_case_features(ranker: Ranker) -> dict:
    """Generate missing values, outliers and unseen categories; for trees also values at and above each threshold."""
    columns = make_export_features(ROW_COUNT, 1, with_unseen_values=True)
    if isinstance(trees := ranker.model, TreeEnsemble):
        # LightGBM splits off zero at ±1e-35, and the other rows have zeros.
        for split_index, node in enumerate(np.flatnonzero(abs(trees.thresholds) > 2e-35)):
            column, threshold = ranker.preprocessor.columns[trees.columns[node]], trees.thresholds[node]
            values = columns[column.feature]
            if isinstance(values, np.ndarray):
                threshold += np.float32(getattr(column, "origin", 0))
                row = 10 + 2 * split_index
                values[row : row + 2] = threshold, np.nextafter(threshold, np.float32(np.inf))
    return columns


def make_documents(columns: dict) -> list[dict]:
    """Convert `columns` to search engine documents, omitting the field of a missing value."""
    records = zip(
        *(values if isinstance(values, list) else values.tolist() for values in columns.values()), strict=True
    )
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None and value == value}
        for row in records
    ]


def assert_same_scores(actual, ranker: Ranker, columns: dict, offset: float = 0.0) -> None:
    """Allow a relative error of 1e-4, and an absolute error for float32 cancellation in the sum."""
    expected = ranker.score_rows(build_candidates(columns))
    np.testing.assert_allclose(actual, expected + offset, rtol=1e-4, atol=5e-6)
    assert len(np.unique(expected)) > 100


def send_request(url: str, body=None, method: str | None = None) -> dict:
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        pytest.fail(f"{url}: {error.read().decode()[:2000]}")
