"""The callbacks of a network's training: seeding, weight averaging, history, stopping and selection."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from cltr.learners.data_module import ReferenceMetrics
from cltr.learners.features import FeatureStore
from cltr.learners.history import History


class EpochSeed(Callback):
    """Seeds torch from the epoch's index, so that a resumed run repeats an uninterrupted one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        seed = int(np.random.default_rng([self.seed, trainer.current_epoch, trainer.global_rank]).integers(2**62))
        torch.default_generator.manual_seed(seed)
        if module.device.type == "cuda":
            torch.cuda.manual_seed(seed)


class MovingAverage(Callback):
    """Validates and saves an exponential moving average of the parameters over about `window` steps.

    Lightning's `WeightAveraging` reads its step count back from the GPU in every step, and keeps the average private.
    """

    def __init__(self, window: int) -> None:
        self.window = window
        self._average: dict[str, Tensor] = {}
        self._pairs: list[tuple[Tensor, Tensor]] = []  # the average and the parameter
        self._backup: list[Tensor] = []

    def get_averaged_state(self, module: LightningModule) -> dict[str, Any]:
        """Return a copy of the module's state with the averaged parameters."""
        return copy.deepcopy(dict(module.state_dict()) | self._average)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        parameters = module.named_parameters(remove_duplicate=False)
        current = {name: parameter.detach() for name, parameter in parameters if parameter.requires_grad}
        self._average = {name: self._average.get(name, value).to(value, copy=True) for name, value in current.items()}
        self._pairs = [(self._average[name], value) for name, value in current.items()]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # The window grows with the run, so that the untrained parameters soon have no weight.
        weight = 1 / min(self.window, 1 + trainer.global_step / 3)
        for average, current in self._pairs:
            average.lerp_(current, weight)

    def on_validation_start(self, *_: Any) -> None:
        self._backup = [current.clone() for _, current in self._pairs]
        for average, current in self._pairs:
            current.copy_(average)

    def on_validation_end(self, *_: Any) -> None:
        for backup, (_average, current) in zip(self._backup, self._pairs, strict=True):
            current.copy_(backup)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["training_state_dict"] = checkpoint["state_dict"]
        checkpoint["state_dict"] = self.get_averaged_state(module)

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        module.load_state_dict(checkpoint["training_state_dict"])

    def state_dict(self) -> dict[str, Any]:
        return self._average

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._average = state_dict


class ReferenceMetricsLogger(Callback):
    """Logs `reference_metrics` of the module's scores of `features` after each validation."""

    def __init__(self, reference_metrics: ReferenceMetrics, features: FeatureStore) -> None:
        self.reference_metrics, self.features = reference_metrics, features

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        module.log_epoch_metrics(self.reference_metrics(lambda rows: module.score_rows(self.features, rows)))


class HistoryRecorder(Callback):
    """Appends each epoch's `train/*` and `val/*` metrics to `history`.

    Lightning returns no callback state from spawned processes, so the curves are also written to `export_path`.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        self.export_path: Path | None = None
        self._has_validated = False

    def on_validation_end(self, trainer: Trainer, _: LightningModule) -> None:
        self._has_validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, _: LightningModule) -> None:
        logged, prefixes = trainer.callback_metrics, ("train/", "val/") if self._has_validated else ("train/",)
        names = [name for prefix in prefixes for name in logged if name.startswith(prefix)]
        self.history.append_metrics({name: float(logged[name]) for name in names})
        self._has_validated = False

    def on_train_end(self, trainer: Trainer, _: LightningModule) -> None:
        if self.export_path is not None and trainer.local_rank == 0:
            self.export_path.write_text(json.dumps(self.history.curves))

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.history.curves}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history.curves = state_dict["curves"]


class RelativeEarlyStopping(Callback):
    """Stops by `History.should_stop`. Unlike in Lightning's `EarlyStopping`, `min_delta` is relative."""

    def __init__(self, history: History) -> None:
        self.history = history

    def on_train_epoch_end(self, trainer: Trainer, _: LightningModule) -> None:
        trainer.should_stop |= self.history.should_stop


class BestEpochSelection(Callback):
    """Keeps the averaged parameters of `history`'s best epoch in memory, and loads them when training ends."""

    def __init__(self, history: History, average: MovingAverage) -> None:
        self.history, self.average = history, average
        self.best_state: dict[str, Any] = {}

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.history.best == len(self.history) - 1:
            self.best_state = self.average.get_averaged_state(module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.best_state:
            module.load_state_dict(self.best_state)

    def state_dict(self) -> dict[str, Any]:
        return self.best_state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_state = state_dict
