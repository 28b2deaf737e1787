from dataclasses import replace

import numpy as np
import pytest
import torch

from cltr.click_models.parameters import ExaminationParameters, compute_position_weights
from cltr.click_models.simulator import simulate_clicks
from cltr.config.builder import ConfigBuilder
from cltr.config.options import SearchPath
from cltr.config.schema import TrainConfig
from cltr.data import ragged
from cltr.data.dataset import Split
from cltr.learners.batches import QueryBatch, QueryBatches
from cltr.learners.data_module import ClickDataModule
from cltr.learners.prop_dcg import DeepPropDCG
from cltr.learners.weights import WeightingInputs
from cltr.ranking.losses import prop_dcg_loss
from tests.builders import build_option, judged_set, make_candidates, make_log, simulated


def create_data(simulation):
    dataset = simulation.dataset
    parts = dataset.splits[dataset.log.queries]
    logs = (dataset.log.select_sessions(parts == part) for part in (Split.TRAIN, Split.VALIDATION))
    return ClickDataModule(dataset.candidates, *logs, compute_position_weights("dcg", dataset.log.depth))


def compute_weights(option, statistics, prior):
    weighting = ConfigBuilder(SearchPath(), TrainConfig).build_config({"learner": {"weights": option}}).learner.weights
    return weighting.compute_weights(WeightingInputs(statistics, prior))


def test_an_epoch_holds_each_row_once_and_little_padding_even_beside_a_huge_list():
    sizes = np.append(np.random.default_rng(0).integers(5, 150, 500), 20_000)
    batches = QueryBatches(np.arange(sizes.sum()), ragged.compute_offsets(sizes))
    first = list(batches)
    assert len(first) == len(batches)
    assert np.array_equal(np.sort(np.concatenate([batch.rows for batch in first])), np.arange(sizes.sum()))
    assert sum(batch.mask.numel() for batch in first) < 1.2 * sizes.sum()
    batches.sampler.set_epoch(1)
    assert len(list(batches)) == len(first) and next(iter(batches)).rows.tolist() != first[0].rows.tolist()


@pytest.mark.parametrize(("lists", "is_full"), [([2, 0], True), ([2, 1, 0], False), ([1], True), ([], True)])
def test_a_batch_has_the_loss_of_its_lists_with_or_without_padding(lists, is_full):
    torch.manual_seed(0)
    rows, offsets = np.arange(11)[::-1].copy(), np.array([0, 4, 7, 11])
    scores, weights = torch.randn(1, 11), torch.rand(11)
    module = DeepPropDCG(torch.nn.Linear(1, 1))
    batch = QueryBatch.from_lists(rows, offsets, np.array(lists, np.int64))
    batch = batch._replace(weights=QueryBatches(rows, offsets, weights=weights).weights[batch.rows])
    members = (rows[offsets[index] : offsets[index + 1]] for index in lists)
    expected = sum(prop_dcg_loss(scores[0, each], weights[each]).item() for each in members) / weights.sum().item()
    assert batch.is_full == is_full
    assert module.compute_loss(scores[:, batch.rows], batch).item() == pytest.approx(expected, rel=1e-5)


def test_an_epochs_work_does_not_grow_with_the_sessions():
    def count_work(sessions):
        data = create_data(simulated(sessions=sessions))
        return sum(len(batch.targets) for batch in data.train_dataloader()), sum(
            batch.evidence.cells.shape[1] for batch in data.val_dataloader()
        )

    (rows, _), (more_rows, cells) = count_work(3000), count_work(300_000)
    assert rows == more_rows == 120 * 15
    assert cells <= 40 * 15 * 10


def test_the_weights_estimate_what_they_claim_to():
    for user, options in (("pbm", ("policy_aware", "doubly_robust", "shrunk")), ("trust", ("affine", "denoised"))):
        simulation = simulated(user, sessions=200_000, temperature=2.0)
        data = create_data(simulation)
        rows, statistics = data.training_lists[0], data.training
        for option in options:
            weights = compute_weights(option, statistics, data.prior)[rows] / statistics.session_counts[rows]
            assert np.abs(weights - simulation.simulator.parameters.relevance[rows]).mean() < 0.06, option
    naive = compute_weights("policy_aware", statistics, data.prior)[rows] / statistics.session_counts[rows]
    assert np.abs(naive - simulation.simulator.parameters.relevance[rows]).mean() > 0.2


def test_ips_weights_are_too_low_by_the_probability_of_being_shown():
    simulation = simulated(sessions=100_000, top_k=5)
    data = create_data(simulation)
    statistics, rows = data.training, data.training_lists[0]
    shown = np.bincount(statistics.indexed_log.log.rows, minlength=len(statistics.session_counts))
    weights = compute_weights("ips", statistics, data.prior)
    assert abs(weights.sum() / (shown * simulation.simulator.parameters.relevance)[rows].sum() - 1) < 0.03


def test_denoised_weights_keep_the_grades_of_graded_relevance():
    dataset = judged_set()
    grades = np.random.default_rng(0).integers(5, size=3000).astype(np.float32)
    dataset = replace(dataset, candidates=replace(dataset.candidates, labels=grades))
    data = create_data(
        simulate_clicks(
            dataset,
            build_option("clicks", "pbm", sessions=200_000, graded=True),
            build_option("logging", "plackett_luce"),
            0,
        )
    )
    rows, statistics = data.training_lists[0], data.training
    weights = compute_weights("denoised", statistics, data.prior)[rows] / statistics.session_counts[rows]
    assert np.corrcoef(weights, 2 ** grades[rows])[0, 1] > 0.97


def test_denoised_weights_of_a_sample_of_queries_ignore_those_whose_relevance_was_not_predicted():
    data = create_data(simulated(sessions=3000))
    statistics, prior = data.training, data.prior
    sampled = data.candidates.query_of_row % 2 == 0
    partial = replace(prior, relevance=np.where(sampled, prior.relevance, np.nan))
    whole, part = (compute_weights("denoised", statistics, model) for model in (prior, partial))
    assert not part[~sampled].any()
    assert np.abs(part - whole)[sampled].sum() < 0.02 * whole[sampled].sum()


def test_a_session_weight_below_one_scales_neither_the_propensities_nor_the_validation_gains():
    # Each query has one session, with a click on its second item.
    candidates = make_candidates([2] * 20, np.random.default_rng(0).normal(size=(40, 2)))
    session_weights = np.tile([0.5, 2.0], 10)
    log = make_log(np.arange(40).reshape(20, 2), [[0, 1]] * 20, np.arange(20), session_weights=session_weights)
    data = ClickDataModule(candidates, log, log, np.ones(2), examination=ExaminationParameters(np.array([1.0, 0.25])))
    weights = compute_weights("policy_aware", data.training, data.prior)
    assert weights == pytest.approx(np.tile([0.0, 4.0], 20))
    metrics = data.create_validation({"ips_dcg": weights}).compute_metrics(weights)
    assert metrics["val/ips_dcg"] == pytest.approx(weights.sum() / session_weights.sum())
