"""Real processes, killed or out of disk space, and then resumed."""

import json
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from cltr.errors import InputError
from cltr.learners.checkpoints import METADATA_KEY, read_checkpoint
from tests.commands import SMALL, cltr, report_of, start, weights_of

RUN = ("train", *SMALL, "trainer.max_epochs=25", "learner.patience=25")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    assert cltr(*RUN, f"out={out}") == 0
    return out


def wait_for_path(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


@pytest.mark.parametrize(
    ("stage", "sent", "status"),
    [
        ("config.yaml", signal.SIGKILL, -9),
        ("checkpoints/head.ckpt", signal.SIGKILL, -9),
        ("checkpoints/ranker.ckpt", signal.SIGKILL, -9),
        ("model", signal.SIGKILL, -9),
        ("checkpoints/head.ckpt", signal.SIGTERM, 143),
        ("checkpoints/ranker.ckpt", signal.SIGINT, 130),
    ],
)
def test_a_stopped_run_resumes_to_the_model_of_an_uninterrupted_one(stage, sent, status, uninterrupted, tmp_path):
    process = start(
        *RUN, f"out={tmp_path}", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    wait_for_path(tmp_path / stage, process)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert not (tmp_path / "report.json").exists()

    assert cltr(*RUN, f"out={tmp_path}", "resume=true") == 0
    assert np.array_equal(weights_of(tmp_path), weights_of(uninterrupted))
    assert report_of(tmp_path)["training"] == report_of(uninterrupted)["training"]


def test_a_full_disk_leaves_earlier_results_intact(uninterrupted, tmp_path):
    shutil.copytree(uninterrupted, tmp_path, dirs_exist_ok=True)
    limit_size = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    process = start(*RUN, f"out={tmp_path}", "overwrite=true", preexec_fn=limit_size)
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1 and "too large" in line
    assert report_of(tmp_path) == report_of(uninterrupted)
    assert cltr(*RUN, f"out={tmp_path}", "resume=true") == 0
    assert np.array_equal(weights_of(tmp_path), weights_of(uninterrupted))


def test_a_second_run_cannot_write_to_the_same_directory(uninterrupted, tmp_path, capsys):
    process = start(*RUN, f"out={tmp_path}")
    wait_for_path(tmp_path / "config.yaml", process)
    process.send_signal(signal.SIGSTOP)
    status = cltr(*RUN, f"out={tmp_path}", "overwrite=true")
    process.send_signal(signal.SIGCONT)
    assert status == 2 and "Another run" in capsys.readouterr().err
    assert process.communicate()[1] == ""
    assert np.array_equal(weights_of(tmp_path), weights_of(uninterrupted))


@pytest.mark.parametrize(
    ("change", "named"),
    [("learner.learning_rate=0.1", "learner.learning_rate"), ("+scorer.hidden=[3]", "scorer.hidden")],
)
def test_resuming_with_other_settings_is_refused(change, named, uninterrupted, capsys):
    assert cltr(*RUN, change.lstrip("+"), f"out={uninterrupted}", "resume=true") == 2
    assert named in capsys.readouterr().err


def test_resuming_with_other_data_is_refused(tmp_path, capsys):
    run = ("train", "data=table", f"data.path={tmp_path}/log", "trainer.max_epochs=1", f"out={tmp_path}/run")
    assert cltr("simulate", *SMALL, f"out={tmp_path}/log") == 0 and cltr(*run) == 0
    assert cltr("simulate", *SMALL, "clicks.noise=0.11", f"out={tmp_path}/log", "overwrite=true") == 0
    assert cltr(*run, "resume=true") == 2
    assert "the data changed" in capsys.readouterr().err


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("fault", ["truncated", "newer", "code"])
def test_a_bad_checkpoint_is_refused_and_runs_no_code(fault, uninterrupted, tmp_path, capsys):
    shutil.copytree(uninterrupted, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "checkpoints" / "head.ckpt"
    checkpoint = read_checkpoint(path)
    checkpoint[METADATA_KEY]["format"] = 3 if fault == "newer" else FileCreatingPickle(tmp_path / "created")
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:2000])
    else:
        torch.save(checkpoint, path)
    assert cltr(*RUN, f"out={tmp_path}", "resume=true") == 2
    assert ("Upgrade" if fault == "newer" else "damaged") in capsys.readouterr().err
    assert not (tmp_path / "created").exists()


def resume_stored_run(version, directory, *overrides):
    stored_run = FIXTURES / f"format-{version}" / "run"
    config = ("--config-dir", stored_run, "--config-name", "config")
    return cltr("train", *config, f"data.path={directory}/log.csv", *overrides, f"out={directory}", "resume=true")


def read_stored_state(path, name):
    """Return the curves and the scorer's training parameters, from a checkpoint of either format."""
    checkpoint = read_checkpoint(path)
    state = checkpoint.get("training_state_dict", checkpoint["state_dict"])
    curves = (state.get("_extra_state") or checkpoint["callbacks"]["HistoryRecorder"])["curves"]
    return curves, torch.cat([value.flatten() for key, value in state.items() if key.startswith(f"{name}.")])


@pytest.mark.parametrize(
    ("version", "defaults"), [(1, ()), (1, ("learning_rate", "weight_decay", "averaging")), (2, ()), (3, ())]
)
def test_a_run_of_each_format_resumes_from_its_stored_weights(version, defaults, tmp_path):
    shutil.copytree(FIXTURES / f"format-{version}" / "run", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "checkpoints" / "ranker.ckpt"
    stored_curves, _ = read_stored_state(path, "scorer")
    # A new initialisation would not reproduce this change to the stored weights.
    checkpoint = read_checkpoint(path)
    checkpoint.get("training_state_dict", checkpoint["state_dict"])["scorer.biases.1"].fill_(5.0)
    torch.save(checkpoint, path)
    stored_weights = read_stored_state(path, "scorer")[1]

    assert resume_stored_run(version, tmp_path, *(f"learner.{key}=null" for key in defaults)) == 0
    losses = report_of(tmp_path)["training"]["curves"]["train/loss"]
    assert len(stored_curves["train/loss"]) == 2 and len(losses) == 4
    assert losses[:2] == stored_curves["train/loss"]
    assert 0 < (read_stored_state(path, "scorer")[1] - stored_weights).abs().max() < 0.05


@pytest.mark.parametrize("learner", ["network", "decomposition"])
def test_an_unfinished_tower_of_format_1_resumes(learner, tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "run", tmp_path, dirs_exist_ok=True)
    (tmp_path / "checkpoints" / "ranker.ckpt").unlink()
    record_path, path = tmp_path / "checkpoints" / "run.json", tmp_path / "checkpoints" / "head.ckpt"
    record = json.loads(record_path.read_text())
    record["identity"] |= {"trainer.max_epochs": 6, "learner.model": learner}
    record_path.write_text(json.dumps(record))
    stored_curves, stored_weights = read_stored_state(path, "scorer")

    assert resume_stored_run(2, tmp_path, "trainer.max_epochs=6", f"learner.model={learner}") == 0
    curves, weights = read_stored_state(path, "relevance")
    assert len(curves["train/loss"]) == 6 and curves["train/loss"][:4] == stored_curves["train/loss"]
    assert 0 < (weights - stored_weights).abs().max() < 0.05


def test_a_report_that_fails_does_not_lose_the_model(tmp_path, monkeypatch):
    def raise_error(*_, **__):
        raise InputError("No report.")

    monkeypatch.setattr("cltr.workflows.train.build_training_report", raise_error)
    assert cltr("train", *SMALL, "trainer.max_epochs=1", f"out={tmp_path}") == 2
    assert len(weights_of(tmp_path))


def test_a_loss_that_stops_being_finite_saves_no_model(tmp_path, capsys):
    assert cltr("train", *SMALL, "learner.learning_rate=1e30", f"out={tmp_path}") == 2
    assert "learning_rate" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
