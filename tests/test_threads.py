import threading

import numpy as np
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cltr
from cltr.threads import limit_blas_threads, map_parallel, map_slices


def test_slices_cover_everything_in_order_also_when_nested():
    def map_inner_slices(part):
        return map_slices(lambda inner: (part.start + inner.start, threading.get_ident()), part.stop - part.start, 2)

    results = map_slices(map_inner_slices, 11, 4)
    assert [start for inner in results for start, _ in inner] == [0, 2, 4, 6, 8, 10]
    assert all(len({thread for _, thread in inner}) == 1 for inner in results)
    assert map_slices(lambda part: part, 0, 4) == [slice(0, 0)]


def test_the_first_failure_is_the_one_raised():
    with pytest.raises(ValueError, match="'a'"):
        list(map_parallel(int, ["1", "a", "b", "2"]))


def test_results_do_not_depend_on_the_number_of_cores(monkeypatch):
    reports = []
    for cores in (1, 5):
        monkeypatch.setattr(pl, "thread_pool_size", lambda cores=cores: cores)
        ranker = cltr.train(data={"demo_queries": 300}, clicks={"sessions": 8000}, trainer={"max_epochs": 2})
        reports.append((ranker.report["estimates"], ranker.report["examination"], ranker.model.get_arrays()))
    np.testing.assert_equal(*reports)


def get_blas_threads():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "openblas"}


def test_blas_stays_serial_until_the_last_of_two_overlapping_calls_ends():
    with threadpool_limits(3, "blas"):
        first, second = limit_blas_threads(), limit_blas_threads()
        assert set(get_blas_threads().values()) == {3}
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert set(get_blas_threads().values()) == {1}
        second.__exit__(None, None, None)
        assert set(get_blas_threads().values()) == {3}


def test_the_callers_blas_threads_are_restored():
    with threadpool_limits(3, "blas"):
        before = get_blas_threads()
        cltr.train(data={"demo_queries": 100}, clicks={"sessions": 2000}, trainer={"max_epochs": 1})
        assert before.items() <= get_blas_threads().items()
