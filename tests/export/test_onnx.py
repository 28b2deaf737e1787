import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from cltr.export.onnx_graph import to_onnx
from cltr.ranking.ranker import CustomModel, Ranker
from cltr.ranking.scorers import MLP
from tests.export.examples import MODEL_KINDS, assert_same_scores, get_example_ranker, make_edge_case_features
from tests.ranking.examples import build_candidates, make_network_ranker


def run_onnx_export(ranker, columns):
    """Export `ranker` and score `columns`, building the inputs from the model's metadata alone."""
    model = to_onnx(ranker)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs = {}
    for key, names in session.get_modelmeta().custom_metadata_map.items():
        matrix = np.column_stack([columns[name] for name in json.loads(names)])
        inputs[key] = matrix.astype(np.float32) if key == "features" else np.where(np.equal(matrix, None), "", matrix)
    return session.run(["score"], inputs)[0]


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_onnxruntime_scores_equal_ranker_scores(kind):
    ranker = get_example_ranker(kind)
    columns = make_edge_case_features(ranker)
    columns["rare"][-2:] = np.inf, -np.inf
    assert_same_scores(run_onnx_export(ranker, columns), ranker, columns)


@pytest.mark.parametrize("values", [np.arange(200.0), [str(row) for row in range(200)]], ids=["numbers", "text"])
def test_a_model_with_one_kind_of_feature_has_one_input(values):
    ranker = make_network_ranker(build_candidates({"x": values}))
    assert len(to_onnx(ranker).graph.input) == 1
    assert_same_scores(run_onnx_export(ranker, {"x": values}), ranker, {"x": values})


@pytest.mark.filterwarnings("error")
def test_custom_module_scores_equal_ranker_scores():
    torch.manual_seed(0)
    preprocessor = get_example_ranker("linear").preprocessor
    module = nn.Sequential(nn.Linear(preprocessor.width, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 1))
    ranker = Ranker(preprocessor, CustomModel(module))
    assert_same_scores(
        run_onnx_export(ranker, make_edge_case_features(ranker)), ranker, make_edge_case_features(ranker)
    )
    assert module.training


@pytest.mark.filterwarnings("error")
def test_custom_module_containing_mlp_has_dynamic_batch_size():
    preprocessor = get_example_ranker("linear").preprocessor
    ranker = Ranker(preprocessor, CustomModel(nn.Sequential(MLP(preprocessor.width, [8, 4]), nn.Linear(4, 1))))
    assert_same_scores(
        run_onnx_export(ranker, make_edge_case_features(ranker)), ranker, make_edge_case_features(ranker)
    )
