"""A logger that keeps the curves of a learner's stages apart."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger


class PrefixedLogger(Logger):
    """Forwards to `logger` with `prefix` on each metric's name. Callbacks still see the names without it."""

    def __init__(self, logger: Logger, prefix: str) -> None:
        self.logger, self.prefix = logger, prefix

    @property
    def name(self) -> str | None:
        return self.logger.name

    @property
    def version(self) -> int | str | None:
        return self.logger.version

    @property
    def experiment(self) -> Any:
        return getattr(self.logger, "experiment", None)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.logger.log_metrics({self.prefix + name: value for name, value in metrics.items()}, step)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        self.logger.log_hyperparams(*args, **kwargs)

    def finalize(self, status: str) -> None:
        self.logger.save()
