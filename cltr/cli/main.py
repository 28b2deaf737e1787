"""The `cltr` command. Everything after the command's name is Hydra's."""

import logging
import os
import re
import signal
import sys
import threading

from cltr.arguments import check_choice
from cltr.cli.failures import report_failures, report_thread_failure

COMMANDS = {
    "train": "Train a ranker from clicks, and evaluate it on held-out sessions",
    "evaluate": "Say whether a model or a column of scores beats the logging policy",
    "bias": "Estimate position bias, trust bias and drift",
    "simulate": "Simulate clicks on a judged set, and write them as tables",
    "score": "Score and rank candidates with a saved model",
    "export": "Write a saved model for ONNX, Solr, Elasticsearch or OpenSearch",
}
_USAGE = """\
cltr COMMAND [key=value ...]

{commands}

  cltr train
  cltr train data=table data.path=clicks.csv out=runs/shop
  cltr train -m learner=naive,prop_dcg seed=0,1,2

`cltr COMMAND --help` lists the command's groups and keys.
For tab completion: eval "$(cltr -sc install=bash)\""""


def main() -> None:
    """Run the command in `sys.argv`."""
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help", "help"):
        print(_USAGE.format(commands="\n".join(f"  {name:<9} {text}" for name, text in COMMANDS.items())))
        return
    if command == "--version":
        from importlib.metadata import version

        print(f"cltr {version('cltr')}")
        return
    if {"-sc", "--shell-completion"} & {command, *arguments}:
        _complete_command_line(sys.argv[-1])
        return
    # Exiting through an exception removes the temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    threading.excepthook = report_thread_failure
    # torchmetrics imports Matplotlib, which raises if a notebook exported a backend that this environment lacks,
    # and logs a warning if the home directory is not writable.
    os.environ["MPLBACKEND"] = "agg"
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    with report_failures(command):
        from cltr.cli.launch import launch_command

        check_choice("cltr", command, COMMANDS)
        launch_command(command, arguments)


def _complete_command_line(action: str) -> None:
    """Run Hydra's shell completion. `action` is `install=SHELL`, `uninstall=SHELL` or `query=SHELL`."""
    command = "train"
    if action.startswith("query="):
        program, *words = re.split(r"\s+", os.environ.get("COMP_LINE", "").lstrip(), maxsplit=2)
        if len(words) < 2 or words[0] not in COMMANDS:
            print(*(name for name in COMMANDS if name.startswith("".join(words))))
            return
        command, overrides = words
        # Hydra expects the overrides directly after the program.
        os.environ["COMP_LINE"] = f"{program} {overrides}"
    from cltr.cli.launch import run_hydra

    run_hydra(command, ["--shell-completion", action])
