import lightning
import numpy as np
import pytest
import torch

from cltr.click_models.counts import ClickCounts
from cltr.click_models.parameters import ClickParameters, compute_position_weights
from cltr.click_models.statistics import ClickStatistics
from cltr.evaluation.importance_weights import ImportanceWeights
from cltr.evaluation.torch_metrics import EdDrDcg, Evidence
from cltr.learners.validation import ValidationSet
from cltr.policies.candidate_sets import IndexedLog
from cltr.policies.logging_policy import LoggingPolicy
from cltr.policies.policy import DeterministicPolicy
from cltr.ranking.click_weights import policy_aware
from cltr.workflows.ground_truth import TrueValidationMetrics
from tests.builders import judged_set, simulated
from tests.evaluation.builders import build_inputs, compute_value

ALPHA = compute_position_weights("dcg", 5)


def build_validation(simulation, model):
    candidates = simulation.dataset.candidates
    logging = LoggingPolicy.from_log(IndexedLog.from_log(simulation.dataset.log, candidates), candidates)
    counts = ClickCounts.from_log(logging.indexed_log.log, candidates.row_count, model.continuation_probability)
    statistics = ClickStatistics(candidates, logging, model, counts)
    weights = policy_aware(statistics.outcomes, statistics.compute_expected_exposure()) / np.maximum(
        statistics.session_counts, 1
    )
    return logging, ValidationSet(logging, model, ALPHA, {"ips_dcg": weights})


def build_target_inputs(simulation, logging, model, scores):
    return build_inputs(
        ImportanceWeights(simulation.dataset.candidates, logging, DeterministicPolicy(scores), ALPHA), model
    )


def test_position_beyond_item_count_has_zero_weight():
    # One item, clicked at positions 1 and 3. The target can only put it first.
    evidence = Evidence(
        mask=torch.ones(1, 1, dtype=torch.bool),
        session_counts=torch.tensor([2.0]),
        weighted_theta=torch.tensor([[1.0, 0.5, 0.25]]),
        relevance=torch.tensor([[0.5]]),
        continuation_probability=torch.ones(1, 1),
        cells=torch.tensor([[0, 0], [0, 0], [0, 2]]),
        sums=torch.tensor([[0.5, 7.0], [2.0, 2.0], [4.0, 4.0], [1.0, 1.0]]),
    )
    assert EdDrDcg()(torch.zeros(1, 1), evidence) == pytest.approx((2 * 0.5 + 0.5) / 2)


def test_aggregated_metric_equals_per_session_estimator(monkeypatch):
    monkeypatch.setattr("cltr.learners.validation.CHUNK_IMPRESSIONS", 4000)
    simulation, rng = simulated("ranking", sessions=3000, top_k=5), np.random.default_rng(0)
    scores, relevance, continuation_probability = rng.random((3, len(simulation.production_scores)))
    model = ClickParameters(np.array([1, 0.6, 0.5, 0.3, 0.2]), relevance, 0.5 + continuation_probability / 2)
    logging, validation = build_validation(simulation, model)
    expected, values = build_target_inputs(simulation, logging, model, scores).ed_dr, validation.compute_metrics(scores)
    assert values["val/ed_dr_dcg"] == pytest.approx(expected.terms.mean())
    assert values["val/ess"] == pytest.approx(expected.effective_sessions)


def test_validation_metrics_are_unbiased_where_iips_is_biased():
    dataset, errors = judged_set(queries=40, items=8), []
    scores = dataset.candidates.labels + np.random.default_rng(0).normal(0, 0.3, 320)
    for seed in range(60):
        simulation = simulated("ranking", sessions=4000, seed=seed, dataset=dataset, top_k=5, temperature=2.0)
        true_model = simulation.simulator.parameters
        # Examination is correct and relevance is misspecified.
        model = ClickParameters(true_model.theta, np.full(320, 0.3), true_model.continuation_probability)
        logging, validation = build_validation(simulation, model)
        values, truths = (
            validation.compute_metrics(scores),
            TrueValidationMetrics(true_model, logging.indexed_log, ALPHA)(scores.take),
        )
        iips = compute_value("iips", build_target_inputs(simulation, logging, model, scores))
        clicks = truths["val/true_ed_dr_dcg"]
        errors.append(
            [values["val/ips_dcg"] - truths["val/true_ips_dcg"], values["val/ed_dr_dcg"] - clicks, iips - clicks]
        )
    standard_errors = np.mean(errors, axis=0) / np.std(errors, axis=0) * np.sqrt(len(errors))
    assert abs(standard_errors[:2]).max() < 3
    assert standard_errors[2] > 10


def test_metric_works_in_plain_lightning_module():
    simulation = simulated("ranking", sessions=500, top_k=5)
    log, candidates, true_model = simulation.dataset.log, simulation.dataset.candidates, simulation.simulator.parameters
    logging, _ = build_validation(simulation, true_model)
    by_session = [
        values.reshape(200, 15, *values.shape[1:])[log.queries]
        for values in (candidates.features, true_model.relevance, true_model.continuation_probability)
    ]
    by_position = [values.reshape(-1, 5) for values in (log.rows.astype(np.int64) % 15, log.clicks, logging.marginals)]
    sessions = torch.utils.data.TensorDataset(*map(torch.tensor, by_session + by_position))

    class UserModule(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.ed_dr = EdDrDcg()

        def validation_step(self, batch):
            features, relevance, continuation_probability, *logged = batch
            theta = torch.tensor(true_model.theta)
            evidence = Evidence.of_sessions(*logged, theta=theta, relevance=relevance, carry=continuation_probability)
            self.ed_dr.update(features[..., 0], evidence)
            self.log("ed_dr", self.ed_dr)

    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    (result,) = trainer.validate(UserModule(), torch.utils.data.DataLoader(sessions, batch_size=64), verbose=False)
    expected = build_target_inputs(simulation, logging, true_model, candidates.features[:, 0]).ed_dr
    assert result["ed_dr"] == pytest.approx(expected.terms.mean())
