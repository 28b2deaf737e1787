import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from cltr.ranking.metrics import compute_ranking_metrics


def test_metrics_exclude_queries_with_one_item_or_no_relevant_item():
    scores, gains = np.array([3.0, 2, 1, 5, 4, 9]), np.array([0.0, 1, 1, 0, 0, 1])
    assert compute_ranking_metrics(scores, gains, np.array([0, 3, 5, 6])) == pytest.approx(
        {
            "ndcg@10": (1 / np.log2(3) + 1 / 2) / (1 + 1 / np.log2(3)),
            "dcg": (1 / np.log2(3) + 1 / 2) / 2,
            "avg_rank": 2.5,
            "queries": 1,
            "left_out": 2,
        }
    )


def test_ndcg_with_ties_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores, gains = rng.integers(6, size=(30, 25)).astype(float), rng.integers(3, size=(30, 25)) / 2
    actual = compute_ranking_metrics(scores.ravel(), gains.ravel(), np.arange(31) * 25)["ndcg@10"]
    assert actual == pytest.approx(ndcg_score(gains, scores, k=10))
