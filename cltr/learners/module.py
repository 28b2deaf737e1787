"""What the Lightning modules share: the optimiser, the group lasso, and the training and validation steps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from cltr.data.ragged import Array
from cltr.learners.batches import QueryBatch
from cltr.learners.features import FeatureStore
from cltr.learners.validation import ValidationBatch, ValidationMetrics
from cltr.ranking.scorers import MLP

DEFAULT_LEARNING_RATE, DEFAULT_WEIGHT_DECAY = 5e-3, 0.1
_INFERENCE_ROWS = 2048  # scored at a time, so that the activations stay in the cache
_NOISE_ESTIMATE_STEPS = 30  # a longer first epoch starts the group lasso after this many steps


class RankerModule(LightningModule, ABC):
    """Trains a scorer on batches of `QueryBatch`, and logs `train/*` and `val/*` once in each epoch.

    Args:
        learning_rate: Of AdamW.
        weight_decay: Of AdamW, on the scorer only.
        sparsity: The coefficient of an `MLP`'s group lasso, in units of the gradient noise.
    """

    def __init__(
        self,
        *,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        weight_decay: float = DEFAULT_WEIGHT_DECAY,
        sparsity: float = 1.0,
    ) -> None:
        super().__init__()
        self.learning_rate, self.weight_decay, self.sparsity = learning_rate, weight_decay, sparsity
        self.gradient_noise = 0.0  # the norm of the last epoch's gradient with respect to the scores
        self._epoch_sums = torch.zeros(2)  # of the loss, and of the squares of that gradient
        self._validation_metrics: ValidationMetrics | None = None

    @abstractmethod
    def get_scorer(self) -> nn.Module:
        """Return the module that maps [rows, width] to [rows] or [rows, members]."""

    @abstractmethod
    def compute_loss(self, scores: Tensor, batch: QueryBatch) -> Tensor:
        """Return the batch's term of an epoch's loss, from [members, rows] `scores`."""

    def get_auxiliary_parameters(self) -> list[nn.Parameter]:
        """Return the trainable parameters outside the scorer."""
        scorer_parameters = set(self.get_scorer().parameters())
        return [each for each in self.parameters() if each.requires_grad and each not in scorer_parameters]

    def compute_log_likelihoods(self, scores: Tensor, targets: Tensor) -> Tensor | None:
        """Return the log-likelihood of each row's click targets, if the scores predict clicks."""
        return None

    def forward(self, features: Tensor) -> Tensor:
        """Return [rows] scores from [rows, width] `features`."""
        return self._score_members(features).mean(0)

    @torch.no_grad()
    def score_rows(self, features: FeatureStore | Tensor, rows: Array) -> Array:
        """Return one float64 score for each of `rows`, which index `features`."""
        chunks = torch.from_numpy(rows.astype(np.int64)).split(_INFERENCE_ROWS)
        return torch.cat([self(features[chunk].to(self.device)) for chunk in chunks]).double().cpu().numpy()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: list[dict[str, Any]] = [{"params": list(self.get_scorer().parameters())}]
        if auxiliary := self.get_auxiliary_parameters():
            groups.append({"params": auxiliary, "weight_decay": 0.0})
        # In mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        fused = not (self.trainer.gradient_clip_val and self.trainer.precision.endswith("mixed"))
        return torch.optim.AdamW(groups, lr=self.learning_rate, weight_decay=self.weight_decay, fused=fused)

    def on_train_epoch_start(self) -> None:
        self._epoch_sums = torch.zeros(2, device=self.device)

    def training_step(self, batch: QueryBatch, batch_idx: int) -> Tensor:
        trainer, scorer = self.trainer, self.get_scorer()
        if batch_idx == _NOISE_ESTIMATE_STEPS and not self.gradient_noise:
            self.gradient_noise = (self._reduce_epoch_sums()[1] * trainer.num_training_batches / batch_idx) ** 0.5
        scores = self._score_members(batch.features)
        loss = self.compute_loss(scores, batch)
        self._epoch_sums[0] += loss.detach()
        # The objective estimates the epoch's loss. DDP averages gradients, whereas the shards' losses must be summed.
        scale = trainer.num_training_batches * trainer.world_size
        objective = loss * scale
        # Lightning rescales the objective for mixed precision and for gradient accumulation.
        loss_scales: list[Tensor] = []

        def accumulate_squares(gradients: Tensor) -> None:
            self._epoch_sums[1] += (gradients / loss_scales[0]).square().sum() * (len(gradients) / scale**2)

        objective.register_hook(loss_scales.append)
        scores.register_hook(accumulate_squares)
        if not (self.gradient_noise and self.sparsity and isinstance(scorer, MLP)):
            return objective
        # An uninformative feature has a gradient of about this norm, so one coefficient suits logs of every size.
        return objective + self.sparsity * self.gradient_noise * scorer.compute_group_lasso()

    def on_train_batch_end(self, outputs: Any, batch: QueryBatch, batch_idx: int) -> None:
        # Logging in `on_train_epoch_end` would be too late for callbacks, and in every step too slow.
        if self.trainer.is_last_batch or is_training_finished(self.trainer, self.current_epoch):
            loss, squares = self._reduce_epoch_sums()
            self.gradient_noise = squares**0.5
            self.log_epoch_metrics({"train/loss": loss, "train/gradient_noise": self.gradient_noise})

    def on_validation_start(self) -> None:
        self._validation_metrics = None

    def validation_step(self, batch: ValidationBatch) -> None:
        features, targets = batch.lists.features, batch.lists.targets
        assert features is not None
        self._validation_metrics = self._validation_metrics or ValidationMetrics(batch.gains, self.device)
        scores = torch.cat([self(chunk) for chunk in features.split(_INFERENCE_ROWS)])
        log_likelihoods = None if targets is None else self.compute_log_likelihoods(scores, targets)
        self._validation_metrics.update(scores, batch, log_likelihoods)

    def on_validation_epoch_end(self) -> None:
        if self._validation_metrics is not None:
            self.log_epoch_metrics(self._validation_metrics.compute_and_reset())

    def log_epoch_metrics(self, metrics: Mapping[str, Tensor | float]) -> None:
        """Log values that are already reduced over the epoch and the processes, with the epoch as their step."""
        values = {**metrics, "step": float(self.current_epoch)}
        self.log_dict(values, on_step=False, on_epoch=True, batch_size=1, sync_dist=self.trainer.world_size > 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["gradient_noise"] = self.gradient_noise

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.gradient_noise = checkpoint["gradient_noise"]

    def _save_arguments(self, **arguments: Any) -> None:
        """Record the constructor's `arguments` for `load_from_checkpoint`. None stands for one that is code."""
        arguments |= {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay, "sparsity": self.sparsity}
        self.save_hyperparameters({name: value for name, value in arguments.items() if value is not None}, logger=False)

    def _reduce_epoch_sums(self) -> list[float]:
        return self.trainer.strategy.reduce(self._epoch_sums.clone(), reduce_op="sum").tolist()

    def _score_members(self, features: Tensor | None) -> Tensor:
        if features is None:
            raise ValueError("the batch has no features; pass features= to QueryBatches")
        scorer = self.get_scorer()
        scores = scorer(features.to(next(scorer.parameters()).dtype))
        scores = scores[None] if scores.ndim == 1 else scores.T
        # The losses take differences of cumulative sums, for which half precision is too coarse.
        return scores.float() if scores.itemsize < 4 else scores


def is_training_finished(trainer: Trainer, epoch_count: int) -> bool:
    """Whether `trainer` stops after `epoch_count` complete epochs. `min_epochs` and `min_steps` defer `should_stop`."""
    step_count = trainer.global_step
    can_stop = epoch_count >= (trainer.min_epochs or 0) and step_count >= (trainer.min_steps or 0)
    return (trainer.should_stop and can_stop) or epoch_count == trainer.max_epochs or step_count == trainer.max_steps


def get_mlp_arguments(scorer: nn.Module) -> list[Any] | None:
    """Return the positional arguments that rebuild the built-in `MLP`, or None for any other module."""
    if type(scorer) is not MLP:
        return None
    width, *hidden = (weight.shape[2] for weight in scorer.weights)
    return [width, hidden, scorer.activation, scorer.members]


def restore_scorer(scorer: nn.Module | list[Any]) -> nn.Module:
    """Return `scorer`, or the `MLP` whose arguments a checkpoint stores in its place."""
    return scorer if isinstance(scorer, nn.Module) else MLP(*scorer)
