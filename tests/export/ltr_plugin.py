"""A reference interpreter of the learning-to-rank plugin, written from its documentation and not the exporter."""

import json
import math
import re
from types import SimpleNamespace

import numpy as np

MATH = SimpleNamespace(min=min, max=max, abs=abs, log1p=math.log1p, signum=np.sign)
PAINLESS_TO_PYTHON = {
    r"\(float\) ([^;]+);": r"to_float(\1);",
    r"double ": "",
    r"if (\(.+?\)) \{": r"if \1:;{;",
    r"\}": ";};",
}


class DocValues:
    def __init__(self, *values):
        self.values = values

    def size(self):
        return len(self.values)

    @property
    def value(self):
        (value,) = self.values  # the engine throws for a document with no value
        return PainlessString(value) if isinstance(value, str) else value


class PainlessString(str):
    def toString(self):
        return self


def compile_painless(source):
    """Translate the subset of Painless with assignments, `if` and `return` to a Python function."""
    for pattern, replacement in PAINLESS_TO_PYTHON.items():
        source = re.sub(pattern, replacement, source)
    lines, depth = ["def script(doc, params, _score):"], 1
    for statement in map(str.strip, source.split(";")):
        depth += {"{": 1, "}": -1}.get(statement, 0)
        lines.append(" " * depth + statement.strip("{}"))
    scope = {"Math": MATH, "to_float": lambda value: float(np.float32(value))}
    exec("\n".join(lines), scope)
    return scope["script"]


def score_query(query, documents):
    """Return each document's score, or None if it does not match."""
    ((kind, body),) = query.items()
    if kind == "match_all":
        return [1.0] * len(documents)
    if kind == "term":
        ((field, value),) = body.items()
        return [1.0 if document.get(field) == value else None for document in documents]
    if kind == "constant_score":
        return [score and body["boost"] for score in score_query(body["filter"], documents)]
    if kind == "bool":
        pairs = zip(score_query(body["filter"], documents), score_query(body["should"], documents), strict=True)
        return [None if filter_score is None else score or 0.0 for filter_score, score in pairs]
    assert kind == "script_score"
    script, params = compile_painless(body["script"]["source"]), SimpleNamespace(**body["script"]["params"])
    fields = {field for document in documents for field in document}
    return [
        script({field: DocValues(*[document[field]] if field in document else []) for field in fields}, params, score)
        for document, score in zip(documents, score_query(body["query"], documents), strict=True)
    ]


def score_feature(template, params, documents):
    rendered = re.sub(r"\{\{(.*?)\}\}", lambda match: params.get(match[1], ""), template)
    return score_query(json.loads(rendered), documents)


def rerank(featureset, model, params, run_template):
    """Return the model scores. `run_template(template, params)` returns each document's value of one feature."""
    features = {}
    for feature in featureset["featureset"]["features"]:
        assert feature["template_language"] == "mustache"
        assert feature["name"] not in features
        scores = run_template(feature["template"], {name: params[name] for name in feature["params"]})
        assert min(scores) >= 0
        features[feature["name"]] = np.float32(scores)
    kind, definition = model["model"]["model"]["type"], json.loads(model["model"]["model"]["definition"])
    if kind == "model/linear":
        return sum(np.float32(weight) * features[name] for name, weight in definition.items())
    assert kind == "model/xgboost+json"
    return sum(score_tree(tree, features, 0) for tree in definition)


def score_tree(node, features, depth):
    if "leaf" in node:
        assert set(node) == {"nodeid", "leaf"}
        return np.float32(node["leaf"])
    assert (node["depth"], [node["yes"], node["no"]]) == (depth, [child["nodeid"] for child in node["children"]])
    yes, no = (score_tree(child, features, depth + 1) for child in node["children"])
    return np.where(features[node["split"]] < np.float32(node["split_condition"]), yes, no)
