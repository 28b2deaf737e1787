"""The candidate items of each query, with their features."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data.factorizer import Factorizer, combine_keys
from cltr.data.ragged import Array


@dataclass(frozen=True, eq=False)
class Candidates:
    """One row for each item of each query. A query's rows are contiguous.

    A query is one fixed set of rows in one context. If a log's candidates, feature values, logging scores or context
    differ between sessions, each variant is a separate query with the same `query_ids` value.
    """

    features: Array  # [rows, features] float32, NaN where missing
    offsets: Array  # [queries + 1] int64
    feature_names: tuple[str, ...]
    query_ids: pl.Series  # [queries] strings, as in the input
    item_ids: pl.Series  # [rows] strings, as in the input; an id names one item in all queries
    # The values of each categorical feature, whose column in `features` holds indices into them.
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    labels: Array | None = None  # [rows] float32 grades, NaN where unlabelled
    logging_scores: Array | None = None  # [rows] float64 Plackett-Luce logits
    target_scores: Array | None = None  # [rows] float64, from `target.column`
    contexts: Array | None = None  # [queries] int32 indices into `context_names`
    context_names: tuple[str, ...] = ()
    input_order: Array | None = None  # [input rows] each input row's index here; None if the order is unchanged
    # By feature name, [len(features)] float32: the float32 rounding error of values of 2^24 or more.
    remainders: dict[str, Array] = field(default_factory=dict)
    feature_row_indices: Array | None = None  # [rows] indices into `features`, if a subset shares a larger matrix
    # All items as one query. Set if each query's rows hold only a sample of its unshown items.
    catalogue: Candidates | None = None
    query_features: tuple[str, ...] = ()  # with a `catalogue`: the features that depend on the query, not the item

    @property
    def query_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def row_count(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def query_of_row(self) -> Array:
        return ragged.get_segment_ids(self.offsets)

    @cached_property
    def query_codes(self) -> Array:
        """[queries] dense codes that are equal where `query_ids` are."""
        return _factorize_keys(self.query_ids.hash().to_numpy())

    @cached_property
    def item_codes(self) -> Array:
        """[rows] dense codes that are equal where `item_ids` are."""
        return _factorize_keys(self.item_ids.hash().to_numpy())

    @cached_property
    def pair_codes(self) -> Array:
        """[rows] dense codes that are equal for the same item under the same query id."""
        if self.item_codes[-1] == self.row_count - 1:
            return self.item_codes
        return _factorize_keys(combine_keys(self.query_codes[self.query_of_row], self.item_codes))


def _factorize_keys(keys: Array) -> Array:
    """Return int64 codes in order of first appearance, which do not depend on the values of the ids."""
    return Factorizer().encode_keys(keys)[0].astype(np.int64)
