"""Jobs that are timed in their own process: python -m scripts.speed.jobs JOB ARGUMENT...

A job's return value is printed as JSON. It imports only what it uses, because imports are part of the measured time.
"""

import json
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path


def train_peer(peer: str, log: str, held_out_path: str, output_path: str) -> None:
    """Train 100 trees on the clicked sessions, excluding cltr's held-out queries, and write the test rows' scores."""
    import numpy as np
    import polars as pl

    from scripts import peers

    queries = json.loads(Path(held_out_path).read_text())
    if Path(log).is_dir():
        clicks, table = pl.scan_parquet(f"{log}/clicks.parquet"), pl.read_parquet(f"{log}/features.parquet")
        key = "query"
    else:
        clicks, key = pl.scan_parquet(log), "session"
        table = clicks.filter(pl.col(key).cast(pl.String).is_in(queries["test"])).collect()
    feature_names = table.drop(
        "session", "query", "item", "position", "click", "label", "logging_score", strict=False
    ).columns
    clicks = clicks.filter(~pl.col(key).cast(pl.String).is_in(queries["test"] + queries["validation"]))
    clicks = clicks.filter(pl.col("click").cast(pl.Boolean).any().over("session")).sort("session", "position")
    if key == "query":
        clicks = clicks.join(
            table.lazy().with_row_index("row").select("query", "item", "row"),
            on=["query", "item"],
            maintain_order="left",
        )
        impressions = clicks.select("session", "position", "click", "row").collect()
        features = table.select(feature_names).to_numpy(order="c").astype(np.float32)[impressions["row"].to_numpy()]
    else:
        impressions = clicks.collect()
        features = impressions.select(feature_names).to_numpy(order="c")
    group_sizes = impressions["session"].rle().struct.field("len").to_numpy()
    rows = peers.GroupedRows(
        features,
        impressions["click"].cast(pl.Float32).to_numpy(),
        group_sizes,
        impressions["position"].to_numpy().astype(np.int32),
    )
    *_, scorer = next(peers.TRAINERS[peer](rows, peers.GRIDS[peer][:1], 100))
    test = table.filter(pl.col(key).cast(pl.String).is_in(queries["test"]))
    test.select("label", query=key).with_columns(score=scorer(test.select(feature_names).to_numpy())).write_parquet(
        output_path
    )


def read_svmlight(reader: str, path: str) -> float:
    if reader in ("cltr", "cached"):
        from cltr.data.sources import SvmlightSource

        read_file = SvmlightSource(path=path, cache=reader == "cached").read_dataset
    elif reader == "xgboost":
        import xgboost

        read_file = partial(xgboost.DMatrix, f"{path}?format=libsvm")
    elif reader == "lightgbm":
        import lightgbm

        read_file = lightgbm.Dataset(path, params={"verbosity": -1}).construct
    else:
        from sklearn.datasets import load_svmlight_file

        read_file = partial(load_svmlight_file, path, query_id=True)
    start = time.perf_counter()
    read_file()
    return time.perf_counter() - start


def predict_with_lightgbm(model: str, path: str, output_path: str) -> None:
    import lightgbm
    import polars as pl

    table = pl.read_csv(path)
    scores = lightgbm.Booster(model_file=model).predict(table.drop("query", "item").to_numpy())
    table.select("query", "item").with_columns(score=scores).write_csv(output_path)


def train_from_python(arguments: str) -> float:
    import cltr

    import_training()
    start = time.perf_counter()
    cltr.train(**json.loads(arguments))
    return time.perf_counter() - start


def time_large_epoch() -> float:
    from scripts.speed import kernels

    return kernels.time_large_epoch()[0]


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def import_training() -> None:
    import_module("cltr.workflows.train")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
