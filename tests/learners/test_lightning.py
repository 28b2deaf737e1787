"""Stock Lightning components in `trainer.*`, and the state of the calling process."""

import logging
import warnings

import numpy as np
import polars as pl
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cltr
from tests import commands

SMALL = {"data": {"demo_queries": 120, "demo_features": 10}, "clicks.sessions": 3000, "evaluation.folds": 2}
# No epoch improves by 100, so each stage stops after 1 + patience epochs.
STOPPING = {"monitor": "val/ed_dr_dcg", "mode": "max", "min_delta": 100.0, "patience": 2}
STOPPING_NODE = {"_target_": "lightning.pytorch.callbacks.EarlyStopping", **STOPPING}


def count_epochs(report):
    return len(report["training"]["curves"]["train/loss"])


def test_early_stopping_applies_to_each_stage_from_a_fresh_state():
    class EpochCounter(Callback):
        def on_train_end(self, trainer, module):
            epoch_counts.append(trainer.current_epoch)

    epoch_counts = []
    cltr.train(**SMALL, trainer={"callbacks": [EarlyStopping(**STOPPING), EpochCounter()]})
    assert epoch_counts == [3, 3]


@pytest.mark.parametrize("callbacks", [[STOPPING_NODE], {"stopping": STOPPING_NODE}, STOPPING_NODE])
def test_callbacks_are_built_from_targets(callbacks):
    assert count_epochs(cltr.train(**SMALL, trainer={"callbacks": callbacks}).report) == 3


@pytest.mark.parametrize("template", ["[{}]", "{{stopping:{}}}"])
def test_the_command_line_builds_callbacks_and_a_logger(template, tmp_path):
    node = "{" + ",".join(f"{key}:{value}" for key, value in STOPPING_NODE.items()) + "}"
    logger = ("trainer.logger._target_=lightning.pytorch.loggers.CSVLogger", f"trainer.logger.save_dir={tmp_path}/csv")
    run = ("train", *commands.SMALL, f"trainer.callbacks={template.format(node)}", *logger, f"out={tmp_path}/run")
    assert commands.cltr(*run) == 0
    metrics = pl.read_csv(tmp_path / "csv" / "lightning_logs" / "version_0" / "metrics.csv")
    for name in ("head/val/likelihood", "val/ed_dr_dcg", "train/loss"):
        assert metrics.drop_nulls(name)["step"].to_list() == [0, 1, 2]
    # A stage that a callback stopped does not continue on resume.
    assert commands.cltr(*run, "resume=true") == 0
    assert count_epochs(commands.report_of(tmp_path / "run")) == 3


def test_an_own_model_checkpoint_saves_only_the_last_stage(tmp_path):
    callback = ModelCheckpoint(tmp_path, monitor="val/ed_dr_dcg", mode="max")
    cltr.train(**SMALL, trainer={"max_epochs": 2, "callbacks": [callback]})
    (path,) = tmp_path.iterdir()
    assert "scorer.weights.0" in torch.load(path)["state_dict"]


@pytest.mark.parametrize("key", ["callbacks", "logger"])
def test_an_entry_of_the_wrong_type_is_refused(key):
    with pytest.raises(cltr.InputError, match=f"trainer.{key} is not valid"):
        cltr.train("missing.csv", trainer={key: "wandb"})


def test_the_default_logger_writes_one_step_for_each_epoch_and_only_under_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = {"max_epochs": 3, "logger": True, "enable_checkpointing": True}
    cltr.train(**SMALL, trainer=trainer)
    assert not list(tmp_path.iterdir())
    curves = cltr.train(**SMALL, trainer=trainer, out="run").report["training"]["curves"]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    events = EventAccumulator("run/tensorboard").Reload()
    for name, values in curves.items():
        assert [event.value for event in events.Scalars(name)] == pytest.approx(values, rel=1e-5)
    for name in ("train/loss", "val/ess", "head/train/loss", "head/val/likelihood"):
        assert [event.step for event in events.Scalars(name)] == [0, 1, 2]


@pytest.mark.parametrize("learner", ["dr_prop_dcg", "decomposition"])
def test_training_prints_no_warning_and_leaves_the_process_as_it_was(learner, capfd, caplog):
    def get_process_state():
        levels = [logging.getLogger(name).level for name in ("lightning.pytorch", "lightning.fabric")]
        numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
        return torch.get_rng_state().numpy(), numpy_state, levels, torch.get_num_threads(), list(warnings.filters)

    caplog.set_level(logging.DEBUG, "lightning.pytorch")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(123)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            expected = get_process_state()
            cltr.train(**SMALL, learner=learner, trainer={"max_epochs": 2})
            np.testing.assert_equal(get_process_state(), expected)
    finally:
        torch.set_num_threads(thread_count)
    assert not caught and capfd.readouterr() == ("", "")


def test_epochs_that_min_epochs_enforces_train_like_any_other():
    early_stopping = EarlyStopping(**STOPPING)
    expected, actual = (
        cltr.train(**SMALL, learner="prop_dcg", trainer={"max_epochs": 6} | options).report["training"]["curves"]
        for options in ({}, {"min_epochs": 6, "callbacks": [early_stopping]})
    )
    assert early_stopping.stopped_epoch
    for name in ("train/loss", "train/gradient_noise"):
        assert actual[name] == expected[name]
