"""The trained ranker: a preprocessor and a model, which are scored, saved and loaded together."""

# `inspect.signature` would fail on the names that are imported only for type checking.
from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cltr.data.candidates import Candidates
from cltr.data.dataset import Dataset
from cltr.data.ragged import Array
from cltr.data.session_sample import SessionSample
from cltr.data.sources import DataSource, TableSource
from cltr.errors import InputError
from cltr.ranking.architecture import Architecture
from cltr.ranking.custom import CustomModel
from cltr.ranking.model_directory import (
    ModelDescription,
    make_corruption_error,
    read_model_directory,
    write_model_directory,
)
from cltr.ranking.network import Layer, Network
from cltr.ranking.preprocessing import Preprocessor
from cltr.ranking.trees import TreeEnsemble
from cltr.threads import map_slices

if TYPE_CHECKING:
    from torch import nn

__all__ = ["CustomModel", "Layer", "Model", "Network", "Ranker", "TreeEnsemble", "load"]

Model = Network | TreeEnsemble | CustomModel

_CHUNK_ROWS = 2048
_MODEL_PREFIX = "model."
_SAMPLE_PREFIX = "session_sample."


@dataclass(eq=False, repr=False)
class Ranker:
    preprocessor: Preprocessor
    model: Model
    # Fingerprints of the sessions that trained or selected the model, which evaluation must exclude.
    seen_sessions: Array | None = None
    report: dict[str, Any] = field(default_factory=dict)  # of the run that trained it; not saved with the model
    session_sample: SessionSample | None = None  # identifies those sessions in a re-exported log; format 2

    def __post_init__(self) -> None:
        if not self.model.accepts_width(self.preprocessor.width):
            raise ValueError(f"the model's input width does not match the preprocessor's {self.preprocessor.width}")

    def __repr__(self) -> str:
        return f"Ranker({type(self.model).__name__} on {len(self.preprocessor.feature_names)} features)"

    def score(self, candidates: Any, features: Any = None) -> Array:
        """Return one score for each row, in input order. Higher is better.

        Args:
            candidates: A polars or pandas frame, or the path of a table.
            features: A second table, keyed by query and item or by item alone.
        """
        rows = self.read_candidates(TableSource().with_tables(candidates, features)).candidates
        scores = self.score_rows(rows)
        return scores if rows.input_order is None else scores[rows.input_order]

    def read_candidates(self, data: DataSource) -> Dataset:
        """Read the rows to score from `data`, with each feature typed as it was in training."""
        return data.read_candidates(self.preprocessor.feature_names, self.preprocessor.category_names)

    def score_rows(self, candidates: Candidates, rows: Array | None = None) -> Array:
        """Return the float64 scores of `rows` in `candidates`: indices, a mask, or None for all rows."""
        transform = self.preprocessor.bind(candidates)
        if rows is None or rows.dtype == bool:
            rows = np.arange(candidates.row_count) if rows is None else np.flatnonzero(rows)
        scores = np.empty(len(rows))

        def score_chunk(chunk: slice) -> None:
            scores[chunk] = self.model(transform(rows[chunk]))

        if isinstance(self.model, CustomModel):
            # A user-defined module may not be thread-safe.
            for start in range(0, len(rows), _CHUNK_ROWS):
                score_chunk(slice(start, start + _CHUNK_ROWS))
        else:
            map_slices(score_chunk, len(rows), _CHUNK_ROWS)
        return scores

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model directory `path` atomically. `overwrite` allows replacing a saved model."""
        arrays = {_MODEL_PREFIX + name: array for name, array in self.model.get_arrays().items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"{path} was not saved: some weights are not finite. Train with a lower learning rate.")
        if self.seen_sessions is not None:
            arrays["seen_sessions"] = np.ascontiguousarray(self.seen_sessions, np.uint64)
        if self.session_sample is not None:
            columns = vars(self.session_sample).items()
            arrays |= {_SAMPLE_PREFIX + name: array for name, array in columns if array is not None}
        description: ModelDescription = {
            "architecture": self.model.get_architecture(),
            "features": list(self.preprocessor.feature_names),
            "preprocessing": self.preprocessor.to_json(),
        }
        write_model_directory(Path(path).expanduser(), description, arrays, overwrite=overwrite)


def load(path: str | Path, scorer: nn.Module | None = None) -> Ranker:
    """Load a saved ranker.

    Args:
        path: The model directory.
        scorer: For a model trained with a custom module, an instance of that module to load the weights into.
    """
    path = Path(path).expanduser()
    description, arrays = read_model_directory(path)
    seen_sessions = arrays.pop("seen_sessions", None)
    weights, sample = (
        {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        for prefix in (_MODEL_PREFIX, _SAMPLE_PREFIX)
    )
    try:
        model = _build_model(path, description["architecture"], weights, scorer)
        preprocessor = Preprocessor.from_json(description["preprocessing"])
        return Ranker(preprocessor, model, seen_sessions, session_sample=SessionSample(**sample) if sample else None)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise make_corruption_error(path, f"its description and arrays are inconsistent ({error})") from None


def _build_model(path: Path, architecture: Architecture, weights: dict[str, Array], scorer: nn.Module | None) -> Model:
    match architecture["kind"]:
        case "network":
            return Network.from_arrays(architecture, weights)
        case "trees":
            return TreeEnsemble(**weights)
        case "custom":
            name = architecture["class"]
            if scorer is None:
                raise InputError(
                    f"{path} holds the weights of the custom module {name!r}, but not its code. "
                    "Open it in Python: cltr.load(path, scorer=an instance of that module)."
                )
            try:
                return CustomModel.from_state_dict(scorer, weights)
            except RuntimeError:
                raise InputError(
                    f"The weights in {path} do not match `scorer`. Pass a {name!r} constructed as in training."
                ) from None
    raise ValueError(f"unknown model kind {architecture['kind']!r}")
