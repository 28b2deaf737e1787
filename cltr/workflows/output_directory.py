"""A command's output directory. Only cltr's own files in it are replaced, and only with `overwrite` or `resume`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from cltr import signatures
from cltr.config.options import escape_interpolations, serialize_values
from cltr.config.schema import BiasConfig, EvaluateConfig, SimulateConfig, TrainConfig
from cltr.errors import InputError
from cltr.files import (
    TEMPORARY_PREFIX,
    Signature,
    check_replaceable,
    check_writable,
    create_staging_directory,
    is_own_file,
    move_into,
    write_text,
)
from cltr.learners.devices import is_distributed

type _Outputs = dict[str, Signature]  # by path, relative to the output directory

RUN_RECORD = "checkpoints/run.json"
_EVENT_FILES = "tensorboard/events.out.tfevents.*"
_CONFIG: _Outputs = {"config.yaml": signatures.is_config}
_REPORTS: _Outputs = {"report.html": signatures.is_html_report, "report.json": signatures.is_json_report}
_CURVE: _Outputs = {"examination.json": signatures.is_curve}
_MODEL: _Outputs = dict.fromkeys(("model/model.json", "model/weights.safetensors"), signatures.is_model_file)
_CHECKPOINTS: _Outputs = dict.fromkeys(("checkpoints/head.ckpt", "checkpoints/ranker.ckpt"), signatures.is_checkpoint)
_TABLES: _Outputs = dict.fromkeys(("clicks.parquet", "features.parquet"), signatures.is_simulated_table)
_RESULTS = _CONFIG | _REPORTS | _CURVE | _MODEL | _CHECKPOINTS | _TABLES
# The files that each command writes, by the type of its config.
_OUTPUTS: dict[type, _Outputs] = {
    SimulateConfig: _CONFIG | _TABLES,
    BiasConfig: _CONFIG | _REPORTS | _CURVE,
    EvaluateConfig: _CONFIG | _REPORTS,
    TrainConfig: _CONFIG | _REPORTS | _MODEL | _CHECKPOINTS | {RUN_RECORD: signatures.is_run_record},
}


def is_nonzero_rank(config: SimulateConfig) -> bool:
    """Whether this process is a worker of a distributed run other than the first, which writes nothing."""
    return is_distributed(getattr(config, "trainer", {})) and any(
        int(os.environ.get(name, 0)) for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )


def check_output_directory(config: SimulateConfig) -> None:
    """Raise InputError if the command cannot write to `config.out`, or would replace a file that it must keep."""
    if config.out is None or is_nonzero_rank(config):
        return
    directory = Path(config.out).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"out={config.out} is a file, and this command writes a directory. Choose another out=.")
    _check_outputs(directory, config)
    if config.overwrite or (getattr(config, "resume", False) and (directory / RUN_RECORD).exists()):
        return
    if results := _find_own_files(directory, _RESULTS):
        is_resumable = isinstance(config, TrainConfig)
        remedy = "overwrite=true to replace it" + (", or resume=true to continue that run" if is_resumable else "")
        name = results[0].relative_to(directory)
        raise InputError(f"{directory} already holds {name}. Choose another out=, or pass {remedy}.")


@contextmanager
def lock_output_directory(config: SimulateConfig) -> Iterator[Path | None]:
    """Yield the output directory under an exclusive lock, or None if this process writes nothing."""
    if config.out is None or is_nonzero_rank(config):
        yield None
        return
    directory = Path(config.out).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".cltr.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {directory}. Wait for it, or choose another out=.") from None
    with lock:
        check_output_directory(config)
        # A run that was killed leaves its unfinished files behind.
        for leftover in [*directory.glob(f"{TEMPORARY_PREFIX}*"), *directory.glob(f"checkpoints/{TEMPORARY_PREFIX}*")]:
            shutil.rmtree(leftover)
        yield directory


@contextmanager
def replace_results(directory: Path, config: SimulateConfig) -> Iterator[Path]:
    """Yield a staging directory. If the block succeeds, move its content and the config into `directory`.

    The previous reports and config are deleted first, and the new ones are moved last. So wherever the process is
    killed, no config or report lies beside another run's version of the staged files.
    `report.json` is the last file to appear.
    """
    with create_staging_directory(directory) as staging_directory:
        yield staging_directory
        write_config(staging_directory, config)
        _check_outputs(directory, config)  # another program may have written there during the run
        descriptions = _CONFIG | _REPORTS
        for path in reversed(_find_own_files(directory, descriptions)):
            path.unlink()
        for path in sorted(staging_directory.iterdir(), key=lambda path: (path.name in descriptions, path.name)):
            move_into(path, directory)


def write_config(directory: Path, config: SimulateConfig) -> None:
    """Write config.yaml into `directory`."""
    # Read back by Hydra, this repeats the run elsewhere, and a name that looks like an interpolation stays text.
    values = serialize_values(config.values) | {"out": None}
    values |= dict.fromkeys(values.keys() & {"overwrite", "resume"}, False)
    write_text(directory / "config.yaml", signatures.CONFIG_HEADER + OmegaConf.to_yaml(escape_interpolations(values)))


def start_new_run(directory: Path, config: TrainConfig, record: str) -> None:
    """Delete cltr's checkpoints and TensorBoard events, and write the run `record` and the config."""
    events: _Outputs = {f"tensorboard/{path.name}": signatures.is_event_file for path in directory.glob(_EVENT_FILES)}
    for stale in _find_own_files(directory, _CHECKPOINTS | events):
        stale.unlink()
    # The record comes first: a directory with a config and no record could not be resumed.
    write_text(directory / RUN_RECORD, record)
    # Earlier results keep their own config until `replace_results` replaces both.
    if not _find_own_files(directory, _MODEL | _REPORTS | _CURVE | _TABLES):
        write_config(directory, config)


def _check_outputs(directory: Path, config: SimulateConfig) -> None:
    for name, signature in _OUTPUTS[type(config)].items():
        check_replaceable(directory / name, signature, overwrite=True)
    if isinstance(config, TrainConfig):
        check_writable(directory / "tensorboard")
        if (model := directory / "model").is_symlink():
            raise InputError(f"{model} is a symbolic link, so it is kept. Move it, or choose another out=.")


def _find_own_files(directory: Path, outputs: _Outputs) -> list[Path]:
    return [directory / name for name, signature in outputs.items() if is_own_file(directory / name, signature)]
