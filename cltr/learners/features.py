"""The feature rows that batches are gathered from."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cltr.ranking.preprocessing import BoundPreprocessor

# On the CPU, a matrix with more values is preprocessed for each batch, which trades time for the memory of a copy.
MAX_PRELOADED_VALUES = 1 << 24
_CHUNK_ROWS = 4096


class FeatureStore:
    """Preprocessed features, indexed like a [rows, width] tensor."""

    def __init__(self, preprocessor: BoundPreprocessor) -> None:
        # Spawned processes share a tensor's memory, whereas each would get a copy of an array.
        self._raw = torch.from_numpy(preprocessor.features)
        self._preprocessor = replace(preprocessor, features=np.empty(0))
        self._preloaded: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> Tensor:
        if self._preloaded is not None:
            return self._preloaded.index_select(0, rows.to(self._preloaded.device, non_blocking=True))
        return torch.from_numpy(replace(self._preprocessor, features=self._raw.numpy())(rows.cpu().numpy()))

    def preload_rows(self, device: torch.device) -> None:
        """Keep every preprocessed row on `device` until `release_rows`."""
        stored_rows, width = self._preprocessor.stored_rows, len(self._preprocessor.feature_indices)
        row_count, is_cpu = len(self._raw if stored_rows is None else stored_rows), device.type == "cpu"
        if is_cpu and row_count * width > MAX_PRELOADED_VALUES:
            return
        # Half precision suffices for standardised values, and accelerator memory is scarce.
        matrix = torch.empty(row_count, width, device=device, dtype=torch.float32 if is_cpu else torch.half)
        for rows, chunk in zip(torch.arange(row_count).split(_CHUNK_ROWS), matrix.split(_CHUNK_ROWS), strict=True):
            chunk.copy_(self[rows])
        self._preloaded = matrix

    def release_rows(self) -> None:
        self._preloaded = None
