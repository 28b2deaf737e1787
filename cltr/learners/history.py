"""A training run's curves, and the rules for stopping and selection that read them."""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass
class History:
    """One value of each curve for every epoch, boosting stage or value of C."""

    selection: str | None = None  # the curve to maximise; without one the last epoch is selected
    patience: int | None = None  # early stopping looks at this many of the latest epochs
    min_delta: float = 0.0  # the relative improvement of the best value that those epochs must bring
    curves: dict[str, list[float]] = field(default_factory=dict)

    def append_metrics(self, metrics: dict[str, float]) -> None:
        """Add one epoch. A curve is NaN in an epoch that did not compute it."""
        epoch_count = len(self)
        for name in {**self.curves, **metrics}:
            self.curves.setdefault(name, [math.nan] * epoch_count).append(metrics.get(name, math.nan))

    def __len__(self) -> int:
        return max(map(len, self.curves.values()), default=0)

    @property
    def best(self) -> int:
        """The latest epoch with the highest value."""
        values = self._selection_values
        return len(self) - 1 - (int(np.argmax(values[::-1])) if values else 0)

    @property
    def objective(self) -> float:
        """The selection curve at the best epoch; else `val/denoised_dcg` there; NaN without validation."""
        curve = self.curves.get(self.selection or "") or self.curves.get("val/denoised_dcg")
        return curve[self.best] if curve else math.nan

    @property
    def has_diverged(self) -> bool:
        return not math.isfinite(self.curves.get("train/loss", [0.0])[-1])

    @property
    def should_stop(self) -> bool:
        values = self._selection_values
        if self.has_diverged or self.patience is None or len(values) <= self.patience:
            return self.has_diverged
        earlier, recent = max(values[: -self.patience]), max(values[-self.patience :])
        return recent - earlier < self.min_delta * abs(earlier)

    @property
    def _selection_values(self) -> list[float]:
        return [-math.inf if math.isnan(value) else value for value in self.curves.get(self.selection or "", [])]
