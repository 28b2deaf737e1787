"""A user-defined torch module as a model. Its weights are saved, and its code is not."""

# `inspect.signature` would fail on the names that are imported only for type checking.
from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cltr.data.ragged import Array
from cltr.errors import InputError
from cltr.ranking.architecture import Architecture

if TYPE_CHECKING:
    from torch import nn


@dataclass(eq=False)
class CustomModel:
    """Wraps `module`, which maps [rows, width] to [rows] or [rows, 1]."""

    module: nn.Module

    def __call__(self, matrix: Array) -> Array:
        """Map a [rows, width] `matrix` to [rows] float64 scores, in evaluation mode."""
        import torch

        parameter = next(self.module.parameters(), torch.empty(0))
        training_flags = [(submodule, submodule.training) for submodule in self.module.modules()]
        self.module.eval()
        try:
            with torch.no_grad():
                scores = self.module(torch.tensor(matrix, dtype=parameter.dtype, device=parameter.device))
        finally:
            for submodule, training in training_flags:
                submodule.training = training
        if scores.shape not in ((len(matrix),), (len(matrix), 1)):
            raise InputError(
                f"The scorer returned shape {tuple(scores.shape)} for {len(matrix)} rows. Return one score a row."
            )
        return scores.reshape(-1).cpu().double().numpy()

    def accepts_width(self, width: int) -> bool:
        return True  # a module does not declare its input width

    def get_architecture(self) -> Architecture:
        return {"kind": "custom", "class": type(self.module).__name__}

    def get_arrays(self) -> dict[str, Array]:
        """Return a copy of the module's state dict, with bfloat16 converted to float32."""
        import torch

        return {
            name: np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy(), order="C")
            for name, tensor in self.module.state_dict().items()
        }

    @classmethod
    def from_state_dict(cls, module: nn.Module, arrays: dict[str, Array]) -> CustomModel:
        """Load the state dict `arrays` into `module`. Raises RuntimeError if names or shapes differ."""
        import torch

        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return cls(module)
