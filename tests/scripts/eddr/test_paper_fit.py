from itertools import permutations

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from scripts.eddr.environment import (
    DEPTH,
    ITEM_COUNT,
    STRUCTURES,
    TARGET_EPSILON,
    compute_greedy_rankings,
    sample_environment,
)
from scripts.eddr.paper_fit import INVERSE_PENALTY, PaperModel, SoftLabelLogisticRegression, compute_paper_estimates


def test_logistic_matches_scikit_learn_on_soft_labels_from_a_cold_and_a_warm_start():
    rng = np.random.default_rng(0)
    columns = np.column_stack([rng.normal(size=(600, 3)), np.eye(4)[rng.integers(4, size=600)]])
    model = SoftLabelLogisticRegression(np.column_stack([np.ones(600), columns]))
    for shift in (-1.0, 0.5):
        labels = expit(columns @ rng.normal(size=7) + rng.normal(size=600) + shift)
        model.fit(labels)
        reference = LogisticRegression(alpha=1 / INVERSE_PENALTY, tol=1e-10, solver="newton-cholesky").fit(
            np.vstack([columns, columns]), np.repeat([1, 0], 600), np.concatenate([labels, 1 - labels])
        )
        assert model.weights == pytest.approx(np.append(reference.intercept_, reference.coef_), abs=2e-3)
        assert model.probabilities == pytest.approx(reference.predict_proba(columns)[:, 1], abs=2e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_target_exposure_matches_enumeration(structure):
    environment = sample_environment(0, structure=structure, sessions=200)
    contexts = environment.candidates.features[::ITEM_COUNT].astype(np.float64)
    rankings, clicks = environment.log.rows.reshape(-1, DEPTH) % ITEM_COUNT, environment.log.clicks.reshape(-1, DEPTH)
    model, greedy = (
        PaperModel.fit(structure, contexts, rankings, clicks),
        compute_greedy_rankings(environment.target_scores),
    )
    exposure = model.compute_target_exposure(contexts, greedy)

    all_rankings = np.array(list(permutations(range(ITEM_COUNT), DEPTH)))
    for session in (0, 7):
        probabilities = TARGET_EPSILON / len(all_rankings) + (1 - TARGET_EPSILON) * (
            all_rankings == greedy[session]
        ).all(axis=1)
        examination = model.predict_examination(np.tile(contexts[session], (len(all_rankings), 1)), all_rankings)
        expected = np.zeros((ITEM_COUNT, DEPTH))
        np.add.at(expected, (all_rankings, np.arange(DEPTH)), probabilities[:, None] * examination)
        assert exposure[session] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("structure", ["E1", "E2"])
def test_ed_dr_is_close_to_the_true_value(structure):
    environments = [sample_environment(seed, structure=structure) for seed in range(4)]
    errors = [
        compute_paper_estimates(environment, structure)["ed_dr"] / environment.target_value - 1
        for environment in environments
    ]
    assert abs(np.mean(errors)) < 0.04
