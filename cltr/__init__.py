"""Counterfactual learning to rank: train a ranker from clicks, and know whether to ship it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cltr.errors import InputError

if TYPE_CHECKING:
    from cltr.api import estimate_bias, evaluate, train
    from cltr.ranking.ranker import Ranker, load

__all__ = ["InputError", "Ranker", "estimate_bias", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts at once.
    if name not in __all__:
        raise AttributeError(f"module 'cltr' has no attribute {name!r}")
    return getattr(import_module("cltr.ranking.ranker" if name in ("Ranker", "load") else "cltr.api"), name)
