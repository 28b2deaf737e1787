"""Clicks collapsed to sufficient statistics for each row, and the relevance tower's likelihood of them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cltr.click_models.parameters import TrustBias
from cltr.click_models.statistics import ClickStatistics
from cltr.click_models.trust_bias import compute_log_likelihood_ratios

# A row counts for at most about this many examinations, since items differ in more than their features.
MAX_EFFECTIVE_EXPOSURE = 10.0
MAX_LOG_RATIO = 30.0


def compute_click_targets(statistics: ClickStatistics, trust_bias: TrustBias | None) -> Tensor:
    """Return [rows] log-likelihood ratios under `trust_bias`, or without one [rows, 2] exposures and outcomes."""
    if trust_bias is None:
        return torch.from_numpy(np.column_stack([statistics.compute_exposure(), statistics.outcomes])).float()
    row_count = len(statistics.session_counts)
    ratios = compute_log_likelihood_ratios(statistics.counts, statistics.cell_exposure, trust_bias, row_count)
    return torch.from_numpy(ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)).float()


def compute_mixture_log_likelihood(logits: Tensor, log_ratios: Tensor) -> Tensor:
    """log(p · L(clicks | relevant) + (1 − p) · L(clicks | irrelevant)) minus its maximum over p = σ(logits)."""
    return functional.softplus(logits + log_ratios) - functional.softplus(logits) - log_ratios.relu()


def compute_poisson_log_likelihood(rates: Tensor, exposure: Tensor, outcomes: Tensor) -> Tensor:
    """The Poisson log-likelihood of `outcomes` with mean `rates · exposure`, without the terms that lack `rates`."""
    return outcomes * rates.log() - exposure * rates


def compute_row_weights(exposure: Tensor) -> Tensor:
    """Return the weights of the Poisson likelihood, which cap each row at `MAX_EFFECTIVE_EXPOSURE`."""
    return 1 / (1 + exposure.detach() / MAX_EFFECTIVE_EXPOSURE)
