"""The ways in which a large set is trained, on small ones."""

import numpy as np
import pytest
from lightning.pytorch import Callback

import cltr
from cltr.learners import features, schedule
from cltr.learners.callbacks import MovingAverage
from cltr.learners.checkpoints import read_checkpoint
from cltr.learners.history import History
from cltr.learners.schedule import TrainingSchedule

SMALL = {"data": {"demo_queries": 200, "demo_features": 10}, "clicks": {"sessions": 4000}}


def test_preprocessing_by_the_batch_gives_the_same_model(monkeypatch):
    trainer = {"max_epochs": 3, "accelerator": "cpu"}
    preloaded = cltr.train(**SMALL, trainer=trainer)
    monkeypatch.setattr(features, "MAX_PRELOADED_VALUES", 0)
    np.testing.assert_equal(cltr.train(**SMALL, trainer=trainer).model.get_arrays(), preloaded.model.get_arrays())


def test_sampling_rare_queries_keeps_their_weight_and_every_frequent_one():
    sessions = np.repeat([1, 3, 10, 500], 20_000)
    factors = (
        TrainingSchedule(2_500_000, 2_500_000, stage_count=2).sample_query_weights(sessions, seed=0).reshape(4, -1)
    )
    assert factors.mean(axis=1) == pytest.approx(1, abs=0.06)
    assert (factors > 0).mean(axis=1) == pytest.approx([0.1, 0.3, 1, 1], abs=0.01)
    assert (TrainingSchedule(100_000, 10**9, stage_count=2).sample_query_weights(sessions, seed=0) == 1).all()


@pytest.mark.parametrize("rows", [1, 1000, 10**5, 10**6, 10**7, 10**9])
@pytest.mark.parametrize("impressions", [1000, 10**9])
def test_any_set_gets_a_pass_and_no_more_work_than_its_budget(rows, impressions):
    plan = TrainingSchedule(rows, impressions, stage_count=2)
    epochs = plan.compute_max_epochs(max(rows // plan.compute_batch_rows(rows), 1))
    assert 512 <= plan.compute_batch_rows(rows) <= 8192
    assert rows <= epochs * rows <= max(rows, 4_000_000)


def test_refining_on_a_sample_of_queries_still_learns(monkeypatch):
    options = {"data": {"demo_queries": 3000, "demo_features": 10}, "clicks": {"sessions": 3000}}
    whole = cltr.train(**options, trainer={"max_epochs": 6}).report
    monkeypatch.setattr(schedule, "LARGE_SET_ROWS", 5000)
    sampled = cltr.train(**options, trainer={"max_epochs": 6}).report
    assert sampled["training"]["curves"] != whole["training"]["curves"]
    assert sampled["test"]["ndcg@10"] > whole["test"]["ndcg@10"] - 0.02 > whole["production"]["ndcg@10"]


@pytest.mark.parametrize("options", [{"trainer": {"max_epochs": 7}}, {"learner.patience": 2}])
def test_the_last_epoch_is_always_in_the_checkpoint(options, tmp_path):
    report = cltr.train(**SMALL, **options, out=str(tmp_path)).report
    stored = read_checkpoint(tmp_path / "checkpoints" / "ranker.ckpt")["callbacks"]["HistoryRecorder"]["curves"]
    assert len(stored["train/loss"]) == len(report["training"]["curves"]["train/loss"]) > 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (0.01, 0.05, 50)), ({"learning_rate": 0.003, "weight_decay": 0.0, "averaging": 7}, (0.003, 0.0, 7))],
)
def test_a_large_log_changes_the_defaults_and_not_what_the_user_set(given, expected, monkeypatch):
    class SettingsRecorder(Callback):
        def on_fit_start(self, trainer, module):
            (average,) = (each for each in trainer.callbacks if isinstance(each, MovingAverage))
            used.append((module.learning_rate, module.weight_decay, average.window))

    used = []
    monkeypatch.setattr(schedule, "LARGE_LOG_IMPRESSIONS", 1000)
    monkeypatch.setattr(TrainingSchedule, "subsample_rate", 0.5)
    cltr.train(**SMALL, learner=given, trainer={"max_epochs": 1, "callbacks": [SettingsRecorder()]})
    tower, ranker = used
    assert tower == expected
    assert ranker[0] == tower[0] / 2


@pytest.mark.parametrize(
    ("values", "min_delta", "should_stop"),
    [
        ([1, 2, 2.001, 2.002], 0.0, False),
        ([1, 2, 2.001, 2.002], 0.002, True),
        ([-3, -2, -2.5, -1.99], 0.002, False),
        ([1, 2, 1, 2], 0.0, False),
        ([1, 2, np.nan, 1.9], 0.0, True),
        ([2, 1], 0.0, False),
    ],
)
def test_training_stops_unless_the_best_rises_enough(values, min_delta, should_stop):
    history = History("val/x", 2, min_delta, {"train/loss": [0.0] * len(values), "val/x": values})
    assert history.should_stop == should_stop


def test_an_epoch_without_validation_is_never_selected():
    training = cltr.train(**SMALL, trainer={"max_epochs": 5, "check_val_every_n_epoch": 2}).report["training"]
    assert [value is None for value in training["curves"]["val/denoised_dcg"]] == [True, False, True, False, True]
    assert training["best_epoch"] in (1, 3)
