"""The Python API. It takes the commands' keys, has their defaults and runs their code.

A log is a polars or pandas frame, or a path. Options are group choices (`learner="trees"`), nested dicts
(`data={"columns": {"session": "srch_id"}}`) or dotted keys (`**{"learner.weights": "ips"}`). A built component
(`examination=PowerLawExamination()`) stands in for a choice, and `config_dir` adds a directory of group files.
"""

# `inspect.signature` would fail on the names that are imported only for type checking.
from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cltr.config.builder import ConfigBuilder
from cltr.config.options import CONF_DIRECTORY, SearchPath, flatten_node
from cltr.config.schema import SCHEMAS
from cltr.ranking.ranker import Ranker

if TYPE_CHECKING:
    from cltr.workflows.trainer_setup import ScorerSource


def train(
    log: Any = None,
    features: Any = None,
    *,
    scorer: str | dict[str, Any] | ScorerSource = "mlp",
    verbose: bool = False,
    **options: Any,
) -> Ranker:
    """Train a ranker. Its `report` holds the verdict and the rest of report.json.

    Args:
        log: The click log. Without one, clicks are simulated on the judged set that `data` names.
        features: A second table, keyed by query and item or by item alone.
        scorer: An option of the `scorer` group, a module, or a function from the input width to a module.
        verbose: Whether to print what `cltr train` prints.
        options: The keys of `cltr train`. Nothing is written without `out`.
    """
    from cltr.workflows import train as workflow

    own_scorer = None if isinstance(scorer, str | dict) else scorer
    config = _build_config("train", log, features, options | {"scorer": scorer if own_scorer is None else "custom"})
    return workflow.train(config, own_scorer, quiet=not verbose).ranker


def evaluate(
    log: Any,
    ranker: Ranker | str | PathLike[str] | None = None,
    features: Any = None,
    *,
    verbose: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Compare a target with the logging policy, and return the content of report.json.

    Args:
        log: The click log.
        ranker: A ranker or a saved model's directory. Without one, `target={"column": NAME}` names a column of scores.
        features: A second table, keyed by query and item or by item alone.
        verbose: Whether to print what `cltr evaluate` prints.
        options: The keys of `cltr evaluate`. Nothing is written without `out`.
    """
    from cltr.workflows import evaluate as workflow

    if isinstance(ranker, str | PathLike):
        ranker, options = None, options | {"target.model": str(ranker)}
    return workflow.evaluate(_build_config("evaluate", log, features, options), ranker, quiet=not verbose)


def estimate_bias(log: Any = None, features: Any = None, *, verbose: bool = False, **options: Any) -> dict[str, Any]:
    """Estimate position bias, and return the content of report.json. Its `examination` is the curve.

    Args:
        log: The click log. Without one, clicks are simulated on the judged set that `data` names.
        features: A second table, keyed by query and item or by item alone.
        verbose: Whether to print what `cltr bias` prints.
        options: The keys of `cltr bias`. Nothing is written without `out`.
    """
    from cltr.workflows import bias as workflow

    return workflow.bias(_build_config("bias", log, features, options), quiet=not verbose)


def _build_config(command: str, log: Any, features: Any, options: dict[str, Any]) -> Any:
    config_directory = options.pop("config_dir", None)
    search_path = SearchPath([CONF_DIRECTORY, *([] if config_directory is None else [Path(config_directory)])])
    # A log is a table unless `data` says otherwise, and a frame always is.
    names_path = log is not None or "data.path" in flatten_node(options)
    is_frame = log is not None and not isinstance(log, str | PathLike)
    if isinstance(options.get("data"), str) and (is_frame or (names_path and options["data"] == "demo")):
        del options["data"]
    node = search_path.compose_config(command, _convert_scalars(options), {"data": "table"} if names_path else {})
    config = ConfigBuilder(search_path, SCHEMAS[command]).build_config(node)
    config.data = config.data.with_tables(log, features)
    if isinstance(config.values["data"], dict):
        config.values["data"] |= {"path": config.data.path, "features": config.data.features}
    return config


def _convert_scalars(value: Any) -> Any:
    """Replace NumPy scalars, which neither OmegaConf nor Lightning accepts, by Python's."""
    if isinstance(value, dict):
        return {key: _convert_scalars(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value
