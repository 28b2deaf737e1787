"""The benchmark's generated input files. Each function returns a path, and writes it only if it is missing."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from cltr.click_models.click_model import PositionBasedModel
from cltr.click_models.simulator import simulate_clicks
from cltr.data.dataset_output import write_tables
from cltr.data.sources import DemoSource, SvmlightSource
from cltr.files import write_atomically
from cltr.policies.factories import PlackettLuceFactory

YAHOO_ROWS, YAHOO_FEATURES = 473_000, 700
_CHUNK_ROWS = 11_000


def create_if_missing(path: Path, write_input: Callable[[Path], object]) -> Path:
    if not path.exists():
        with write_atomically(path) as temporary_path:
            write_input(temporary_path)
    return path


def create_repeating_log(directory: Path, session_count: int, mq2008: Path | None) -> Path:
    """Clicks on `mq2008`, or on a generated set of its size if that is None."""
    source = SvmlightSource(path=str(mq2008)) if mq2008 else DemoSource(demo_queries=784, demo_features=46)

    def write_input(path: Path) -> None:
        path.mkdir()
        click_model = PositionBasedModel(sessions=session_count)
        write_tables(simulate_clicks(source.read_dataset(), click_model, PlackettLuceFactory(), 7).dataset, path)

    return create_if_missing(directory / f"repeating-{session_count}", write_input)


def create_unique_query_log(directory: Path, session_count: int) -> Path:
    """One table in which each session has its own 10 items of 100 features."""

    def write_input(path: Path) -> None:
        source = DemoSource(demo_queries=session_count, demo_min_items=10, demo_max_items=10, demo_features=100)
        logging_policy = PlackettLuceFactory(train_share=0.0)
        simulation = simulate_clicks(source.read_dataset(), PositionBasedModel(sessions=1), logging_policy, 7)
        candidates, rng = simulation.dataset.candidates, np.random.default_rng(7)
        perturbed_scores = (candidates.logging_scores + rng.gumbel(size=candidates.row_count)).reshape(-1, 10)
        positions = (-perturbed_scores).argsort(axis=1).argsort(axis=1).ravel() + 1
        columns = {
            "session": candidates.query_of_row,
            "item": np.arange(candidates.row_count),
            "position": positions,
            "click": rng.random(len(positions)) < simulation.simulator.parameters.relevance / positions,
            "logging_score": candidates.logging_scores,
            "label": candidates.labels,
        }
        features = pl.DataFrame(candidates.features, schema=[f"f{name}" for name in candidates.feature_names])
        pl.DataFrame(columns).hstack(features).write_parquet(path)

    return create_if_missing(directory / f"unrepeated-{session_count}.parquet", write_input)


def create_svmlight_file(directory: Path, row_count: int) -> Path:
    """Yahoo's shape: 24 rows per query, and about 30% of 700 features present."""

    def write_input(path: Path) -> None:
        rng = np.random.default_rng(0)
        pairs = pl.Series(
            [f"{feature}:{value:.5f}" for feature in range(1, YAHOO_FEATURES + 1) for value in rng.random(100)]
        )
        with path.open("wb") as stream:
            for start in range(0, row_count, _CHUNK_ROWS):
                row, feature = np.nonzero(rng.random((min(_CHUNK_ROWS, row_count - start), YAHOO_FEATURES)) < 0.3)
                cells = pl.DataFrame(
                    {"row": row + start, "pair": pairs.gather(feature * 100 + rng.integers(100, size=len(row)))}
                )
                lines = cells.group_by("row", maintain_order=True).agg(pl.col("pair").str.join(" "))
                labels = pl.Series(rng.integers(5, size=len(lines)))
                text = pl.format("{} qid:{} {}", labels, pl.col("row") // 24, "pair")
                lines.select(text).write_csv(stream, include_header=False, quote_style="never")

    return create_if_missing(directory / f"yahoo-shaped-{row_count}.txt", write_input)


def copy_without_qid(source: Path) -> Path:
    """LightGBM's parser rejects `qid`."""
    return create_if_missing(
        source.with_suffix(".lightgbm"), lambda path: path.write_bytes(re.sub(rb" qid:\d+", b"", source.read_bytes()))
    )


def create_candidates_file(directory: Path, feature_names: list[str], row_count: int) -> Path:
    def write_input(path: Path) -> None:
        rng, rows = np.random.default_rng(0), np.arange(row_count)
        features = pl.DataFrame(rng.random((row_count, len(feature_names)), np.float32), schema=feature_names)
        features.with_columns(query=rows // 20, item=rows).write_csv(path, float_precision=5)

    return create_if_missing(directory / f"candidates-{row_count}.csv", write_input)


def create_partitioned_log(directory: Path, source: Path, row_count: int) -> Path:
    """The log in `source`, repeated with new session ids until it has `row_count` rows."""

    def write_input(path: Path) -> None:
        clicks = pl.scan_parquet(source / "clicks.parquet")
        for partition, start in enumerate(range(0, row_count, clicks.select(pl.len()).collect().item())):
            (path / f"part={partition}").mkdir(parents=True)
            session_ids = pl.col("session").cast(pl.Int64) + partition * 10**9
            clicks.head(row_count - start).with_columns(session_ids).sink_parquet(path / f"part={partition}/0.parquet")

    return create_if_missing(directory / f"partitioned-{row_count}", write_input)
