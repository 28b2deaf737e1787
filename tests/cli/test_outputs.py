"""Commands replace only cltr's own files, and end a failed write with one line."""

import errno
import resource
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import torch
from torch.utils.tensorboard import SummaryWriter

from tests.commands import cltr

TINY = ("data.demo_queries=40", "data.demo_features=4", "clicks.sessions=600")
COMMANDS = {
    "train": ("train", *TINY, "scorer=linear", "trainer.max_epochs=1", "evaluation.folds=2"),
    "evaluate": ("evaluate", *TINY, "target.policy=uniform", "evaluation.folds=2"),
    "bias": ("bias", *TINY),
    "simulate": ("simulate", *TINY),
}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    for name, arguments in COMMANDS.items():
        assert cltr(*arguments, f"out={root / name}") == 0
    return root


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((command, "config.yaml") for command in COMMANDS),
        ("train", "checkpoints/ranker.ckpt"),
        ("train", "checkpoints/run.json"),
        ("train", "model/model.json"),
        ("train", "report.html"),
        ("evaluate", "report.json"),
        ("bias", "examination.json"),
        ("simulate", "clicks.parquet"),
    ],
)
def test_a_users_file_at_an_output_path_is_refused_before_reading(command, name, results, tmp_path, capsys):
    shutil.copytree(results / command, tmp_path, dirs_exist_ok=True)
    if name.endswith(".ckpt"):
        torch.save({"state_dict": {"weight": torch.ones(1)}}, tmp_path / name)
    elif name.endswith(".parquet"):
        pl.read_parquet(tmp_path / name).head(5).write_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_text('{"format": 1}')
    expected = read_files(tmp_path)
    capsys.readouterr()
    assert cltr(*COMMANDS[command], f"out={tmp_path}", "overwrite=true") == 2
    captured = capsys.readouterr()
    assert f"{name} was not written by cltr" in captured.err and not captured.out
    assert read_files(tmp_path) == expected


def test_overwrite_keeps_a_users_other_files(results, tmp_path):
    with SummaryWriter(tmp_path / "tensorboard") as writer:
        writer.add_scalar("train/loss", 1.0)
    for name in ("checkpoints/best.ckpt", ".partial-download/data.csv", ".lock", "clicks.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("user data")
    user_files = read_files(tmp_path)
    shutil.copytree(results / "train", tmp_path, dirs_exist_ok=True)
    old_events = set(tmp_path.glob("tensorboard/*.cltr"))
    assert cltr(*COMMANDS["train"], "seed=1", f"out={tmp_path}", "overwrite=true") == 0
    assert user_files.items() <= read_files(tmp_path).items()
    assert old_events and not any(path.exists() for path in old_events)


@pytest.mark.parametrize("command", COMMANDS)
def test_an_overwrite_never_pairs_a_config_with_another_runs_results(command, results, tmp_path, monkeypatch):
    """Each rename and deletion is followed by a snapshot, which is what a kill at that point would leave."""

    def read_results():
        paths = (path for pattern in ("[!.]*.*", "model/*") for path in tmp_path.glob(pattern))
        return {path.name: path.read_bytes() for path in paths}

    def record_snapshots(operation):
        def run_operation(*arguments, **options):
            with lock:
                result = operation(*arguments, **options)
                snapshots.append(read_results())
            return result

        return run_operation

    shutil.copytree(results / command, tmp_path, dirs_exist_ok=True)
    old, snapshots, lock = read_results(), [], threading.Lock()
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, record_snapshots(getattr(Path, name)))
    assert cltr(*COMMANDS[command], "seed=1", "data.demo_queries=41", f"out={tmp_path}", "overwrite=true") == 0
    new = read_results()
    assert new.keys() == old.keys() and snapshots[-1] == new != old
    for snapshot in snapshots:
        if snapshot.keys() & {"config.yaml", "report.json", "report.html"}:
            assert snapshot.items() <= old.items() or snapshot.items() <= new.items()


@pytest.mark.parametrize("name", ["model", "config.yaml"])
def test_a_symbolic_link_to_another_run_is_kept(name, results, tmp_path, capsys):
    (tmp_path / name).symlink_to(results / "train" / name)
    assert cltr(*COMMANDS["train"], f"out={tmp_path}", "overwrite=true") == 2
    assert "is kept" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "simulate"])
def test_the_output_of_the_first_release_can_be_overwritten(command, tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "outputs" / command, tmp_path, dirs_exist_ok=True)
    previous = read_files(tmp_path)
    assert cltr(*COMMANDS[command], f"out={tmp_path}") == 2
    assert cltr(*COMMANDS[command], "seed=1", f"out={tmp_path}", "overwrite=true") == 0
    assert not previous.items() & read_files(tmp_path).items()


@pytest.mark.parametrize("out", ["simulate", "train", "scores.parquet", "scores.csv.gz", "ranker.onnx"])
def test_a_failed_write_is_one_line_and_status_1(out, results, tmp_path, capsys):
    model = f"model={results}/train/model"
    scoring = ("score", model, f"data.path={results}/simulate/features.parquet")
    arguments = COMMANDS.get(out) or (("export", model) if out.endswith(".onnx") else scoring)
    # The limit for `train` admits its config, and not its first checkpoint.
    with limit_file_size(4000 if out == "train" else 500):
        status = cltr(*arguments, f"out={tmp_path / out}")
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and f"File too large: {tmp_path}" in line


def test_a_failed_tensorboard_write_is_one_line_and_status_1(tmp_path, monkeypatch, capsys):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(SummaryWriter, "add_scalar", raise_disk_full)
    assert cltr(*COMMANDS["train"], f"out={tmp_path}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left" in line
