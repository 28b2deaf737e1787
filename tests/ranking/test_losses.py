import doctest
from functools import partial

import numpy as np
import pytest
import torch

from cltr.ranking import click_weights, losses, rank_weights
from cltr.ranking.losses import hinge_rank_bound, prop_dcg_loss

RANK_WEIGHTS = [
    rank_weights.dcg,
    rank_weights.average_rank,
    rank_weights.RankBiasedPrecision(0.9),
    rank_weights.Precision(3),
]


def enumerate_rank_bounds(scores, mask):
    hinges = (1 - scores[..., :, None] + scores[..., None, :]).relu() * mask[..., None, :]
    return torch.where(mask, hinges.sum(-1), 1.0)


def test_loss_matches_worked_example(worked):
    example = worked["hinge"]
    scores = torch.tensor(example["scores"], dtype=torch.float64, requires_grad=True)
    weights = torch.tensor(example["weights"], dtype=torch.float64)
    loss = prop_dcg_loss(scores, weights)
    loss.backward()
    assert hinge_rank_bound(scores).tolist() == pytest.approx(example["rank_bound"])
    assert loss.item() == pytest.approx(example["prop_dcg_loss"])
    assert scores.grad.tolist() == pytest.approx(example["prop_dcg_gradient"], abs=1e-8)
    assert prop_dcg_loss(scores, weights, rank_weight=rank_weights.average_rank).item() == pytest.approx(
        example["prop_rank_loss"]
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("rank_weight", RANK_WEIGHTS)
def test_values_and_gradients_match_pair_enumeration(seed, rank_weight):
    generator = torch.Generator().manual_seed(seed)
    shape = (2, 5, 1 + 4 * seed)
    scores = (2 * torch.randn(shape, generator=generator, dtype=torch.float64)).requires_grad_()
    weights, mask = torch.rand(shape, generator=generator), torch.rand(shape, generator=generator) < 0.7
    actual = prop_dcg_loss(scores, weights, mask=mask, rank_weight=rank_weight)
    expected = (weights * mask * rank_weight(enumerate_rank_bounds(scores, mask))).sum(-1)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), scores)[0] for loss in (actual, expected)))


@pytest.mark.parametrize("rank_weight", RANK_WEIGHTS)
def test_gradient_matches_finite_differences(rank_weight):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(2, 6, generator=generator, dtype=torch.float64, requires_grad=True)
    weights, mask = torch.rand(2, 6, generator=generator), torch.rand(2, 6, generator=generator) < 0.7
    assert torch.autograd.gradcheck(partial(prop_dcg_loss, weights=weights, mask=mask, rank_weight=rank_weight), scores)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_non_finite_score_propagates_only_to_its_list(value):
    loss = prop_dcg_loss(torch.tensor([[0.0, value, 1.0], [0.0, 2.0, 1.0]]), torch.ones(2, 3))
    assert loss.isfinite().tolist() == [False, True]


def test_loss_supports_torch_func():
    scores, weights = torch.randn(3, 6, requires_grad=True), torch.rand(3, 6)
    expected = torch.autograd.grad(prop_dcg_loss(scores, weights).sum(), scores)[0]
    torch.testing.assert_close(torch.func.jacrev(prop_dcg_loss)(scores, weights).sum(0), expected)


def test_bound_holds_with_ties_and_large_scores():
    scores = torch.randint(5, (20, 30), generator=torch.Generator().manual_seed(0)) * 0.75 + 1e5
    worst_ranks = (scores[:, None, :] >= scores[:, :, None]).sum(-1)
    assert (hinge_rank_bound(scores) >= worst_ranks).all()
    torch.testing.assert_close(hinge_rank_bound(scores), hinge_rank_bound(scores - 1e5))


def test_rank_weight_may_modify_ranks_in_place():
    scores = torch.tensor([2.0, 0.0], requires_grad=True)
    loss = prop_dcg_loss(scores, torch.ones(2), rank_weight=lambda ranks: ranks.mul_(2))
    assert loss.item() == 10 and torch.autograd.grad(loss, scores)[0].tolist() == [2, -2]


def test_non_finite_padding_is_ignored():
    scores = torch.tensor([[1.0, 0.5, torch.nan, torch.inf], [torch.nan] * 4], requires_grad=True)
    loss = prop_dcg_loss(scores, torch.ones(2, 4), mask=scores.isfinite())
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-1 / np.log2(2.5) - 1 / np.log2(3.5), 0])
    assert scores.grad.isfinite().all()


@pytest.mark.parametrize("rank_weight", RANK_WEIGHTS)
def test_rank_weight_increases_and_derivative_matches_finite_differences(rank_weight):
    ranks = np.linspace(1, 40, 50)
    differences = (rank_weight(torch.tensor(ranks + 1e-6)) - rank_weight(torch.tensor(ranks - 1e-6))).numpy() / 2e-6
    assert (differences > 0).all()
    assert rank_weights.compute_derivative(rank_weight, ranks) == pytest.approx(differences, rel=1e-4)


def test_docstring_examples_pass():
    assert doctest.testmod(losses) == (0, 2)


def test_click_weights_match_worked_example():
    clicks, sessions, exposure, expected, predicted = np.array([[3.0, 0], [10, 10], [4, 0], [0.5, 0.001], [0.5, 0.2]])
    assert click_weights.policy_aware(clicks, expected, 0.01) == pytest.approx([6, 0])
    assert click_weights.affine(clicks, sessions, expected, np.array([0.1, 0.001]), 0.01) == pytest.approx([4, -1])
    assert click_weights.doubly_robust(clicks, sessions, exposure, expected, predicted, 0.01) == pytest.approx([7, 2])
    assert click_weights.shrunk(clicks, sessions, exposure, predicted, 2.0) == pytest.approx([40 / 6, 2])
    assert click_weights.lifted(np.array([4.0, -1, 2, 3]), np.array([0, 2, 4])).tolist() == [5, 0, 2, 3]
