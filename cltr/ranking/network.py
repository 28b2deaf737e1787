"""A feed-forward network in NumPy, so that scoring does not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cltr.data.ragged import Array
from cltr.ranking.architecture import Architecture

LEAKY_SLOPE = 0.01  # torch's default, and the only slope that Solr has

# These may modify their argument in place.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0, out=x),
    "leakyrelu": lambda x: np.maximum(x, LEAKY_SLOPE * x, out=x),
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),  # this form cannot overflow
    "tanh": lambda x: np.tanh(x, out=x),
}


@dataclass(eq=False)
class Layer:
    weight: Array  # [outputs, inputs]
    bias: Array  # [outputs]
    activation: str = "identity"

    def __post_init__(self) -> None:
        # Copy, because the arrays may share memory with parameters that are still being trained.
        self.weight = np.array(self.weight, np.float32, order="C")
        self.bias = np.array(self.bias, np.float32)
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation {self.activation!r} is not one of {', '.join(ACTIVATIONS)}")
        if self.weight.ndim != 2 or self.bias.shape != self.weight.shape[:1]:
            raise ValueError(f"weight shape {self.weight.shape} does not match bias shape {self.bias.shape}")


@dataclass(eq=False)
class Network:
    """Dense layers ending in one output. A single identity layer is a linear model."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        output_widths = [len(layer.weight) for layer in self.layers]
        if output_widths != [*(layer.weight.shape[1] for layer in self.layers[1:]), 1]:
            raise ValueError("each layer's output width must be the next layer's input width, and 1 for the last layer")

    def __call__(self, matrix: Array) -> Array:
        """Map a [rows, width] `matrix` to [rows] scores."""
        for layer in self.layers:
            matrix = matrix @ layer.weight.T
            matrix += layer.bias
            matrix = ACTIVATIONS[layer.activation](matrix)
        return matrix[:, 0]

    @property
    def is_linear(self) -> bool:
        return len(self.layers) == 1 and self.layers[0].activation == "identity"

    def accepts_width(self, width: int) -> bool:
        return self.layers[0].weight.shape[1] == width

    def get_architecture(self) -> Architecture:
        return {"kind": "network", "activations": [layer.activation for layer in self.layers]}

    def get_arrays(self) -> dict[str, Array]:
        """Return the weights and biases under their keys in a saved model."""
        return {
            f"{index}.{name}": getattr(layer, name)
            for index, layer in enumerate(self.layers)
            for name in ("weight", "bias")
        }

    @classmethod
    def from_arrays(cls, architecture: Architecture, arrays: dict[str, Array]) -> Network:
        """Rebuild a network from its saved `architecture` and `arrays`."""
        activations = enumerate(architecture["activations"])
        return cls([Layer(arrays[f"{index}.weight"], arrays[f"{index}.bias"], name) for index, name in activations])
