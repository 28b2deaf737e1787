"""Export to the learning-to-rank plugin of Elasticsearch and OpenSearch, with preprocessing in Painless scripts."""

import json
import re
from dataclasses import asdict
from itertools import count
from typing import Any

import numpy as np

from cltr.errors import InputError
from cltr.export.lucene import EngineFeature, ModelUpload, SplitNode, build_nested_trees
from cltr.ranking.columns import MAX_Z_SCORE, IndicatorColumn, MissingIndicator, NumericColumn
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Network, Ranker, TreeEnsemble


def to_elasticsearch(ranker: Ranker, name: str, sources: dict[str, Any]) -> ModelUpload:
    """Build the feature set and the model of a ranker.

    Args:
        ranker: A linear or tree ranker.
        name: The name of the feature set and of the model.
        sources: A field name or a query for each feature that is not read from the field of the same name.
    """
    if isinstance(ranker.model, TreeEnsemble):
        model_type = "model/xgboost+json"
        definition, features, offset = _convert_trees(ranker.model, ranker.preprocessor)
    elif isinstance(ranker.model, Network) and ranker.model.is_linear:
        model_type = "model/linear"
        definition, features, offset = _convert_linear_model(ranker.model, ranker.preprocessor)
    else:
        alternatives = "format=solr or format=onnx" if isinstance(ranker.model, Network) else "format=onnx"
        raise InputError(
            "Elasticsearch and OpenSearch run no neural network. "
            f"Train with learner=trees or scorer=linear, or export this model with {alternatives}."
        )
    return ModelUpload(
        {"featureset": {"name": name, "features": [_serialize_feature(feature, sources) for feature in features]}},
        {"model": {"name": name, "model": {"type": model_type, "definition": json.dumps(definition)}}},
        offset,
    )


def _convert_linear_model(network: Network, preprocessor: Preprocessor) -> tuple[Any, list[EngineFeature], float]:
    """Return the definition, features and score offset. Columns are shifted so that every term is non-negative."""
    (layer,), weights = network.layers, {}
    for index, (column, weight) in enumerate(zip(preprocessor.columns, layer.weight[0].tolist(), strict=True)):
        if isinstance(column, NumericColumn) and not column.scaling:
            raise InputError(
                f"Feature {column.feature!r} is not standardised, so scores have no lower bound, and Elasticsearch "
                "and OpenSearch reject negative ones. Use format=solr or format=onnx."
            )
        shift = MAX_Z_SCORE if isinstance(column, NumericColumn) else float(weight < 0)
        weights[EngineFeature(index, column, -1 if weight < 0 else 1, shift)] = abs(weight)
    offset = sum(feature.shift * weight for feature, weight in weights.items()) - float(layer.bias[0])
    return {feature.name: weight for feature, weight in weights.items()}, list(weights), offset


def _convert_trees(trees: TreeEnsemble, preprocessor: Preprocessor) -> tuple[Any, list[EngineFeature], float]:
    """Return the definition, features and score offset. Each tree is shifted so that its minimum leaf is 0."""
    roots, features = build_nested_trees(trees, preprocessor)
    min_leaves = [_find_min_leaf(root) for root in roots]

    def serialize_node(node: SplitNode | float, min_leaf: float, depth: int, node_ids: count[int]) -> dict[str, object]:
        node_id = next(node_ids)
        if isinstance(node, float):
            return {"nodeid": node_id, "leaf": node - min_leaf}
        yes, no = (serialize_node(child, min_leaf, depth + 1, node_ids) for child in (node.left, node.right))
        return {
            "nodeid": node_id,
            "depth": depth,
            "split": node.feature.name,
            "split_condition": float(np.nextafter(node.threshold, np.finfo(np.float32).max)),  # yes if strictly below
            "yes": yes["nodeid"],
            "no": no["nodeid"],
            "missing": yes["nodeid"],
            "children": [yes, no],
        }

    definition = [serialize_node(root, min_leaf, 0, count()) for root, min_leaf in zip(roots, min_leaves, strict=True)]
    return definition, list(features), -sum(min_leaves)


def _find_min_leaf(node: SplitNode | float) -> float:
    return node if isinstance(node, float) else min(_find_min_leaf(node.left), _find_min_leaf(node.right))


def _serialize_feature(feature: EngineFeature, sources: dict[str, Any]) -> dict[str, object]:
    """Build a template that matches all documents, since plugin versions differ in the value of a non-match."""
    source = sources.get(feature.column.feature, feature.column.feature)
    if isinstance(source, str):
        query: dict[str, Any] = {"match_all": {}}
    elif isinstance(source, dict) and not isinstance(feature.column, IndicatorColumn):
        query = {"bool": {"filter": {"match_all": {}}, "should": source}}
    else:
        raise InputError(f"In sources=, {feature.column.feature!r} needs a field name or, if it is a number, a query.")
    # Escape braces in the script's names and values, so that Mustache expands only the query's placeholders.
    field = source if isinstance(source, str) else None
    script = json.dumps(_build_script(feature, field)).replace("{{", r"\u007b\u007b")
    return {
        "name": feature.name,
        "params": list(dict.fromkeys(re.findall(r"\{\{\s*(\w+)\s*\}\}", json.dumps(query)))),
        "template_language": "mustache",
        "template": f'{{"script_score": {{"query": {json.dumps(query)}, "script": {script}}}}}',
    }


def _build_script(feature: EngineFeature, field: str | None) -> dict[str, object]:
    """Build the Painless script. Constants are parameters, because the engine limits script compilations."""
    column = feature.column
    params: dict[str, Any] = {"sign": feature.sign, "shift": feature.shift}
    value = "_score" if field is None else "doc[params.field].value"
    if isinstance(column, IndicatorColumn):
        params["value"] = column.value
        statements = [f"if ({value}.toString() == params.value) {{ x = 1; }}"]
    elif isinstance(column, MissingIndicator):
        statements = ["x = 0;"]
    else:
        statements = [f"x = (float) {value};"]
        if column.origin:
            params["origin"] = column.origin
            statements = [f"x = {value} - params.origin;", "x = (float) x;"]
        if column.scaling:
            params |= {key: number for key, number in asdict(column.scaling).items() if key != "logarithmic"}
            statements.append("x = (x - params.center) / params.scale;")
            if column.scaling.logarithmic:
                statements.append("x = Math.signum(x) * Math.log1p(Math.abs(x));")
            statements.append(
                f"x = Math.min(Math.max((x - params.mean) / params.spread, {-MAX_Z_SCORE}), {MAX_Z_SCORE});"
            )
    if field is not None:
        params["field"] = field
        statements = ["if (doc[params.field].size() > 0) {", *statements, "}"]
    default_value = int(isinstance(column, MissingIndicator))
    statements = [f"double x = {default_value};", *statements, "return Math.max(params.sign * x + params.shift, 0);"]
    return {"lang": "painless", "source": " ".join(statements), "params": params}
