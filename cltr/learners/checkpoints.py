"""Writing a stage's checkpoint atomically, and reading one of any format."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cltr.errors import InputError
from cltr.files import write_atomically
from cltr.learners.callbacks import BestEpochSelection
from cltr.learners.module import RankerModule, is_training_finished

CHECKPOINT_FORMAT = 2
METADATA_KEY = "cltr_extra_state"  # `signatures.is_checkpoint` searches for its suffix, which format 1 shares
# Saving takes as long as ten small steps.
MIN_STEPS_BETWEEN_CHECKPOINTS = 200


class StageCheckpoint(ModelCheckpoint):
    """Overwrites `path` with the latest training state. Its `state_dict` is the best epoch's, as in the saved model."""

    def __init__(self, path: Path, selection: BestEpochSelection) -> None:
        super().__init__(path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False)
        self._selection, self._saved_step, self._is_saving = selection, 0, False

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_due = not trainer.current_epoch or trainer.global_step >= self._saved_step + MIN_STEPS_BETWEEN_CHECKPOINTS
        if is_due or is_training_finished(trainer, trainer.current_epoch + 1):
            self._saved_step, self._is_saving = trainer.global_step, True
            super().on_train_epoch_end(trainer, module)
            self._is_saving = False

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._is_saving:  # and not a `ModelCheckpoint` of the user's
            is_finished = is_training_finished(trainer, trainer.current_epoch + 1)
            checkpoint[METADATA_KEY] = {"format": CHECKPOINT_FORMAT, "is_finished": is_finished}
            checkpoint["state_dict"] = self._selection.best_state

    def state_dict(self) -> dict[str, Any]:
        """Nothing, since the paths that it would hold become wrong when the output directory is moved."""
        return {}


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        # torch turns a failed write into a RuntimeError, so it only serialises.
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(buffer.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return Lightning's dict. Only tensors and plain values are unpickled, so the file can run no code."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = (checkpoint.get(METADATA_KEY) or checkpoint["state_dict"]["_extra_state"])["format"]
    except pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError, ValueError, AttributeError:
        raise InputError(f"{path} is damaged or no cltr checkpoint. Delete it to train that stage again.") from None
    if version > CHECKPOINT_FORMAT:
        raise InputError(f"{path} has format {version}, and this cltr reads up to {CHECKPOINT_FORMAT}. Upgrade cltr.")
    return checkpoint


def upgrade_checkpoint(path: Path, module: RankerModule) -> dict[str, Any]:
    """Read `path`, and rewrite it in the current format if it has format 1.

    Format 1 holds three copies of the scorer and no examination tower, which therefore keeps its state in `module`.
    """
    checkpoint = read_checkpoint(path)
    if METADATA_KEY in checkpoint:
        return checkpoint
    stored, scorer = checkpoint["state_dict"], module.get_scorer()
    scorer_name = next(name for name, child in module.named_children() if child is scorer)
    current, average, best = (
        dict(module.state_dict()) | {f"{scorer_name}.{key}": stored[f"{copy}.{key}"] for key in scorer.state_dict()}
        for copy in ("scorer", "averaged", "best")
    )
    curves = stored["_extra_state"]["curves"]
    checkpoint["callbacks"] |= {"MovingAverage": average, "BestEpochSelection": best}
    checkpoint["callbacks"]["HistoryRecorder"] = {"curves": curves}
    checkpoint |= {
        METADATA_KEY: {"format": CHECKPOINT_FORMAT, "is_finished": False},
        "state_dict": best,
        "training_state_dict": current,
        "gradient_noise": curves["train/gradient_noise"][-1],
        "hyper_parameters": dict(module.hparams),
    }
    groups = checkpoint["optimizer_states"][0]["param_groups"]
    if added := module.get_auxiliary_parameters():
        start = len(groups[0]["params"])
        groups.append(groups[0] | {"params": list(range(start, start + len(added))), "weight_decay": 0.0})
    AtomicCheckpointIO().save_checkpoint(checkpoint, path)
    return checkpoint
