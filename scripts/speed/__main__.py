"""Time and peak memory of cltr and its peers, with the same threads and files.

    python -m scripts.speed [--mq2008 DIRECTORY] [--only BENCHMARK...]

Run `make peers` first, on an otherwise idle machine. The generated inputs take about 5 GB under --out.
"""

import argparse
import os
from functools import partial
from pathlib import Path

# Busy-waiting threads make timings erratic on a small machine. Libraries read these variables on import.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "TQDM_DISABLE": "1"}
# Installation compiled the peers to bytecode, so a checkout of cltr must be allowed to cache its own.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from scripts.speed import kernels
from scripts.speed.commands import CommandBenchmarks
from scripts.tables import print_table

COMMANDS = {
    "start": CommandBenchmarks.measure_startup,
    "small": partial(CommandBenchmarks.measure_repeated_queries, session_count=10**5, target=2),
    "million": partial(CommandBenchmarks.measure_repeated_queries, session_count=10**6, target=5),
    "ten_million": partial(CommandBenchmarks.measure_repeated_queries, session_count=10**7, target=20),
    "unrepeated": partial(CommandBenchmarks.measure_unique_queries, session_count=300_000, target=2),
    "reading": CommandBenchmarks.measure_reading,
    "scoring": CommandBenchmarks.measure_scoring,
    "memory": CommandBenchmarks.measure_memory,
    "growth": CommandBenchmarks.measure_growth,
    "gpu": CommandBenchmarks.measure_gpu,
}
KERNELS = {
    "loss": kernels.measure_loss,
    "policies": kernels.measure_policies,
    "estimates": kernels.measure_estimators,
    "epochs": kernels.measure_epochs,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*COMMANDS, *KERNELS], default=[*COMMANDS, *KERNELS])
    parser.add_argument("--peers", nargs="+", choices=("lightgbm", "xgboost"), default=["lightgbm", "xgboost"])
    parser.add_argument("--mq2008", type=Path, help="simulate the repeating queries on this, and not on generated ones")
    parser.add_argument("--out", type=Path, default=Path("runs/speed"))
    arguments = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(arguments.out.resolve() / "cache")
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    commands = CommandBenchmarks(arguments.out, arguments.mq2008, arguments.peers, visible_gpus)
    # The peers run on the CPU, so only the "gpu" benchmark has a visible device.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    rows = (
        row for name in arguments.only for row in (KERNELS[name]() if name in KERNELS else COMMANDS[name](commands))
    )
    print_table(f"Speed on {os.cpu_count()} cores", ["Workload", "cltr", "Baseline", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
