"""Writing a dataset with a log as the two tables that `data=table` reads."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from cltr.data.candidates import Candidates
from cltr.data.click_log import ClickLog
from cltr.data.dataset import Dataset
from cltr.data.ragged import Array
from cltr.files import write_atomically
from cltr.signatures import PARQUET_METADATA

_CHUNK_CELLS = 1 << 23


def write_tables(dataset: Dataset, directory: Path) -> None:
    """Write `clicks.parquet` and `features.parquet` to `directory`. Query ids must be unique, as in a judged set."""
    candidates, log = dataset.candidates, dataset.log
    assert log is not None and candidates.query_ids.is_unique().all()
    with (
        write_atomically(directory / "clicks.parquet") as clicks,
        write_atomically(directory / "features.parquet") as features,
    ):
        _stream_frames(partial(_iterate_click_frames, candidates, log), clicks)
        _stream_frames(partial(_iterate_feature_frames, candidates), features)


def _stream_frames(iterate_frames: partial[Iterator[pl.DataFrame]], path: Path) -> None:
    """Write frames to one Parquet file incrementally, so that the full table is never in memory."""
    source = pl.io.plugins.register_io_source(lambda *_: iterate_frames(), schema=next(iterate_frames()).schema)
    try:
        with path.open("wb") as stream:
            source.sink_parquet(stream, metadata=PARQUET_METADATA)
    except pl.exceptions.ComputeError as error:
        # polars reports a failed write, such as ENOSPC, only in the text of this exception.
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise


def _iterate_click_frames(candidates: Candidates, log: ClickLog) -> Iterator[pl.DataFrame]:
    first_session = 1
    for chunk in log.iterate_chunks():
        sessions = chunk.session_of_impression
        queries = chunk.queries[sessions]
        by_session = {"randomized": chunk.randomized, "ranker": chunk.rankers, "time": chunk.times, "user": chunk.users}
        yield _build_frame(
            session=sessions + np.int64(first_session),
            query=candidates.query_ids.gather(queries),
            item=candidates.item_ids.gather(chunk.rows),
            position=chunk.positions + 1,
            click=chunk.clicks.astype(np.int8),
            reward=chunk.rewards,
            propensity=chunk.propensities,
            context=_gather_contexts(candidates, queries),
            **{role: values[sessions] for role, values in by_session.items() if values is not None},
        )
        first_session += chunk.session_count


def _iterate_feature_frames(candidates: Candidates) -> Iterator[pl.DataFrame]:
    chunk_rows = 1 + _CHUNK_CELLS // (len(candidates.feature_names) + 4)
    for start in range(0, candidates.row_count, chunk_rows):
        rows = slice(start, start + chunk_rows)
        queries = candidates.query_of_row[rows]
        scores = {"label": candidates.labels, "logging_score": candidates.logging_scores}
        features = dict(zip(candidates.feature_names, map(pl.Series, candidates.features[rows].T), strict=True))
        for name, values in candidates.categories.items():
            features[name] = pl.Series(values, dtype=pl.String).gather(features[name].cast(pl.UInt32, strict=False))
        yield _build_frame(
            query=candidates.query_ids.gather(queries),
            item=candidates.item_ids[rows],
            context=_gather_contexts(candidates, queries),
            **{role: values[rows] for role, values in scores.items() if values is not None},
            **features,
        )


def _gather_contexts(candidates: Candidates, queries: Array) -> pl.Series | None:
    if candidates.contexts is None:
        return None
    return pl.Series(candidates.context_names).gather(candidates.contexts[queries])


def _build_frame(**columns: pl.Series | Array | None) -> pl.DataFrame:
    return pl.DataFrame({name: values for name, values in columns.items() if values is not None})
