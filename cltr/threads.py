"""Threads for kernels that release the GIL. Work is partitioned alike on every machine, so results are identical."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, current_thread

import polars as pl
from threadpoolctl import ThreadpoolController

_WORKER_NAME = "cltr-worker"
MAX_THREADS = 16


class _BlasThreadLimit:
    """Limits BLAS to one thread. The limit is process-wide, so the first caller sets it and the last restores it."""

    def __init__(self, *threading_layers: str) -> None:
        self._layers, self._lock, self._caller_count, self._limit = list(threading_layers), Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._caller_count:
                libraries = _find_libraries("scipy.linalg.blas" in sys.modules).select(threading_layer=self._layers)
                self._limit.enter_context(libraries.limit(limits=1))
            self._caller_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._caller_count -= 1
                if not self._caller_count:
                    self._limit.close()


@cache
def _find_libraries(_has_scipy_blas: bool) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded its own BLAS."""
    return ThreadpoolController()


# After each matrix product, OpenBLAS's threads would busy-wait on cores that have other work.
limit_blas_threads = _BlasThreadLimit("pthreads")
# These libraries share their threads with torch, so they are limited only inside `map_slices`.
_limit_openmp_threads = _BlasThreadLimit("openmp", "intel", "gnu", "tbb")


def map_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], max_threads: int = MAX_THREADS
) -> Iterator[Result]:
    """Yield `function(task)` in order, with one task in flight for each thread, so that memory stays bounded."""
    thread_count = min(pl.thread_pool_size(), max_threads)
    with ThreadPoolExecutor(thread_count, _WORKER_NAME) as pool:
        yield from pool.map(function, tasks, buffersize=thread_count)


def map_slices[Result](function: Callable[[slice], Result], count: int, size: int) -> list[Result]:
    """Apply `function` to consecutive slices of `size` that cover `range(count)`. Nested calls run serially."""
    slices = [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]
    if len(slices) == 1 or current_thread().name.startswith(_WORKER_NAME):
        return list(map(function, slices))
    # Every core is busy, so threads inside a matrix product would oversubscribe them.
    with limit_blas_threads(), _limit_openmp_threads():
        return list(map_parallel(function, slices))
