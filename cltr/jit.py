"""Compiling kernels with numba."""

from collections.abc import Callable
from typing import Any

import numba


def jit[Kernel: Callable[..., Any]](**options: Any) -> Callable[[Kernel], Kernel]:
    """`numba.njit`, cached on disk where a cache directory is writable and otherwise compiled in each process."""

    def compile_kernel(function: Kernel) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return compile_kernel
