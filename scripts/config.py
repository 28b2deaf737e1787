"""The typed config of `cltr train`, for scripts that run its stages separately."""

from typing import Any

from cltr.config.builder import ConfigBuilder
from cltr.config.options import SearchPath
from cltr.config.schema import TrainConfig


def build_config(options: dict[str, Any]) -> TrainConfig:
    """`options` holds group choices and dotted keys, as the keyword arguments of `cltr.train` do."""
    search_path = SearchPath()
    return ConfigBuilder(search_path, TrainConfig).build_config(search_path.compose_config("train", options, {}))
