"""The size of the GLM under many contexts and deep positions."""

import numpy as np
import pytest

from cltr.click_models.design_matrix import DesignMatrix
from cltr.click_models.glm import ExaminationGLM
from cltr.errors import InputError
from tests.builders import make_candidates, make_log


def make_context_log(contexts, exponents, depth=4):
    """One shuffled session for each of `contexts`, with examination k^-exponent."""
    rng, count = np.random.default_rng(0), len(contexts)
    names = tuple(map(str, range(contexts.max() + 1)))
    candidates = make_candidates([4] * len(names), contexts=np.arange(len(names)), context_names=names)
    rankings = rng.random((count, 4)).argsort(axis=1) + 4 * contexts[:, None]
    clicks = rng.random((count, 4)) < 0.6 * np.arange(1.0, 5) ** -exponents[:, None]
    return candidates, make_log(rankings, clicks, contexts, [[0, 1, 2, depth - 1]] * count)


def test_frequent_contexts_keep_their_curve_and_rare_ones_are_pooled():
    contexts = np.concatenate([np.arange(2000), np.full(1500, 1998), np.full(1500, 1999)])
    candidates, log = make_context_log(contexts, np.select([contexts == 1998, contexts == 1999], [0.5, 2.0], 1.0))
    glm = ExaminationGLM.fit(DesignMatrix(candidates, log), log, ranking_dependent=False)
    assert len(glm.posterior.mean) < 300
    np.testing.assert_allclose(glm.theta[[1000, 1998, 1999], 1], [0.5, 0.5**0.5, 0.25], atol=0.07)
    assert (glm.theta[100:1998] == glm.theta[1000]).all()


def test_deep_curves_for_many_contexts_raise():
    candidates, log = make_context_log(np.arange(2000), np.ones(2000), depth=30_000)
    with pytest.raises(InputError, match=r"limit of 50,000,000 values\. Set cutoff=25000"):
        DesignMatrix(candidates, log)
