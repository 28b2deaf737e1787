"""A progress bar that advances once in each epoch, since redrawing it takes longer than a step."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cltr.learners.history import History


class EpochProgressBar(ProgressBar):
    def __init__(self, stage: str, history: History) -> None:
        super().__init__()
        self._stage, self._history, self._enabled = stage, history, True
        self._bar: Progress | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        console = Console(stderr=True)
        if self._enabled and console.is_terminal:
            columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.fields[metrics]}"))
            self._bar = Progress(f"Training the {self._stage}", *columns, console=console, transient=True)
            self._bar.add_task("", total=trainer.max_epochs, completed=trainer.current_epoch, metrics="")
            self._bar.start()

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        if self._bar is not None:
            names = [name for name in ("train/loss", self._history.selection) if name in self._history.curves]
            metrics = "  ".join(f"{name} {self._history.curves[name][-1]:.4f}" for name in names)
            self._bar.update(self._bar.task_ids[0], completed=trainer.current_epoch, metrics=metrics)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
