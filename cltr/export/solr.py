"""Export to Solr's learning-to-rank module, with preprocessing in function queries."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cltr.errors import InputError
from cltr.export.lucene import EngineFeature, ModelUpload, SplitNode, build_nested_trees
from cltr.ranking.columns import MAX_Z_SCORE, IndicatorColumn, MissingIndicator, NumericColumn, Scaling
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Network, Ranker, TreeEnsemble

_PACKAGE = "org.apache.solr.ltr"
_BIAS = "bias"

Normalizers = dict[EngineFeature, tuple[float, float]]  # Solr passes (feature − average) / deviation to the model


def to_solr(ranker: Ranker, name: str, sources: dict[str, Any]) -> ModelUpload:
    """Build the feature store and the model of a ranker.

    Args:
        ranker: A network or tree ranker.
        name: The name of the feature store and of the model.
        sources: A function query for each feature that is not read from the field of the same name.
    """
    if isinstance(ranker.model, TreeEnsemble):
        model_class, params, normalizers = _convert_trees(ranker.model, ranker.preprocessor)
    elif isinstance(ranker.model, Network):
        model_class, params, normalizers = _convert_network(ranker.model, ranker.preprocessor)
    else:
        raise InputError("Solr cannot run your own module. Use format=onnx, or train with scorer=mlp or scorer=linear.")
    store: list[dict[str, Any]] = []
    inputs: list[dict[str, Any]] = []
    for feature, (average, deviation) in normalizers.items():
        query = "{!func}" + _build_function_query(feature, sources)
        store.append({"name": feature.name, "class": f"{_PACKAGE}.feature.SolrFeature", "params": {"q": query}})
        norm = {"class": f"{_PACKAGE}.norm.StandardNormalizer", "params": {"avg": str(average), "std": str(deviation)}}
        inputs.append({"name": feature.name, "norm": norm})
    if model_class == "LinearModel":  # it has no intercept, so the bias is the weight of a constant feature
        store.append({"name": _BIAS, "class": f"{_PACKAGE}.feature.ValueFeature", "params": {"value": "1"}})
        inputs.append({"name": _BIAS})
    return ModelUpload(
        [{"store": name, **feature} for feature in store],
        {"store": name, "name": name, "class": f"{_PACKAGE}.model.{model_class}", "features": inputs, "params": params},
    )


def _convert_network(network: Network, preprocessor: Preprocessor) -> tuple[str, Mapping[str, object], Normalizers]:
    features = []
    for index, column in enumerate(preprocessor.columns):
        if not isinstance(column, NumericColumn):
            features.append(EngineFeature(index, column))
        elif column.scaling:
            features.append(EngineFeature(index, column, shift=MAX_Z_SCORE))
        else:
            features += [EngineFeature(index, column), EngineFeature(index, column, sign=-1)]
    normalizers = {feature: (feature.shift, 1.0) for feature in features}
    first_layer = network.layers[0]
    weight = first_layer.weight[:, [feature.index for feature in features]] * [feature.sign for feature in features]
    if network.is_linear:
        weights = dict(zip((feature.name for feature in features), weight[0].tolist(), strict=True))
        return "LinearModel", {"weights": weights | {_BIAS: float(first_layer.bias[0])}}, normalizers
    layers = [
        {
            "matrix": _to_compact_list(weight if layer is first_layer else layer.weight),
            "bias": _to_compact_list(layer.bias),
            "activation": layer.activation,
        }
        for layer in network.layers
    ]
    return "NeuralNetworkModel", {"layers": layers}, normalizers


def _convert_trees(trees: TreeEnsemble, preprocessor: Preprocessor) -> tuple[str, Mapping[str, object], Normalizers]:
    roots, max_thresholds = build_nested_trees(trees, preprocessor)
    # Solr adds 1e-6 to each threshold. Scaling by a large power of two is exact, and makes that term negligible.
    scales = {feature: 2.0 ** min(120 - math.frexp(threshold)[1], 120) for feature, threshold in max_thresholds.items()}

    def serialize_node(node: SplitNode | float) -> dict[str, object]:
        if isinstance(node, float):
            return {"value": str(np.float32(node))}
        return {
            "feature": node.feature.name,
            "threshold": str(node.threshold * np.float32(scales[node.feature])),
            "left": serialize_node(node.left),
            "right": serialize_node(node.right),
        }

    params = {"trees": [{"weight": "1", "root": serialize_node(root)} for root in roots]}
    return "MultipleAdditiveTreesModel", params, {feature: (0.0, 1 / scale) for feature, scale in scales.items()}


def _build_function_query(feature: EngineFeature, sources: dict[str, Any]) -> str:
    column = feature.column
    source = sources.get(column.feature, f"field({_quote_string(column.feature)})")
    if not isinstance(source, str):
        raise InputError(f"In sources=, {column.feature!r} is not text. Solr needs a field name or a function query.")
    if isinstance(column, IndicatorColumn):
        # concat() turns a numeric field into text.
        value = f"if(exists({source}),if(eq(concat({source}),{_quote_string(column.value)}),1,0),0)"
    elif isinstance(column, MissingIndicator):
        value = f"if(exists({source}),0,1)"
    else:
        value = f"sub({source},{column.origin})" if column.origin else source
        value = f"if(exists({source}),{_build_scaling_query(value, column.scaling) if column.scaling else value},0)"
    return f"max(linear({value},{feature.sign},{feature.shift}),0)"


def _build_scaling_query(source: str, scaling: Scaling) -> str:
    value = f"div(sub({source},{scaling.center}),{scaling.scale})"
    if scaling.logarithmic:
        value = f"product(if(lt({value},0),-1,1),ln(sum(1,abs({value}))))"
    return f"min(max(div(sub({value},{scaling.mean}),{scaling.spread}),{-MAX_Z_SCORE}),{MAX_Z_SCORE})"


def _quote_string(text: str) -> str:
    """Return `text` as a string literal, with quotes, backslashes and ${macros} escaped."""
    return "'" + re.sub(r"['\\$]", lambda match: f"\\u{ord(match[0]):04x}", text) + "'"


def _to_compact_list(values: Any) -> Any:
    """Convert to nested lists with the fewest float32 digits. SolrCloud limits all models to 1 MB by default."""
    return values.astype(np.float32).astype(str).astype(float).tolist()
