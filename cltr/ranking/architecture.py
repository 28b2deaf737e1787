"""The part of model.json that selects the model class."""

from typing import NotRequired, TypedDict

Architecture = TypedDict(
    "Architecture",
    {
        "kind": str,  # "network", "trees" or "custom"
        "activations": NotRequired[list[str]],  # of a network, one per layer
        "class": NotRequired[str],  # of a custom module; used in error messages and never imported
    },
)
