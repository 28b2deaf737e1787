"""Timing of calls and of processes, and its formatting as table rows."""

import json
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

type Row = list[str]  # workload, cltr, baseline, result, target

# A child's peak memory starts from its parent's, so each command is started by this small intermediate process.
_MEASURE_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_gigabytes: float
    last_line: str  # of standard output

    @property
    def job_seconds(self) -> float:
        """The time that a job measured itself, which excludes its imports."""
        return json.loads(self.last_line)


def run_module(*arguments: Any, **environment: str) -> ProcessResult:
    """Run `python -m ARGUMENTS` with the additional variables in `environment`."""
    command = [sys.executable, "-c", _MEASURE_MEMORY, sys.executable, "-m", *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True, env=os.environ | environment)
    seconds, (*_, last_line, peak_kibibytes) = time.perf_counter() - start, output.splitlines()
    return ProcessResult(seconds, int(peak_kibibytes) * 1024 / 1e9, last_line)


def run_job(*arguments: Any, **environment: str) -> ProcessResult:
    return run_module("scripts.speed.jobs", *arguments, **environment)


def time_call(function: Callable[[], Any], repeats: int = 5) -> float:
    """Return the minimum seconds of `repeats` calls after a warm-up. If `repeats` is 1, a warm-up over 2 s counts."""
    warm_up = timeit.timeit(function, number=1)
    return warm_up if warm_up > 2 and repeats == 1 else min(timeit.repeat(function, number=1, repeat=repeats))


def format_speedup(workload: str, seconds: float, peer: str, peer_seconds: float, target: float) -> Row:
    speedup = f"{peer_seconds / seconds:,.1f} ×"
    return [workload, format_duration(seconds), f"{peer} {format_duration(peer_seconds)}", speedup, f"{target:,} ×"]


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"
