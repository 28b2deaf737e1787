"""Creating and running Lightning's Trainer for each stage of a learner."""

import copy
import inspect
import json
import logging
import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch import nn

from cltr.arguments import find_nearest
from cltr.errors import InputError
from cltr.learners.callbacks import (
    BestEpochSelection,
    EpochSeed,
    HistoryRecorder,
    MovingAverage,
    ReferenceMetricsLogger,
    RelativeEarlyStopping,
)
from cltr.learners.checkpoints import METADATA_KEY, AtomicCheckpointIO, StageCheckpoint, upgrade_checkpoint
from cltr.learners.data_module import ClickDataModule
from cltr.learners.devices import is_distributed
from cltr.learners.history import History
from cltr.learners.loggers import PrefixedLogger
from cltr.learners.module import RankerModule
from cltr.learners.progress import EpochProgressBar
from cltr.ranking.ranker import CustomModel
from cltr.ranking.scorers import MLP

# Batch rows × parameters. Below this, a second thread costs more time than it saves.
MIN_MULTITHREADED_STEP_SIZE = 50_000_000
# Warnings from Lightning and torch about choices that are deliberate here.
_IGNORED_WARNINGS = (
    ".*exists and is not empty",
    ".*GPU available but not used",
    ".*LeafSpec",
    ".*in eval mode at the start of training",
    ".*is smaller than the logging interval",
    ".*Total length of `list` across ranks is zero",
)


@dataclass(frozen=True)
class Stage:
    """One run of a Trainer."""

    name: str  # of its checkpoint
    max_epochs: int  # unless the options say otherwise
    history: History  # its rules for stopping and selection; training fills its curves
    averaging_window: int
    is_final: bool = True  # the curves of an earlier stage are logged under its name


