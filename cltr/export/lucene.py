"""Code shared by the Solr and Elasticsearch exporters. A Lucene feature is a query score, so it is non-negative."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from cltr.errors import InputError
from cltr.ranking.columns import Column, IndicatorColumn, MissingIndicator
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.trees import TreeEnsemble


@dataclass(frozen=True)
class ModelUpload:
    """The bodies of the two requests that install a model."""

    features: Any
    model: Any
    offset: float = 0.0  # the engine's score minus the ranker's


@dataclass(frozen=True)
class EngineFeature:
    """A feature in the search engine, with the value max(sign · column + shift, 0)."""

    index: int  # of the column; makes `name` unique
    column: Column
    sign: int = 1
    shift: float = 0.0

    @property
    def name(self) -> str:
        """A readable identifier that contains only letters, digits and underscores."""
        words = [f"c{self.index}", "minus" * (self.sign < 0), self.column.feature]
        if isinstance(self.column, MissingIndicator):
            words.append("missing")
        elif isinstance(self.column, IndicatorColumn):
            words.append(self.column.value)
        return "_".join(re.findall("[A-Za-z0-9]+", " ".join(words)))


@dataclass(frozen=True)
class SplitNode:
    """A row goes to `left` if its `feature` is at most `threshold`. A float child is a leaf value."""

    feature: EngineFeature
    threshold: np.float32
    left: SplitNode | float
    right: SplitNode | float


def build_nested_trees(
    trees: TreeEnsemble, preprocessor: Preprocessor
) -> tuple[list[SplitNode | float], dict[EngineFeature, float]]:
    """Convert flat `trees` over the columns of `preprocessor` to nested nodes over non-negative features.

    Returns:
        The root of each tree, and the maximum threshold of each feature.
    """
    max_thresholds: dict[EngineFeature, float] = {}

    def build_node(node_index: int) -> SplitNode | float:
        if trees.is_leaf[node_index]:
            return float(trees.values[node_index])
        index, threshold = int(trees.columns[node_index]), trees.thresholds[node_index]
        feature = EngineFeature(index, preprocessor.columns[index], -1 if threshold < 0 else 1)
        left, right = map(build_node, trees.children[node_index])
        if threshold < 0:  # x ≤ t exactly when −x exceeds the largest float below −t
            threshold, left, right = np.nextafter(-threshold, np.float32(0)), right, left
        max_thresholds[feature] = max(max_thresholds.get(feature, 0.0), float(threshold))
        return SplitNode(feature, threshold, left, right)

    roots = [build_node(root) for root in trees.roots]
    if not max_thresholds:
        raise InputError("The trees never split, so all scores are equal. Train on more clicks.")
    return roots, dict(sorted(max_thresholds.items(), key=lambda pair: (pair[0].index, -pair[0].sign)))
