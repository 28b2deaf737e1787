"""From the `trainer` and `scorer` keys to a `TrainerFactory`, and from a report to its loggers."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch import nn

from cltr.config.builder import import_object, instantiate_targets
from cltr.config.schema import TrainConfig
from cltr.errors import InputError
from cltr.learners.trainer_factory import TrainerFactory
from cltr.signatures import EVENT_FILE_SUFFIX
from cltr.workflows.output_directory import is_nonzero_rank
from cltr.workflows.run_record import get_hyperparameters

ScorerSource = nn.Module | Callable[[int], nn.Module]


def create_trainer_factory(config: TrainConfig, scorer: ScorerSource | None = None, *, quiet: bool) -> TrainerFactory:
    """Check and build `config.trainer` and `config.scorer`. Nothing is written yet.

    Args:
        config: The command's keys.
        scorer: A module, or a function from the input width to one, in place of `config.scorer`.
        quiet: Whether to hide the progress bar.
    """
    options = {"enable_progress_bar": not quiet} | instantiate_targets("trainer", config.trainer)
    directory = None if config.out is None else Path(config.out).expanduser()
    loggers = options.pop("logger", None)
    if loggers is None or loggers is True:
        loggers = None
        if directory is not None and not is_nonzero_rank(config):
            loggers = TensorBoardLogger(
                directory, "tensorboard", version="", default_hp_metric=False, filename_suffix=EVENT_FILE_SUFFIX
            )
    return TrainerFactory(
        callbacks=_list_instances("trainer.callbacks", options.pop("callbacks", None), Callback),
        loggers=_list_instances("trainer.logger", loggers, Logger),
        options=options,
        scorer_factory=_create_scorer_factory(config.scorer, scorer),
        seed=config.seed,
        output_directory=directory,
        resume=config.resume,
    )


@contextmanager
def finalize_loggers(loggers: Sequence[Logger]) -> Iterator[None]:
    """Flush and close `loggers` when the block ends."""
    status = "failed"
    try:
        yield
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)


def log_results(loggers: Sequence[Logger], report: Mapping[str, Any], config: TrainConfig) -> None:
    """Log the examination curves, the test metrics and the hyperparameters, from the content of report.json."""
    results = {"test/ndcg@10": report.get("test", {}).get("ndcg@10"), "test/uplift": report["uplift"]["value"]}
    results = {name: value for name, value in results.items() if value is not None}
    for logger in loggers:
        for key, tag in (("examination", "examination/estimate"), ("true_examination", "examination/truth")):
            for position, value in enumerate(report.get(key, []), start=1):
                if value is not None:
                    logger.log_metrics({tag: float(value)}, position)
        if isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(get_hyperparameters(config), results)
        else:
            logger.log_hyperparams(get_hyperparameters(config))
            logger.log_metrics(results)


def _list_instances(key: str, value: Any, cls: type) -> list[Any]:
    """Return the objects in `value`, the setting at `key`: nothing, one object, a list, or a dict by name."""
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    items = [item for item in items if item is not None and item is not False]
    if not all(isinstance(item, cls) for item in items):
        raise InputError(f"{key} is not valid: each entry must be a Lightning {cls.__name__}, or the _target_ of one.")
    return items


def _create_scorer_factory(node: dict[str, Any], scorer: ScorerSource | None) -> Callable[[int], nn.Module]:
    """Return a function from the input width to a new scorer. A `_target_` never comes from a saved model."""
    if isinstance(scorer, nn.Module):
        return lambda _: copy.deepcopy(scorer)
    if scorer is not None:
        return scorer
    arguments = dict(node)
    if not (name := arguments.pop("_target_", None)):
        raise InputError(
            "scorer=custom needs scorer._target_=package.Class, a module that takes the number of features."
        )
    target = import_object("scorer._target_", name)

    def create_scorer(width: int) -> nn.Module:
        try:
            return target(width, **arguments)
        except TypeError as error:
            raise InputError(f"{name} must take the number of features and the scorer's other keys: {error}") from None

    return create_scorer
