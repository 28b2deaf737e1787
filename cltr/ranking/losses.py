"""The PropDCG loss (Agarwal, Takatsu, Zaitsev and Joachims, arXiv:1805.00065)."""

import torch
from torch import Tensor

from cltr.ranking.rank_weights import RankWeight, dcg


def hinge_rank_bound(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Upper-bound each item's rank by R_i = 1 + Σ_{j≠i} max(0, 1 − s_i + s_j), in O(L log L) time and O(L) memory.

    Args:
        scores: [..., items] ranking scores.
        mask: [..., items], true for real items. Masked items do not enter the sum, and their own bound is 1.

    Returns:
        [..., items] rank bounds.

    >>> hinge_rank_bound(torch.tensor([2.0, 0.0, 0.5]))
    tensor([1.0000, 5.5000, 4.0000])
    """
    with torch.no_grad():
        negated_scores = -scores if mask is None else torch.where(mask, -scores, torch.inf)
        sorted_scores, order = negated_scores.sort(dim=-1)
        # Count the items j with s_j > s_i − 1. They include i itself, whose term is the leading 1.
        violation_counts = torch.searchsorted(sorted_scores, (negated_scores + 1).contiguous()).clamp_(min=1)
    # Subtracting the maximum score limits cancellation in the cumulative sum.
    shifted = scores + negated_scores.gather(-1, order[..., :1])
    if mask is not None:
        shifted = torch.where(mask, shifted, 0.0)
    bounds = shifted.gather(-1, order).cumsum(-1).gather(-1, violation_counts - 1) + violation_counts * (1 - shifted)
    return bounds if mask is None else torch.where(mask, bounds, 1.0)


def prop_dcg_loss(
    scores: Tensor, weights: Tensor, *, mask: Tensor | None = None, rank_weight: RankWeight = dcg
) -> Tensor:
    """Compute Σ_i w_i · λ(R_i) for each list, where R is `hinge_rank_bound`.

    Args:
        scores: [..., items] ranking scores.
        weights: [..., items] click weights w. A negative weight would reward lowering a score without bound.
        mask: [..., items], true for real items and false for padding.
        rank_weight: λ. `dcg` gives the PropDCG loss, and `average_rank` the PropRank loss.

    Returns:
        [...] losses.

    >>> prop_dcg_loss(torch.tensor([2.0, 0.0]), torch.tensor([3.0, 0.0]))
    tensor(-3.)
    """
    weights = weights if mask is None else torch.where(mask, weights, 0.0)
    return (weights * rank_weight(hinge_rank_bound(scores, mask=mask))).sum(-1)
