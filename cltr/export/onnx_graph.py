"""Export to one ONNX graph, from raw features to scores."""

import copy
import io
import json
import warnings
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cltr.errors import InputError
from cltr.ranking.columns import MAX_Z_SCORE, IndicatorColumn, MissingIndicator, NumericColumn, Scaling
from cltr.ranking.network import LEAKY_SLOPE
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import CustomModel, Network, Ranker, TreeEnsemble

# Deliberately old versions: a runtime may reject a model whose version is newer than it supports.
_IR_VERSION = 8
_ML_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 17, _ML_DOMAIN: 3}
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "identity": ("Identity", {}),
    "relu": ("Relu", {}),
    "leakyrelu": ("LeakyRelu", {"alpha": LEAKY_SLOPE}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
}


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and return its output name. A string input is an output name; any other is a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype({"f": np.float32, "b": np.bool_, "i": np.int64}[array.dtype.kind])
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(ranker: Ranker) -> onnx.ModelProto:
    """Build the ONNX model of `ranker`, including its preprocessing.

    The inputs are `features` (float32, NaN where missing) and `categories` (strings), each [rows, columns], and the
    output is `score` [rows]. An input with no column is omitted. The metadata maps each input's name to a JSON list
    of its column names.
    """
    preprocessor, graph = ranker.preprocessor, _GraphBuilder()
    category_names = list(preprocessor.category_names)
    numeric_names = [name for name in preprocessor.feature_names if name not in category_names]
    matrix = _add_preprocessing(graph, preprocessor, numeric_names, category_names)
    if isinstance(ranker.model, Network):
        scores = _add_network(graph, ranker.model, matrix)
    elif isinstance(ranker.model, TreeEnsemble):
        scores = _add_trees(graph, ranker.model, matrix)
    else:
        scores = _add_custom_module(graph, ranker.model, matrix, preprocessor.width)
    graph.add_node("Reshape", scores, [-1])
    graph.nodes[-1].output[0] = "score"

    columns = {key: names for key, names in (("features", numeric_names), ("categories", category_names)) if names}
    types = {"features": TensorProto.FLOAT, "categories": TensorProto.STRING}
    inputs = [helper.make_tensor_value_info(key, types[key], ["rows", len(names)]) for key, names in columns.items()]
    output = helper.make_tensor_value_info("score", TensorProto.FLOAT, ["rows"])
    domains = {node.domain for node in graph.nodes}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "ranker", inputs, [output], graph.constants),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains],
        producer_name="cltr",
    )
    helper.set_model_props(model, {key: json.dumps(names, ensure_ascii=False) for key, names in columns.items()})
    return model


def _add_preprocessing(
    graph: _GraphBuilder, preprocessor: Preprocessor, numeric_names: list[str], category_names: list[str]
) -> str:
    """Apply every transformation to all columns, and select each column's result with a mask."""
    columns, blocks = preprocessor.columns, ["features"] if numeric_names else []
    # Encode each category value as the index of its indicator column.
    for input_index, name in enumerate(category_names):
        column_indices = {
            c.value: float(index)
            for index, c in enumerate(columns)
            if isinstance(c, IndicatorColumn) and c.feature == name
        }
        table = {
            "keys_strings": list(column_indices),
            "values_floats": list(column_indices.values()),
            "default_float": -1.0,
        }
        blocks.append(
            graph.add_node(
                "LabelEncoder",
                graph.add_node("Gather", "categories", [input_index], axis=1),
                domain=_ML_DOMAIN,
                **table,
            )
        )
    input_indices = {name: input_index for input_index, name in enumerate(numeric_names + category_names)}
    raw = graph.add_node(
        "Gather", graph.add_node("Concat", *blocks, axis=1), [input_indices[c.feature] for c in columns], axis=1
    )

    fitted = [column.scaling if isinstance(column, NumericColumn) else None for column in columns]
    scalings = [scaling or Scaling(center=0.0, scale=1.0) for scaling in fitted]
    limits = np.array([MAX_Z_SCORE if scaling else np.finfo(np.float32).max for scaling in fitted])
    value = graph.add_node(
        "Sub", raw, [column.origin if isinstance(column, NumericColumn) else 0.0 for column in columns]
    )
    value = graph.add_node(
        "Div", graph.add_node("Sub", value, [s.center for s in scalings]), [s.scale for s in scalings]
    )
    logarithm = graph.add_node("Log", graph.add_node("Add", graph.add_node("Abs", value), 1.0))
    signed = graph.add_node("Mul", graph.add_node("Sign", value), logarithm)
    value = graph.add_node("Where", [s.logarithmic for s in scalings], signed, value)
    value = graph.add_node(
        "Div", graph.add_node("Sub", value, [s.mean for s in scalings]), [s.spread for s in scalings]
    )
    value = graph.add_node("Min", graph.add_node("Max", value, -limits), limits)

    is_missing = graph.add_node("IsNaN", raw)
    value = graph.add_node("Where", is_missing, 0.0, value)
    for column_type, condition in (
        (MissingIndicator, is_missing),
        (IndicatorColumn, graph.add_node("Equal", raw, np.arange(len(columns), dtype=float))),
    ):
        indicator = graph.add_node("Cast", condition, to=TensorProto.FLOAT)
        value = graph.add_node("Where", [isinstance(column, column_type) for column in columns], indicator, value)
    return value


