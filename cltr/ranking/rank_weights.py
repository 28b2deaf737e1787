"""Rank weights: each additive metric is an increasing function λ of the one-based rank. Lower is better."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cltr.data.ragged import Array

RankWeight = Callable[[Tensor], Tensor]


def dcg(ranks: Tensor) -> Tensor:
    """λ(r) = −1/log2(1 + r), which gives PropDCG."""
    return -torch.log2(1 + ranks).reciprocal()


def average_rank(ranks: Tensor) -> Tensor:
    """λ(r) = r, which gives PropRank."""
    return ranks


@dataclass(frozen=True)
class RankBiasedPrecision:
    """λ(r) = −(1 − p) · p^(r−1), where p is `persistence`, the continuation probability."""

    persistence: float = 0.8

    def __call__(self, ranks: Tensor) -> Tensor:
        return (self.persistence - 1) * self.persistence ** (ranks - 1)


@dataclass(frozen=True)
class Precision:
    """λ(r) = −1/k up to rank k and 0 beyond, smoothed by a sigmoid in log r so that all ranks have a gradient."""

    k: int = 10
    sharpness: float = 3.0

    def __call__(self, ranks: Tensor) -> Tensor:
        return -torch.sigmoid(-self.sharpness * torch.log(ranks / (self.k + 0.5))) / self.k


def compute_derivative(rank_weight: RankWeight, ranks: Array) -> Array:
    """Compute the float64 derivative of `rank_weight` at each element of `ranks`."""
    with torch.enable_grad():
        rank_tensor = torch.tensor(ranks, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(rank_weight(rank_tensor).sum(), rank_tensor)[0].contiguous().numpy()
