"""The default batch size and length of a network's training. More data needs fewer epochs."""

from dataclasses import dataclass

import numpy as np

from cltr.data.ragged import Array

MIN_STEPS, MAX_STEPS, MAX_EPOCHS = 700, 4000, 100  # for each stage
MAX_ROW_VISITS = 8_000_000  # for all stages together
PATIENCE_STEPS = 400
LARGE_LOG_MIN_DELTA = 0.002
# From these sizes on, the schedule trades a little quality for time.
LARGE_LOG_IMPRESSIONS = 1_000_000
LARGE_SET_ROWS = 250_000


@dataclass(frozen=True)
class TrainingSchedule:
    row_count: int  # in the training lists
    impression_count: int
    stage_count: int = 1

    def compute_batch_rows(self, stage_rows: int) -> int:
        max_batch_rows = min(self._max_passes * self.row_count // MIN_STEPS, 8192)
        return min(max(stage_rows // 100, 512) * self.step_scale, max_batch_rows)

    def compute_patience(self, steps_per_epoch: int) -> int:
        return min(max(PATIENCE_STEPS // self.step_scale**2 // steps_per_epoch, 2), 30)

    def compute_max_epochs(self, steps_per_epoch: int) -> int:
        epochs = max(MAX_STEPS // self.step_scale // steps_per_epoch, 1)
        return min(epochs, MAX_EPOCHS // self.step_scale, self._max_passes)

    def sample_query_weights(self, session_counts: Array, seed: int) -> Array:
        """Return [queries] inverse sampling probabilities for the second stage: 0 if left out, and 1 on average.

        The click weights of a query with few sessions mostly repeat the first stage's prediction, so a sample of such
        queries suffices.
        """
        probabilities = np.minimum(np.maximum(session_counts, 1) * self.subsample_rate, 1.0)
        return (np.random.default_rng(seed).random(len(probabilities)) < probabilities) / probabilities

    @property
    def min_delta(self) -> float:
        """A large log's validation curves are smooth, and keep rising slightly after the ranking has converged."""
        return LARGE_LOG_MIN_DELTA if self.step_scale > 1 else 0.0

    @property
    def subsample_rate(self) -> float:
        """1, or less for a large set, which needs less weight decay and less training in the second stage."""
        return min(LARGE_SET_ROWS / self.row_count, 1.0)

    @property
    def step_scale(self) -> int:
        """Half as many steps of twice the size do as well on a large log, and worse on a small one."""
        return 2 if self.impression_count >= LARGE_LOG_IMPRESSIONS else 1

    @property
    def _max_passes(self) -> int:
        return max(MAX_ROW_VISITS // self.stage_count // self.row_count, 1)
