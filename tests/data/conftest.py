from dataclasses import fields

import numpy as np
import polars as pl
import pytest

from cltr.data.options import Columns
from cltr.data.sources import TableSource


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def load(tmp_path):
    """Read a frame, a path or the text of a CSV file as a click table."""

    def load(source, *, features_frame=None, target_column=None, columns=None, **options):
        if isinstance(source, str):
            (tmp_path / "log.csv").write_text(source, encoding="utf-8", newline="")
            source = tmp_path / "log.csv"
        is_path = hasattr(source, "exists")
        data_source = TableSource(path=str(source) if is_path else None, columns=Columns(**columns or {}), **options)
        frame = None if is_path else source
        return data_source.with_tables(frame, features_frame).read_dataset(target_column=target_column)

    return load


@pytest.fixture(scope="session")
def shop():
    """60 sessions of three queries, each showing four of its six items."""
    rng = np.random.default_rng(0)
    rows = []
    for session in range(60):
        query = session % 3
        for position, item_index in enumerate(rng.permutation(6)[:4], 1):
            item = 6 * query + int(item_index)
            rows.append(
                {
                    "session": session + 1,
                    "query": ["red shoes", "hat", "007"][query],
                    "item": f"d{item}",
                    "position": position,
                    "click": int(rng.random() < 0.3),
                    "time": f"2024-03-{13 + session // 10} 10:{session:02}:00",
                    "user": f"u{session % 7}",
                    "price": None if item == 4 else 1e7 if item == 5 else item + 0.25,
                    "brand": ["Acme", "Bolt, Inc.", "Çé"][item % 3],
                    "in_stock": item % 2 == 0,
                }
            )
    return pl.DataFrame(rows)


@pytest.fixture(scope="session")
def arrays():
    """Convert all fields of a dataset's candidates and log to lists, which `==` can compare."""

    def to_builtin(value):
        if isinstance(value, np.ndarray):
            return (
                [to_builtin(row) for row in value]
                if value.ndim > 1
                else [None if v != v else v for v in value.tolist()]
            )
        return value.to_list() if isinstance(value, pl.Series) else value

    def arrays(dataset):
        containers = filter(None, (dataset.candidates, dataset.log))
        return {
            f"{type(container).__name__}.{field.name}": to_builtin(getattr(container, field.name))
            for container in containers
            for field in fields(container)
        }

    return arrays


@pytest.fixture(scope="session")
def impressions():
    """Convert a dataset back to a table: one row for each impression, with its candidate's features."""

    def impressions(dataset):
        candidates, log = dataset.candidates, dataset.log
        frame = pl.DataFrame(
            {
                "session": log.session_of_impression,
                "query": candidates.query_ids.gather(candidates.query_of_row[log.rows]),
                "item": candidates.item_ids.gather(log.rows),
                "position": log.positions + 1,
                "click": log.clicks.astype(int),
            }
        )
        assert (candidates.query_of_row[log.rows] == log.queries[log.session_of_impression]).all()
        for name, values in zip(candidates.feature_names, candidates.features[log.rows].T, strict=True):
            column = pl.Series(name, values, nan_to_null=True)
            if name in candidates.categories:
                column = pl.Series(name, candidates.categories[name]).gather(column.cast(int))
            frame = frame.with_columns(column)
        return frame

    return impressions