def _add_network(graph: _GraphBuilder, network: Network, matrix: str) -> str:
    for layer in network.layers:
        operator, attributes = _ACTIVATIONS[layer.activation]
        matrix = graph.add_node(
            operator, graph.add_node("Gemm", matrix, layer.weight, layer.bias, transB=1), **attributes
        )
    return matrix


def _add_trees(graph: _GraphBuilder, trees: TreeEnsemble, matrix: str) -> str:
    # ONNX requires each tree's nodes to be contiguous, root first, and numbered within the tree.
    tree_ids, node_ids, order = np.zeros(len(trees.values), int), np.zeros(len(trees.values), int), []
    for tree, root in enumerate(trees.roots):
        nodes = [root]
        for node in nodes:  # breadth-first traversal: the loop appends to `nodes`
            nodes += [] if trees.is_leaf[node] else list(trees.children[node])
        tree_ids[nodes], node_ids[nodes] = tree, np.arange(len(nodes))
        order += nodes
    leaves = [node for node in order if trees.is_leaf[node]]
    return graph.add_node(
        "TreeEnsembleRegressor",
        matrix,
        domain=_ML_DOMAIN,
        n_targets=1,
        nodes_treeids=tree_ids[order].tolist(),
        nodes_nodeids=node_ids[order].tolist(),
        nodes_modes=np.where(trees.is_leaf[order], "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=trees.columns[order].tolist(),
        nodes_values=trees.thresholds[order].tolist(),
        nodes_truenodeids=node_ids[trees.children[order, 0]].tolist(),
        nodes_falsenodeids=node_ids[trees.children[order, 1]].tolist(),
        target_treeids=tree_ids[leaves].tolist(),
        target_nodeids=node_ids[leaves].tolist(),
        target_ids=[0] * len(leaves),
        target_weights=trees.values[leaves].tolist(),
    )


def _add_custom_module(graph: _GraphBuilder, custom: CustomModel, matrix: str, width: int) -> str:
    import torch

    traced = io.BytesIO()
    try:
        with warnings.catch_warnings():
            # The tracing exporter is deprecated, but the newer one needs another package and a newer opset.
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                copy.deepcopy(custom.module).cpu().float().eval(),
                (torch.zeros(2, width),),
                traced,  # type: ignore[arg-type]
                input_names=[matrix],
                output_names=["custom"],
                dynamic_axes={matrix: {0: "rows"}},
                opset_version=_OPSETS[""],
                dynamo=False,
            )
    except RuntimeError as error:
        raise InputError(f"torch cannot export your module ({error}). Serve it in Python with cltr.load.") from None
    module = onnx.load_from_string(traced.getvalue()).graph
    graph.nodes += module.node
    graph.constants += module.initializer
    return "custom"
