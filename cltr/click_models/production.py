"""The simulated production ranker: linear, and trained on few labels."""

import numpy as np

from cltr.data import ragged
from cltr.data.candidates import Candidates
from cltr.data.ragged import Array
from cltr.errors import InputError

_MIN_QUERIES = 5
_RIDGE_PENALTY = 1.0


def fit_production_scores(
    candidates: Candidates, gains: Array, training_queries: Array, share: float, rng: np.random.Generator
) -> Array:
    """Return [rows] the scores of a ridge regression, standardised over the training rows.

    Args:
        candidates: The rows to score.
        gains: [rows] the regression's targets.
        training_queries: The indices of the queries that may be fitted on.
        share: The fraction of `training_queries` to sample.
        rng: Samples the queries.
    """
    eligible_queries = training_queries[ragged.sum_segments(gains, candidates.offsets)[training_queries] > 0]
    if not len(eligible_queries):
        raise InputError("No training query has a relevant item to simulate clicks from. Lower data.relevant_grade.")
    count = max(_MIN_QUERIES, round(share * len(training_queries)))
    rows, offsets = ragged.select_segments(candidates.offsets, np.sort(rng.permutation(eligible_queries)[:count]))

    # Least squares on values centred within each query is least squares on its pairs.
    table = np.column_stack([np.nan_to_num(candidates.features[rows]), gains[rows]])
    table -= ragged.repeat_segments(np.add.reduceat(table, offsets[:-1]) / np.diff(offsets)[:, None], offsets)
    # Dropping columns that are constant on these rows keeps the fit independent of the other splits' width.
    varying = np.flatnonzero(table[:, :-1].std(axis=0) > 1e-9)
    scale = table[:, varying].std(axis=0)
    features = table[:, varying] / scale
    gram = features.T @ features + _RIDGE_PENALTY * np.eye(len(varying))
    weights = np.linalg.solve(gram, features.T @ table[:, -1]) / scale

    blocks = np.array_split(candidates.features, 1 + candidates.features.size // (1 << 21))
    scores = np.concatenate([np.einsum("ij,j->i", np.nan_to_num(block[:, varying]), weights) for block in blocks])
    training_scores = scores[ragged.select_segments(candidates.offsets, training_queries)[0]]
    return (scores - training_scores.mean()) / (training_scores.std() or 1.0)
