"""Running the command line, in this process or in one of its own."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from safetensors.numpy import load_file

from cltr.cli.main import main

SMALL = ("data.demo_queries=120", "data.demo_features=10", "clicks.sessions=3000")
BRIEF = ("trainer.max_epochs=3",)


def cltr(*arguments):
    """The exit status."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.object(sys, "argv", ["cltr", *map(str, arguments)]):
            main()
    except SystemExit as stop:
        return stop.code
    finally:
        signal.signal(signal.SIGTERM, handler)
    return 0


def start(*arguments, **options):
    command = [sys.executable, "-m", "cltr", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def report_of(folder):
    return json.loads((Path(folder) / "report.json").read_text())


def weights_of(folder):
    """The output's bias comes last."""
    arrays = load_file(Path(folder) / "model" / "weights.safetensors")
    names = sorted(arrays, key=lambda name: (name.endswith("bias"), name))
    return np.concatenate([arrays[name].ravel() for name in names if name.startswith("model.")])