@dataclass(kw_only=True)
class TrainerFactory:
    """The settings of a run that do not belong to its learner or its data."""

    options: dict[str, Any] = field(default_factory=dict)  # arguments of Lightning's Trainer, other than those below
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    scorer_factory: Callable[[int], nn.Module] = MLP  # takes the number of input columns
    seed: int = 0
    output_directory: Path | None = None  # holds checkpoints/
    resume: bool = False

    def __post_init__(self) -> None:
        known = inspect.signature(Trainer).parameters
        for key in self.options.keys() - known.keys():
            raise InputError(f"There is no key trainer.{key}. Did you mean trainer.{find_nearest(key, known)}?")
        if (precision := self.options.get("precision")) in ("16-true", "bf16-true"):
            raise InputError(
                f"trainer.precision={precision} stores weights too coarsely for the small updates of training and "
                f"averaging. Use trainer.precision={precision.replace('true', 'mixed')}."
            )

    @contextmanager
    def fork_rng(self) -> Iterator[None]:
        """Seed torch's CPU generator with `seed` for the block, and restore it afterwards."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            yield

    def create_scorer(self, width: int) -> nn.Module:
        """Return a scorer of `width` input columns, whose initial parameters depend only on `seed`."""
        with self.fork_rng():
            scorer = self.scorer_factory(width)
            if not isinstance(scorer, MLP):
                # This also initialises lazy layers, and gives a clear message for a wrong output shape.
                CustomModel(scorer)(np.zeros((2, width), np.float32))
        return scorer

    def record_metrics(self, history: History, metrics: dict[str, float]) -> None:
        """Append one step to `history` and to the loggers, for a learner that runs outside Lightning."""
        for logger in self.loggers:
            logger.log_metrics(metrics, len(history))
        history.append_metrics(metrics)

    def create_trainer(self, stage: Stage, stage_callbacks: Sequence[Callback], *, has_validation: bool) -> Trainer:
        """Return a Trainer with `stage_callbacks`, followed by the user's."""
        options: dict[str, Any] = {
            # Validation sums are float64, which Apple's GPUs lack.
            "accelerator": "cuda" if torch.cuda.is_available() else "cpu",
            "devices": 1,
            "max_epochs": stage.max_epochs,
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
            "use_distributed_sampler": False,
            "default_root_dir": self.output_directory,
            **self.options,
        }
        if not has_validation:
            options["limit_val_batches"] = 0
        if is_distributed(options):
            # Lightning's other launcher reruns the command, which would read the data again and restart a sweep.
            is_launched = "LOCAL_RANK" in os.environ or "SLURM_PROCID" in os.environ
            options.setdefault("strategy", "ddp" if is_launched else "ddp_spawn")
        user_callbacks, loggers = self.callbacks, self.loggers
        if not stage.is_final:
            # Neither a best score nor a checkpoint of this stage may count for the next one.
            user_callbacks = [
                copy.deepcopy(callback) if isinstance(callback, EarlyStopping) else callback
                for callback in user_callbacks
                if not isinstance(callback, Checkpoint)
            ]
            loggers = [PrefixedLogger(logger, f"{stage.name}/") for logger in loggers]
        all_callbacks = [*stage_callbacks, *user_callbacks]
        if any(isinstance(callback, ProgressBar) for callback in all_callbacks):
            options["enable_progress_bar"] = True
        elif options.get("enable_progress_bar", True):
            all_callbacks.append(EpochProgressBar(stage.name, stage.history))
        options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in all_callbacks)
        try:
            plugins = options.pop("plugins", None) or []
            plugins = [AtomicCheckpointIO(), *(plugins if isinstance(plugins, list) else [plugins])]
            return Trainer(callbacks=all_callbacks, logger=list(loggers), plugins=plugins, **options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"Lightning refused the trainer settings: {' '.join(str(error).split())}") from None

    def fit_module(self, module: RankerModule, data: ClickDataModule, stage: Stage) -> None:
        """Train `module`, or resume its training, and leave it with the averaged parameters of its best epoch."""
        history = stage.history
        path = self.output_directory and self.output_directory / "checkpoints" / f"{stage.name}.ckpt"
        resume_path, is_finished = path if self.resume and path and path.exists() else None, False
        if resume_path is not None:
            checkpoint = upgrade_checkpoint(resume_path, module)
            module.load_state_dict(checkpoint["state_dict"])
            history.curves = checkpoint["callbacks"]["HistoryRecorder"]["curves"]
            is_finished = checkpoint[METADATA_KEY]["is_finished"] or history.should_stop
        if not is_finished:
            with _preserve_process_state():
                self._run_trainer(module, data, stage, path, resume_path)
        if history.has_diverged:
            raise InputError(
                f"The {stage.name}'s loss stopped being finite in epoch {len(history)}, so no model was saved. "
                "Lower learner.learning_rate, or check your own scorer or metric."
            )
        if not len(history):
            raise InputError("No epoch was trained, so there is no model. Raise trainer.max_epochs.")

    def _run_trainer(
        self, module: RankerModule, data: ClickDataModule, stage: Stage, path: Path | None, resume_path: Path | None
    ) -> None:
        history, average = stage.history, MovingAverage(stage.averaging_window)
        recorder, selection = HistoryRecorder(history), BestEpochSelection(history, average)
        stopping = RelativeEarlyStopping(history)
        stage_callbacks = [EpochSeed(self.seed), average, recorder, stopping, selection]
        if stage.is_final and data.reference_metrics is not None:
            stage_callbacks.append(ReferenceMetricsLogger(data.reference_metrics, data.features))
        if path is not None and self.options.get("enable_checkpointing", True):
            stage_callbacks.append(StageCheckpoint(path, selection))
        trainer = self.create_trainer(stage, stage_callbacks, has_validation=data.validation_batches is not None)

        device = trainer.strategy.root_device
        if device.type == "cuda" and "deterministic" not in self.options:
            # A GPU otherwise sums gradients in any order, and a seed would not fix the model.
            torch.set_deterministic_debug_mode(torch.get_deterministic_debug_mode() or "warn")
        parameter_count = sum(parameter.numel() for parameter in module.parameters())
        if data.training_batches.sampler.batch_rows * parameter_count < MIN_MULTITHREADED_STEP_SIZE:
            torch.set_num_threads(1)
        with ExitStack() as stack:
            is_local_gpu = device.type == "cuda" and trainer.world_size == 1
            stack.enter_context(torch.random.fork_rng(devices=[device] if is_local_gpu else []))
            if trainer.strategy.launcher is not None:
                recorder.export_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "curves.json"
            with _restore_exit_status():
                trainer.fit(module, datamodule=data, ckpt_path=resume_path, weights_only=True)
            if recorder.export_path is not None and recorder.export_path.exists():
                history.curves = json.loads(recorder.export_path.read_text())


@contextmanager
def _preserve_process_state() -> Iterator[None]:
    """Silence Lightning for the block, then restore the process-wide settings, which may be the caller's."""
    thread_count, deterministic_mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    with warnings.catch_warnings(), ExitStack() as stack:
        for message in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(max(logger.level, logging.WARNING))
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
            # The setter imports torch's compiler, which takes seconds.
            if torch.get_deterministic_debug_mode() != deterministic_mode:
                torch.set_deterministic_debug_mode(deterministic_mode)


@contextmanager
def _restore_exit_status() -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM, which a scheduler takes for success, and with 1 on Ctrl-C."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as exit_request:
        if isinstance(exit_request.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
