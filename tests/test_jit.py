"""A copy of the package in which no cache directory can be created, also for root."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cltr
from cltr.data import cache

PACKAGE = Path(cltr.__file__).parent
PROGRAM = """
import numpy as np
from cltr.data import ragged
assert ragged.__file__.startswith({directory!r})
assert ragged.compute_ranks(np.array([1.0, 3.0, 2.0]), np.array([0, 3])).tolist() == [2, 0, 1]
"""


def test_kernels_run_without_a_writable_cache(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "cltr", ignore=shutil.ignore_patterns("__pycache__"))
    for initialiser in list(tmp_path.rglob("__init__.py")):
        initialiser.with_name("__pycache__").touch()
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    program = PROGRAM.format(directory=str(tmp_path))
    subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, env=environment, check=True)


def test_no_kernel_requires_the_cache():
    assert [path.name for path in PACKAGE.rglob("*.py") if "cache=True" in path.read_text()] == ["jit.py"]


def test_the_data_cache_is_skipped_without_a_home_directory(monkeypatch):
    monkeypatch.setattr(cache, "MIN_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", "~no-such-user/.cache")
    assert cache.load_or_parse([Path(__file__)], None, lambda: "parsed") == "parsed"
