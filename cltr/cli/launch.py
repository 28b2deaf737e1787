"""Handing a command to Hydra, which composes its config and runs it once or as a sweep."""

import os
import secrets
import sys
import time
from argparse import Action, ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cltr.cli.failures import report_failures
from cltr.cli.overrides import parse_arguments
from cltr.config.builder import ConfigBuilder, create_key_schema, explain_config_errors
from cltr.config.options import CONF_DIRECTORY, SearchPath
from cltr.config.schema import SCHEMAS, SimulateConfig, TrainConfig
from cltr.errors import InputError


def launch_command(command: str, arguments: list[str]) -> None:
    """Run `command` on the overrides and Hydra flags in `arguments`."""
    flags, overrides = parse_arguments(arguments, ConfigBuilder(SearchPath(), SCHEMAS[command]))
    if "-m" in flags or "--multirun" in flags:
        if not issubclass(SCHEMAS[command], SimulateConfig):
            raise InputError(f"`cltr {command}` writes one result, so it takes no -m. Run it once for each.")
        overrides.setdefault("out", f"out='{_name_output_directory(command)}'")
    run_hydra(command, [*overrides.values(), f"hydra.job.name={command}", *flags])


def run_hydra(command: str, arguments: list[str]) -> None:
    """Call Hydra with the primary config of `command`, and `arguments` as they are."""
    ConfigStore.instance().store(f"{command}_schema", create_key_schema(SCHEMAS[command]))
    # Without this, Hydra prints a traceback and exits with 1 whatever the cause.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    sys.argv = ["cltr", *arguments]
    try:
        with explain_config_errors(), _convert_help_to_text():
            hydra.main(str(CONF_DIRECTORY), command, version_base="1.3")(_run_job)()
    except HydraException as error:
        lines = str(error).splitlines()
        cause = error.__cause__
        detail = str(cause).splitlines()[0] if isinstance(cause, OmegaConfBaseException) else ""
        if "Ambiguous value" in lines[0]:
            detail = "Add -m to sweep over the values."
        raise InputError(f"{lines[0].rstrip('.')}. {detail}".strip()) from None


@contextmanager
def _convert_help_to_text() -> Iterator[None]:
    """Hydra 1.3 gives one flag's help as a lazy object, which argparse refuses since Python 3.14."""
    original = ArgumentParser.add_argument

    def add_argument(parser: ArgumentParser, *names: str, **options: Any) -> Action:
        if options.get("help") is not None:
            options["help"] = str(options["help"])
        return original(parser, *names, **options)

    ArgumentParser.add_argument = add_argument  # type: ignore[assignment]
    try:
        yield
    finally:
        ArgumentParser.add_argument = original  # type: ignore[method-assign]


def _run_job(composed: DictConfig) -> float | None:
    """Return the validation objective of a training run, for Hydra's sweepers."""
    job = HydraConfig.get()
    command = job.job.name
    # A console script does not look for the user's modules in the working directory, as `python -m` does.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    # Hydra would add its own lines to an exception that passed through it.
    with report_failures(command):
        with explain_config_errors():
            node: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
        if job.mode == RunMode.MULTIRUN:
            node["out"] = str(Path(job.sweep.dir, str(job.sweep.subdir)))
            print(f"Job {job.job.num}: {' '.join(override.lstrip('+') for override in job.overrides.task)}")
        elif node.get("out") is None and issubclass(SCHEMAS[command], SimulateConfig):
            if node.get("resume"):
                raise InputError("resume=true needs the out= of the run to continue.")
            node["out"] = _name_output_directory(command)
        config = ConfigBuilder(_get_search_path(), SCHEMAS[command]).build_config(node)
        # Each command imports only what it needs: scoring and evaluation run without torch.
        result = getattr(import_module(f"cltr.workflows.{command}"), command)(config)
    return result.objective if isinstance(config, TrainConfig) else None


def _get_search_path() -> SearchPath:
    """Hydra's search path, with `--config-dir`, `hydra.searchpath` and plugins, as directories."""
    directories = []
    for source in HydraConfig.get().runtime.config_sources:
        if source.schema == "file":
            directories.append(Path(source.path))
        elif source.schema == "pkg":
            directories.append(Path(str(resources.files(source.path.replace("/", ".")))))
    return SearchPath(directories)


def _name_output_directory(command: str) -> str:
    return f"runs/{command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
