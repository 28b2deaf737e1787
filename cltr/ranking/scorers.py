"""Scorers: torch modules that map [rows, features] to [rows] or [rows, members] scores."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn
from torch.nn import functional

from cltr.errors import InputError
from cltr.ranking.network import Layer, Network

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "leakyrelu": functional.leaky_relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
}
_MEDIAN_LASSO_COEFFICIENT = 0.5
_LASSO_COEFFICIENT_RATIO = 6.0  # of the largest member's coefficient to the smallest; they are log-spaced


class MLP(nn.Module):
    """An ensemble of multilayer perceptrons. Each member is trained on its own loss, and their mean is the score.

    Args:
        features: The number of input columns.
        hidden: The width of each hidden layer. An empty sequence gives a linear scorer.
        activation: relu, leakyrelu, sigmoid or tanh.
        members: The ensemble size.
    """

    def __init__(
        self, features: int, hidden: Sequence[int] = (32,), activation: str = "relu", members: int = 4
    ) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise InputError(f"scorer.activation={activation} is not one of {', '.join(_ACTIVATIONS)}.")
        if not isinstance(hidden, Sequence) or not all(
            isinstance(size, int) and size > 0 for size in [*hidden, members]
        ):
            raise InputError(
                f"scorer.hidden={hidden} must be a list of positive integers such as [64,32], "
                f"and scorer.members={members} a positive integer."
            )
        self.activation, self.members = activation, members
        multipliers = _LASSO_COEFFICIENT_RATIO ** (torch.arange(members) / max(members - 1, 1) - 0.5 * (members > 1))
        self.lasso_coefficients: Tensor
        self.register_buffer("lasso_coefficients", _MEDIAN_LASSO_COEFFICIENT * multipliers / members, persistent=False)
        shapes = list(pairwise([features, *hidden, 1]))
        self.weights = nn.ParameterList(
            _make_parameter((members, fan_out, fan_in), fan_in) for fan_in, fan_out in shapes
        )
        self.biases = nn.ParameterList(_make_parameter((members, fan_out, 1), fan_in) for fan_in, fan_out in shapes)

    def forward(self, features: Tensor) -> Tensor:
        """Map [rows, features] to [rows, members] scores."""
        row_count = features.shape[0]
        (weight, bias), *later_layers = zip(self.weights, self.biases, strict=True)
        # All members read the same input, so their first layers are one matrix product.
        weight, bias = weight.flatten(0, 1), bias.flatten(0, 1)
        activations = torch.addmm(bias, weight, features.T)
        for weight, bias in later_layers:
            # Reshape after the in-place activation: on a view, autograd would copy the gradient twice.
            activations = _ACTIVATIONS[self.activation](activations)
            activations = torch.baddbmm(bias, weight, activations.view(self.members, weight.shape[2], row_count))
        return activations.view(self.members, row_count).T

    def compute_group_lasso(self) -> Tensor:
        """Compute the penalty Σ_members coefficient · Σ_features ‖first-layer weights of the feature‖.

        Each member uses a different coefficient, which makes the ensemble less sensitive to its choice.
        """
        norms = (self.weights[0].square().sum(1) + 1e-8).sqrt()
        return norms.sum(1) @ self.lasso_coefficients

    def to_network(self) -> Network:
        """Merge the members into one block-diagonal network that outputs their mean, which Solr and ONNX can run."""
        layers = []
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            weights, biases = weight.detach().cpu().numpy(), bias.detach().cpu().numpy().ravel()
            layers.append(Layer(block_diag(*weights) if index else np.concatenate(weights), biases, self.activation))
        output_layer = layers.pop()
        return Network(
            [*layers, Layer(output_layer.weight.mean(axis=0, keepdims=True), output_layer.bias.mean(keepdims=True))]
        )


def _make_parameter(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))
