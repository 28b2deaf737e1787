import pytest
import torch

from cltr.ranking.scorers import MLP


@pytest.mark.parametrize("hidden", [[], [7], [7, 3]])
@pytest.mark.parametrize("activation", ["relu", "leakyrelu", "sigmoid", "tanh"])
def test_merged_network_equals_mean_of_members(hidden, activation):
    torch.manual_seed(0)
    scorer, features = MLP(5, hidden, activation, members=3), torch.randn(20, 5)
    assert scorer.to_network()(features.numpy()) == pytest.approx(scorer(features).mean(1).detach().numpy(), abs=1e-6)
