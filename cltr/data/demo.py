"""A synthetic judged set whose relevance is nonlinear in its features."""

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.dataset import Dataset, IngestionReport
from cltr.data.judged import resolve_relevant_grade
from cltr.data.limits import check_matrix_size
from cltr.data.options import ReaderOptions
from cltr.data.ragged import Array
from cltr.data.split import HELD_OUT_FRACTION, split_ids

_SEED = 20_180_430
_INFORMATIVE_FEATURES = 10
_GRADE_QUANTILES = (0.40, 0.65, 0.82, 0.94)  # so 18% of items are relevant, at grade 3 or 4


def generate_demo(
    query_count: int, feature_count: int, min_items: int, max_items: int, options: ReaderOptions
) -> Dataset:
    """Return a judged set with `min_items` to `max_items` items per query, generated from a fixed seed."""
    expected_rows = query_count * (min_items + max_items) // 2
    check_matrix_size(expected_rows, feature_count, source="data=demo", remedy="Lower data.demo_queries.")
    rng = np.random.default_rng(_SEED)
    offsets = ragged.compute_offsets(rng.integers(min_items, max_items + 1, query_count))
    row_count = int(offsets[-1])
    features = rng.standard_normal((row_count, feature_count), np.float32)
    query_effects = ragged.repeat_segments(rng.normal(0, 0.3, query_count), offsets)
    relevance = _compute_latent_relevance(features) + query_effects + rng.normal(0, 0.5, row_count)
    labels = np.searchsorted(np.quantile(relevance, _GRADE_QUANTILES), relevance).astype(np.float32)
    candidates = Candidates(
        features=features,
        offsets=offsets,
        feature_names=tuple(str(number) for number in range(1, feature_count + 1)),
        query_ids=pl.Series("query", np.arange(1, query_count + 1)).cast(pl.String),
        item_ids=pl.Series("item", np.arange(1, row_count + 1)).cast(pl.String),
        labels=labels,
    )
    splits = split_ids(candidates.query_ids, HELD_OUT_FRACTION, HELD_OUT_FRACTION, seed=_SEED)
    report = IngestionReport("the generated demo set", row_count)
    return Dataset(candidates, report, splits=splits, relevant_grade=resolve_relevant_grade(labels, options))


def _compute_latent_relevance(features: Array) -> Array:
    """Sum linear, saturating, interaction and peaked terms of the first 10 features. Other features are noise."""
    x = [features[:, column % features.shape[1]] for column in range(_INFORMATIVE_FEATURES)]
    monotone = 0.7 * x[0] + 0.5 * x[1] - 0.4 * x[2] + 0.8 * np.tanh(2 * x[3]) + 0.6 * np.maximum(x[4], 0)
    return monotone + 0.7 * x[5] * x[6] + 0.5 * x[0] * np.tanh(x[7]) - 0.9 * np.abs(x[8]) - 0.3 * (x[9] - 0.5) ** 2
