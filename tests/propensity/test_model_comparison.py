from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logit

from cltr.click_models.click_model import PositionBasedModel, TrustBiasModel
from cltr.click_models.examination import Continuation
from cltr.click_models.fitting_sessions import FittingSessions
from cltr.errors import InputError
from cltr.propensity.model_comparison import COMPARED_MODELS, compare_click_models
from tests.builders import judged_set, simulated


def make_two_sessions():
    positions = np.array([0, 1, 2, 0, 1])
    return FittingSessions(
        offsets=np.array([0, 3, 5]),
        clicks=np.array([False, True, True, True, False]),
        positions=positions,
        bands=positions,
        contexts=np.array([0, 0, 0, 1, 1]),
        items=np.array([0, 1, 2, 2, 0]),
        item_scores=np.array([0.5, -1.0, 0.2]),
        band_count=3,
        context_count=2,
    )


def test_dbn_probabilities_match_a_hand_calculation():
    # ρ = 0.5, γ = 0.9, and the items' relevance is 0.2, 0.4 and 0.6.
    parameters = np.concatenate([[0, 0, 0], logit([0.9, 0.2, 0.4, 0.6])])
    expected = [1 - 0.2, 0.9 * 0.9 * 0.4, 0.81 * 0.9 * 0.8 * 0.6, 0.6, 1 - 0.9 * 0.7 * 0.2]
    assert np.exp(COMPARED_MODELS["dbn"]().create_likelihood(make_two_sessions())(parameters)[0]) == pytest.approx(
        expected, abs=1e-5
    )


class HyperbolicModel(PositionBasedModel):
    def create_continuation(self):
        return Continuation(lambda relevance, strength: 1 / (1 + strength * relevance), 2.0)


class BoundedModel(PositionBasedModel):
    def create_continuation(self):
        return Continuation(lambda relevance, strength: 1 - strength * relevance**2, 0.5, max_parameter=0.8)


@pytest.mark.parametrize("model_class", [*COMPARED_MODELS.values(), HyperbolicModel, BoundedModel])
def test_gradients_match_finite_differences(model_class):
    likelihood = model_class().create_likelihood(make_two_sessions())
    parameters = np.random.default_rng(0).normal(size=6 + likelihood.logit_count)
    expected = approx_fprime(parameters, lambda point: likelihood(point)[0].sum())
    assert likelihood(parameters)[1] == pytest.approx(expected, abs=1e-5)


def make_small_log(name, sessions=6000):
    dataset = simulated(name, sessions=sessions, dataset=judged_set(queries=60, items=8), top_k=6).dataset
    return dataset.candidates, dataset.log


@pytest.mark.parametrize(
    ("name", "similar_models"),
    [("pbm", {"ranking"}), ("contextual", set()), ("ranking", {"dbn"}), ("cascade", {"dbn"}), ("dbn", {"ranking"})],
)
def test_the_true_model_ties_with_the_best_and_dissimilar_models_do_not(name, similar_models):
    results = compare_click_models(*make_small_log(name))
    assert ("contextual" in results) == (name == "contextual")
    assert results[name]["gap"] < 1e-3
    for other in results.keys() - {name} - similar_models:
        assert results[other]["gap"] > 2 * results[other]["standard_error"] > 0, other


def test_the_likelihood_is_that_of_held_out_clicks():
    candidates, log = make_small_log("pbm", sessions=2000)
    coin_flips = np.random.default_rng(0).random(len(log.rows)) < 0.5
    results = compare_click_models(candidates, replace(log, clicks=coin_flips, single_rows=True))
    assert set(results) == {"rank_only", "item_only", "pbm"}
    assert all(1.998 < fit["perplexity"] < 2.03 for fit in results.values())


def test_only_outside_models_add_rows():
    extra_models = [PositionBasedModel(), TrustBiasModel(), HyperbolicModel()]
    results = compare_click_models(*make_small_log("pbm", sessions=500), extra_models=extra_models)
    assert results.keys() - COMPARED_MODELS.keys() == {"HyperbolicModel"}


def test_too_few_clicks_raise():
    with pytest.raises(InputError, match="too few clicks"):
        compare_click_models(*make_small_log("pbm", sessions=10))
