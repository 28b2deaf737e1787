import numpy as np
import pytest

from cltr.ranking.importance import compute_permutation_importance
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.ranker import Layer, Network, Ranker
from tests.ranking.examples import build_candidates


def compute_importances(weights, items_per_query):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=3000) for name in ("weak", "unused", "strong")}
    candidates = build_candidates(columns | {"brand": list(rng.choice(["a", "b"], 3000))}, items_per_query)
    ranker = Ranker(Preprocessor.fit(candidates), Network([Layer(np.array([weights]), np.zeros(1))]))
    return compute_permutation_importance(ranker, candidates, np.arange(candidates.query_count))


@pytest.mark.parametrize("items_per_query", [1, 10, 3000])
def test_importance_follows_linear_weights(items_per_query):
    result = compute_importances([0.2, 0, -2, 1, -1], items_per_query)
    assert list(result) == ["strong", "brand", "weak", "unused"]
    assert result["unused"] == 0
    assert sum(result.values()) == pytest.approx(1)


def test_constant_ranker_has_zero_importances():
    assert set(compute_importances([0, 0, 0, 0, 0], 10).values()) == {0}
