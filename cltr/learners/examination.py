"""The built-in examination tower, and its initialisation from the GLM's Fisher solution."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cltr.click_models.statistics import ClickStatistics
from cltr.data import ragged
from cltr.data.click_log import ClickLog
from cltr.data.ragged import Array
from cltr.learners.batches import SessionData

_CASCADE_LIMIT = 1.02  # keeps log(1 − r) finite at r = 1


class ExaminationInputs(NamedTuple):
    """What an examination tower maps to [sessions, slots] log examination probabilities. Slots run from the top."""

    positions: Tensor  # [sessions, slots], 0 at the top
    attraction: Tensor  # [sessions, slots] each shown item's click probability once examined
    mask: Tensor  # [sessions, slots], true for impressions; padding comes last
    items: Tensor  # [sessions, slots] indices into `features`
    features: Tensor  # [rows, width]


class ExaminationTower(nn.Module):
    """log e_k = log θ_k + Σ_{j<k} log c(r_j), with log c(r) = w_1 · r − w_2 · log(1.02 − r).

    These are the GLM's terms in the attraction r of the items above. The first is exact for c = exp(−β · r), and the
    second approximates a cascade. θ_1 is not trained, since the scale of relevance would absorb it.

    Args:
        depth: The number of positions.
    """

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.log_theta = nn.Parameter(torch.zeros(depth))
        self.continuation_weights = nn.Parameter(torch.zeros(2))

    def forward(self, inputs: ExaminationInputs) -> Tensor:
        log_theta = torch.cat([self.log_theta[:1].detach(), self.log_theta[1:]])
        log_continuation = self.predict_log_continuation(inputs.attraction[:, :-1])
        by_position = log_theta.index_select(0, inputs.positions.flatten()).view_as(inputs.positions)
        return by_position + functional.pad(log_continuation.cumsum(1), (1, 0))

    def predict_log_continuation(self, attraction: Tensor) -> Tensor:
        """Return log c for each element of `attraction`."""
        linear, cascade = _compute_continuation_basis(attraction)
        return self.continuation_weights[0] * linear + self.continuation_weights[1] * cascade

    @staticmethod
    def from_statistics(statistics: ClickStatistics) -> ExaminationTower:
        """Return the tower closest to the fitted `statistics.parameters`, by least squares in log space."""
        model, counts = statistics.parameters, statistics.counts
        log_theta = _compute_log(np.atleast_2d(model.theta)).mean(axis=0)
        tower = ExaminationTower(len(log_theta))
        tower.log_theta.data.copy_(torch.from_numpy(log_theta))
        if model.continuation_probability is not None:
            rows = np.unique(counts.rows)
            basis = torch.stack(_compute_continuation_basis(torch.from_numpy(_get_attraction(statistics)[rows])), 1)
            solution = np.linalg.lstsq(basis.numpy(), _compute_log(model.continuation_probability[rows]), rcond=1e-3)[0]
            tower.continuation_weights.data.copy_(torch.from_numpy(solution))
        return tower


def create_session_data(statistics: ClickStatistics, log: ClickLog, tower: nn.Module) -> SessionData:
    """Return `log` with the GLM's attraction, which knows each item's own clicks.

    For the built-in `tower`, the GLM's other terms (context, query and item features) become fixed offsets. Training
    thus starts exactly at the Fisher solution, which is also the mean of its prior.
    """
    attraction = _get_attraction(statistics)[log.rows]
    if type(tower) is not ExaminationTower:
        return SessionData(log, attraction)
    with torch.no_grad():
        log_continuation = tower.predict_log_continuation(torch.from_numpy(attraction)).numpy()
        log_theta = tower.log_theta.numpy()[log.positions]
    initial = log_theta + ragged.compute_exclusive_cumsum(log_continuation, log.offsets)
    solution = _compute_log(statistics.parameters.predict_examination(log))
    return SessionData(log, attraction, solution - initial, solution)


def _get_attraction(statistics: ClickStatistics) -> Array:
    return (statistics.parameters.relevance / statistics.counts.mean_reward_per_click).astype(np.float64)


def _compute_continuation_basis(attraction: Tensor) -> tuple[Tensor, Tensor]:
    attraction = attraction.clamp(max=1.0)
    return attraction, -torch.log(_CASCADE_LIMIT - attraction)


def _compute_log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, 1e-12))
