"""A tree ensemble in flat arrays, so that scoring does not need LightGBM."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from cltr.data.ragged import Array
from cltr.jit import jit
from cltr.ranking.architecture import Architecture
from cltr.threads import map_slices

_BLOCK_ROWS = 32  # rows that traverse a tree together
_TRAVERSALS_PER_TASK = 400_000  # (row, tree) pairs; on smaller tasks, a thread's overhead exceeds its gain


@dataclass(eq=False)
class TreeEnsemble:
    """A sum of trees. A row goes to a node's first child if its value is at most the threshold.

    A leaf is its own child. The field names are array names in a saved model.
    """

    roots: Array  # [trees] uint32
    columns: Array  # [nodes] uint32
    thresholds: Array  # [nodes] float32
    children: Array  # [nodes, 2] uint32, greater than the index of the split
    values: Array  # [nodes] float64, 0 at a split

    def __post_init__(self) -> None:
        # `_sum_leaves` has no bounds checks, and a cycle would make it loop forever.
        node_count = len(self.values)
        is_topologically_ordered = (self.children > np.arange(node_count)[:, None]).all(axis=1)
        if not (
            self.columns.shape == self.thresholds.shape == self.values.shape == (node_count,)
            and self.children.shape == (node_count, 2)
            and self.roots.dtype == self.columns.dtype == self.children.dtype == np.uint32
            and (is_topologically_ordered | self.is_leaf).all()
            and (self.children < node_count).all()
            and (self.roots < node_count).all()
        ):
            raise ValueError("the nodes do not form trees")

    @classmethod
    def from_lightgbm(cls, booster: Any) -> TreeEnsemble:
        """Convert a LightGBM `booster` with numeric splits, up to its best iteration if it has one."""
        dump = booster.dump_model()
        if dump["num_tree_per_iteration"] != 1 or dump["average_output"]:
            raise ValueError("only boosted trees with one output are supported")
        nodes: list[dict[str, Any]] = [tree["tree_structure"] for tree in dump["tree_info"]]
        roots, children = np.arange(len(nodes), dtype=np.uint32), []
        for index, node in enumerate(nodes):  # breadth-first traversal: the loop appends to `nodes`
            if node.get("decision_type", "<=") != "<=" or node.get("missing_type") == "Zero" or "leaf_coeff" in node:
                raise ValueError("categorical splits, zero_as_missing and linear trees are not supported")
            if "left_child" in node:
                children.append((len(nodes), len(nodes) + 1))
                nodes += [node["left_child"], node["right_child"]]
            else:
                children.append((index, index))
        return cls(
            roots,
            np.array([node.get("split_feature", 0) for node in nodes], np.uint32),
            _round_down_to_float32(np.array([node.get("threshold", 0.0) for node in nodes])),
            np.array(children, np.uint32).reshape(-1, 2),
            np.array([node.get("leaf_value", 0.0) for node in nodes], np.float64),
        )

    @cached_property
    def is_leaf(self) -> Array:
        return (self.children == np.arange(len(self.children))[:, None]).all(axis=1)

    def __call__(self, matrix: Array) -> Array:
        """Map a [rows, width] `matrix` to [rows] float64 scores."""
        if not self.accepts_width(matrix.shape[1]):
            raise ValueError(f"the trees need more than {matrix.shape[1]} columns")
        matrix = np.ascontiguousarray(matrix, np.float32)

        def score_chunk(chunk: slice) -> Array:
            return _sum_leaves(matrix[chunk], self.roots, self.columns, self.thresholds, self.children, self.values)

        chunk_rows = _BLOCK_ROWS + _TRAVERSALS_PER_TASK // max(len(self.roots), 1)
        return np.concatenate(map_slices(score_chunk, len(matrix), chunk_rows))

    def accepts_width(self, width: int) -> bool:
        return int(self.columns.max(initial=0)) < width

    def get_architecture(self) -> Architecture:
        return {"kind": "trees"}

    def get_arrays(self) -> dict[str, Array]:
        """Return the node arrays under their keys in a saved model."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def _round_down_to_float32(thresholds: Array) -> Array:
    """Round float64 `thresholds` down to float32, which preserves `value <= threshold` for every float32 value."""
    float32_max = np.finfo(np.float32).max
    thresholds = thresholds.clip(-float32_max, float32_max)
    rounded = thresholds.astype(np.float32)
    return np.nextafter(rounded, np.float32(-np.inf), out=rounded, where=rounded > thresholds)


@jit(nogil=True)
def _sum_leaves(
    matrix: Array, roots: Array, columns: Array, thresholds: Array, children: Array, values: Array
) -> Array:
    # Advance a block of rows one level at a time without branching, to avoid branch mispredictions.
    scores = np.zeros(len(matrix))
    nodes = np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(matrix), _BLOCK_ROWS):
        block = matrix[start : start + _BLOCK_ROWS]
        for root in roots:
            nodes[:] = root
            has_advanced = True
            while has_advanced:
                has_advanced = False
                for row in range(len(block)):
                    node = nodes[row]
                    child = children[node, np.uint8(block[row, columns[node]] > thresholds[node])]
                    nodes[row] = child
                    has_advanced |= child != node
            for row in range(len(block)):
                scores[start + row] += values[nodes[row]]
    return scores
