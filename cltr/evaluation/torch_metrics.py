"""IPS DCG and ED-DR DCG as torchmetrics metrics, for a target that ranks by its scores.

Lists lie on the first axis and items on the second. `mask` is true for real items and false for padding.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric


class Evidence(NamedTuple):
    """Logged sessions under a fitted click model, summed for each *cell*: one item of one list at one position.

    With u = θ_k / (π0(d | k) · ê_k), ED-DR's weight is u times the cumulative continuation probability above k in the
    target's ranking if that has d at k, and 0 otherwise. So these sums are sufficient statistics for every target.
    """

    mask: Tensor  # [lists, items]
    session_counts: Tensor  # [lists] session counts
    weighted_theta: Tensor  # [lists, positions] α_k θ_k, and 0 where nothing is shown
    relevance: Tensor  # [lists, items]
    continuation_probability: Tensor  # [lists, items]
    cells: Tensor  # [3, cells] list, item and position
    sums: Tensor  # [4, cells] Σ α_k u (Y − q̂), Σ u, Σ u², impressions

    @staticmethod
    def of_sessions(
        shown: Tensor,
        clicks: Tensor,
        logging_marginals: Tensor,
        *,
        theta: Tensor,
        relevance: Tensor,
        carry: Tensor | None = None,
        mask: Tensor | None = None,
        position_weights: Tensor | None = None,
    ) -> Evidence:
        """Build the statistics from one session for each list.

        Args:
            shown: [sessions, positions] the index of the item at each position, or −1 past the end of a short list.
            clicks: [sessions, positions] Y_k.
            logging_marginals: [sessions, positions] π0(a(k) | k).
            theta: [positions] or [sessions, positions] θ_k, the position factor of examination.
            relevance: [sessions, items] r̂.
            carry: [sessions, items] the continuation probability after each item; by default 1.
            mask: [sessions, items], true for real items; by default all.
            position_weights: [positions] α_k; by default 1/log2(1 + k).
        """
        continuation_probability = torch.ones_like(relevance) if carry is None else carry
        mask = torch.ones_like(relevance, dtype=torch.bool) if mask is None else mask
        alpha = _compute_discounts(shown.shape[1], relevance) if position_weights is None else position_weights
        is_shown, items = shown >= 0, shown.clamp(min=0)
        cumulative = _compute_cumulative_continuation(continuation_probability.gather(1, items))
        weights = 1 / (logging_marginals * cumulative)
        residuals = clicks.to(relevance.dtype) - theta * cumulative * relevance.gather(1, items)
        lists, positions = is_shown.nonzero().T
        sums = torch.stack([alpha * weights * residuals, weights, weights**2, torch.ones_like(weights)])
        cells = torch.stack([lists, items[is_shown], positions])
        sessions, weighted_theta = relevance.new_ones(len(shown)), alpha * theta * is_shown
        return Evidence(mask, sessions, weighted_theta, relevance, continuation_probability, cells, sums[:, is_shown])


class EdDrDcg(Metric):
    """The ED-DR estimate of the position-weighted clicks per session under a ranking by the scores.

    ED-DR = DM + Σ_k α_k ŵ_k (Y_k − q̂_k) (Okamura and Sugawara, arXiv:2609.35034).
    `compute` also sets `effective_sessions`.
    """

    higher_is_better = True
    full_state_update = False
    totals: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("totals", torch.zeros(5, dtype=torch.float64), dist_reduce_fx="sum")
        self.effective_sessions = torch.zeros(())

    def update(self, scores: Tensor, evidence: Evidence) -> None:
        """Accumulate the lists of `evidence`, ranked by `scores` [lists, items]."""
        depth = min(evidence.weighted_theta.shape[1], scores.shape[1])
        top = _sort_items(scores, evidence.mask)[:, :depth]
        cumulative = _compute_cumulative_continuation(evidence.continuation_probability.gather(1, top))
        direct = (evidence.weighted_theta[:, :depth] * cumulative * evidence.relevance.gather(1, top)).sum(1)
        lists, items, positions = evidence.cells
        # A logged position can exceed a list's item count. The target puts no item there, so its factor is 0.
        ranks = positions.clamp(max=depth - 1)
        factors = cumulative[lists, ranks] * ((top[lists, ranks] == items) & (positions < depth))
        residuals, weights, squares, impressions = evidence.sums
        value = direct @ evidence.session_counts + factors @ residuals
        self.totals += torch.stack(
            [value, evidence.session_counts.sum(), factors @ weights, factors**2 @ squares, impressions.sum()]
        )

    def compute(self) -> Tensor:
        value, sessions, weights, squares, impressions = self.totals
        self.effective_sessions = (weights**2 / squares * sessions / impressions).nan_to_num()
        return value / sessions


class IpsDcg(Metric):
    """Σ_i w_i / log2(1 + rank_i) per session. With policy-aware weights it estimates DCG over relevance."""

    higher_is_better = True
    full_state_update = False
    totals: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("totals", torch.zeros(2, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, scores: Tensor, weights: Tensor, *, mask: Tensor, sessions: Tensor) -> None:
        """Accumulate a batch of lists.

        Args:
            scores: [lists, items] ranking scores.
            weights: [lists, items] click weights, summed over each list's sessions.
            mask: [lists, items], true for real items.
            sessions: [lists] session counts.
        """
        gains = torch.where(mask, weights, 0.0).gather(1, _sort_items(scores, mask))
        self.totals += torch.stack([(gains @ _compute_discounts(gains.shape[1], gains)).sum(), sessions.sum()])

    def compute(self) -> Tensor:
        return self.totals[0] / self.totals[1]


def _sort_items(scores: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, scores, -torch.inf).argsort(dim=1, descending=True, stable=True)


def _compute_cumulative_continuation(continuation_probability: Tensor) -> Tensor:
    """Return Π_{j<k} c_j at each position k, from [lists, positions] continuation probabilities c."""
    ones = torch.ones_like(continuation_probability[:, :1])
    return torch.cat([ones, continuation_probability[:, :-1].cumprod(1)], dim=1)


def _compute_discounts(depth: int, like: Tensor) -> Tensor:
    return 1 / torch.log2(torch.arange(2, depth + 2, dtype=like.dtype, device=like.device))
