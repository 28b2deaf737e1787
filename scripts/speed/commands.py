"""Benchmarks of whole commands, imports included, each in its own process. Each method yields table rows."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cltr.data import ragged
from cltr.data.dataset import Split
from cltr.ranking.metrics import compute_ranking_metrics
from cltr.workflows.train import assign_splits, load_source
from scripts.config import build_config
from scripts.speed import inputs
from scripts.speed.timing import ProcessResult, Row, format_duration, format_speedup, run_job, run_module

_LARGE_SCORER = "scorer.hidden=[256,128]"


@dataclass(frozen=True)
class CommandBenchmarks:
    output_directory: Path
    mq2008: Path | None
    peers: list[str]
    visible_gpus: str  # a value of CUDA_VISIBLE_DEVICES

    def measure_startup(self) -> Iterator[Row]:
        yield ["`cltr --help`", format_duration(run_module("cltr", "--help").seconds), "", "", ""]
        numba_cache = self.output_directory / "compiled"
        shutil.rmtree(numba_cache, ignore_errors=True)
        cold, warm = (format_duration(self._run_train(NUMBA_CACHE_DIR=str(numba_cache)).seconds) for _ in range(2))
        yield ["`cltr train` on the demo", f"{warm}; first run {cold}", "", "", "60 s"]

    def measure_repeated_queries(self, session_count: int, target: float) -> Iterator[Row]:
        self._compile_kernels(self._get_repeating_log(10**4))
        yield from self._compare_training(f"{session_count:,} sessions", self._get_repeating_log(session_count), target)

    def measure_unique_queries(self, session_count: int, target: float) -> Iterator[Row]:
        self._compile_kernels(inputs.create_unique_query_log(self.output_directory, 3000))
        log = inputs.create_unique_query_log(self.output_directory, session_count)
        yield from self._compare_training(f"{session_count:,} sessions with unique queries", log, target)

    def measure_reading(self) -> Iterator[Row]:
        def time_reader(reader: str, path: Path) -> float:
            return run_job("read_svmlight", reader, path).job_seconds

        for row_count in (inputs.YAHOO_ROWS // 10, inputs.YAHOO_ROWS):
            path = inputs.create_svmlight_file(self.output_directory, row_count)
            title = f"Reading {path.stat().st_size / 1e9:.2f} GB of SVMlight"
            # A reader is faster on memory that the previous process has just released, so these two alternate.
            samples = [[time_reader(reader, path) for reader in ("cltr", "xgboost")] for _ in range(7)]
            seconds, peer_seconds = np.min(samples, axis=0)
            yield format_speedup(f"{title}, best of 7", seconds, "XGBoost", peer_seconds, 2)
            seconds, peer_seconds = np.median(samples, axis=0)
            yield format_speedup(title, seconds, "XGBoost", peer_seconds, 2)
            yield format_speedup(title, seconds, "LightGBM", time_reader("lightgbm", inputs.copy_without_qid(path)), 2)
            yield format_speedup(title, seconds, "scikit-learn", time_reader("sklearn", path), 10)
        time_reader("cached", path)
        yield ["The same file, from the cache", format_duration(time_reader("cached", path)), "", "", ""]

    def measure_growth(self) -> Iterator[Row]:
        def measure_training(queries: int = 2000, items: int = 20, features: int = 30) -> tuple[float, float]:
            data = {
                "demo_queries": queries,
                "demo_min_items": items,
                "demo_max_items": items,
                "demo_features": features,
            }
            result = run_job("train_from_python", json.dumps({"data": data, "clicks.sessions": 10 * queries}))
            return result.job_seconds, result.peak_gigabytes - import_gigabytes

        import_gigabytes = run_job("import_training").peak_gigabytes
        measure_training(queries=100)  # compiles the kernels
        baseline = measure_training()
        for title, size in (
            ("queries and sessions", {"queries": 20_000}),
            ("items per query", {"items": 200}),
            ("features", {"features": 300}),
        ):
            scaled = measure_training(**size)
            yield [
                f"`cltr.train` at ten times the {title}",
                *(f"{format_duration(seconds)}, {gigabytes:.2f} GB" for seconds, gigabytes in (scaled, baseline)),
                f"{scaled[0] / baseline[0]:.1f} × the time, {scaled[1] / baseline[1]:.1f} × the memory",
                "10 × at most",
            ]

    def measure_scoring(self) -> Iterator[Row]:
        import lightgbm

        self._run_train("data.demo_features=46")
        feature_names, rng = [str(number) for number in range(1, 47)], np.random.default_rng(0)
        model, peer_model, scores = (self.output_directory / name for name in ("run/model", "trees.txt", "scores.csv"))
        booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(rng.random((20_000, 46)), rng.random(20_000)), 100)
        booster.save_model(peer_model)
        for row_count in (1000, 10**6):
            path = inputs.create_candidates_file(self.output_directory, feature_names, row_count)
            arguments = f"model={model}", f"data.path={path}", f"out={scores}", "overwrite=true"
            seconds = min(run_module("cltr", "score", *arguments).seconds for _ in range(2))
            peer_seconds = min(run_job("predict_with_lightgbm", peer_model, path, scores).seconds for _ in range(2))
            yield format_speedup(f"`cltr score`, {row_count:,} rows", seconds, "LightGBM", peer_seconds, 1)

    def measure_memory(self) -> Iterator[Row]:
        matrix_gigabytes = inputs.YAHOO_ROWS * inputs.YAHOO_FEATURES * 4 / 1e9
        self._compile_kernels(self._get_repeating_log(10**4))
        for row_count in (2400, inputs.YAHOO_ROWS):  # the small file compiles the parser
            path = inputs.create_svmlight_file(self.output_directory, row_count)
            result = self._run_train("data=svmlight", f"data.path={path}")
        gigabytes = result.peak_gigabytes - run_job("import_training").peak_gigabytes
        yield [
            "Memory of `cltr train`, Yahoo's size, excluding imports",
            f"{gigabytes:.2f} GB, {format_duration(result.seconds)}",
            f"matrix {matrix_gigabytes:.2f} GB",
            f"{gigabytes / matrix_gigabytes:.2f} ×",
            "1.5 ×",
        ]
        source = self._get_repeating_log(10**7)
        path = inputs.create_partitioned_log(self.output_directory, source, 200_000_000)
        result = self._run_train("data=table", f"data.path={path}", f"data.features={source}/features.parquet")
        title = f"Memory of `cltr train`, {self._read_report()['data']['rows'] / 1e6:.0f} million rows of Parquet"
        yield [title, f"{result.peak_gigabytes:.2f} GB, {format_duration(result.seconds)}", "", "", "4 GB"]

    def measure_gpu(self) -> Iterator[Row]:
        """Compare the first CUDA device with the same machine's CPU, in alternating runs."""
        devices = [{"CUDA_VISIBLE_DEVICES": visible} for visible in (self.visible_gpus, "")]
        if run_job("has_gpu", **devices[0]).last_line != "true":
            return
        gpu, cpu = (run_job("time_large_epoch", **device).job_seconds for device in devices)
        title = f"On a GPU, an epoch of {inputs.YAHOO_ROWS:,} × {inputs.YAHOO_FEATURES}"
        yield [title, format_duration(gpu), f"CPU {format_duration(cpu)}", f"{cpu / gpu:.1f} ×", ""]

        def measure_training(arguments: tuple[str, ...], device: dict[str, str]) -> tuple[float, float]:
            return self._run_train(*arguments, **device).seconds, self._read_report()["test"]["ndcg@10"]

        repeated = "data=table", f"data.path={self._get_repeating_log(10**6)}"
        unique = "data=table", f"data.path={inputs.create_unique_query_log(self.output_directory, 300_000)}"
        for title, arguments in (
            ("the demo", ()),
            ("1,000,000 sessions", repeated),
            ("300,000 sessions with unique queries", unique),
            (f"the same with `{_LARGE_SCORER}`", (*unique, _LARGE_SCORER)),
        ):
            medians = np.median([[measure_training(arguments, device) for device in devices] for _ in range(3)], axis=0)
            cells = [f"{format_duration(seconds)}, nDCG {ndcg:.4f}" for seconds, ndcg in medians]
            speedup = medians[1, 0] / medians[0, 0]
            yield [f"On a GPU, `cltr train`, {title}", cells[0], f"CPU {cells[1]}", f"{speedup:.1f} ×", ""]

    def _get_repeating_log(self, session_count: int) -> Path:
        return inputs.create_repeating_log(self.output_directory, session_count, self.mq2008)

    def _run_train(self, *arguments: str, **environment: str) -> ProcessResult:
        output = f"out={self.output_directory}/run", "overwrite=true"
        return run_module("cltr", "train", *arguments, *output, **environment)

    def _read_report(self) -> Any:
        return json.loads((self.output_directory / "run" / "report.json").read_text())

    def _compile_kernels(self, small_log: Path) -> None:
        """Exclude numba's compilation from later runs. `measure_startup` times it."""
        self._run_train("data=table", f"data.path={small_log}")

    def _compare_training(self, title: str, log: Path, target: float) -> Iterator[Row]:
        held_out_path, scores_path = self.output_directory / "held-out.json", self.output_directory / "scored.parquet"
        relevant_grade = _write_held_out_queries(log, held_out_path)
        for peer in self.peers:
            # The machine's speed drifts. A peer's long run averages the drift, so cltr runs before and after it.
            results = [self._run_train("data=table", f"data.path={log}") for _ in range(2)]
            peer_result = run_job("train_peer", peer, log, held_out_path, scores_path)
            results += [self._run_train("data=table", f"data.path={log}") for _ in range(2)]
            ndcg, peer_ndcg = self._read_report()["test"]["ndcg@10"], _compute_peer_ndcg(scores_path, relevant_grade)
            fastest, slowest, mean_seconds = min(results), max(results), np.mean([each.seconds for each in results])
            row = format_speedup(f"`cltr train`, {title}", mean_seconds, peer, peer_result.seconds, target)
            row[1] += f" ({fastest.seconds:.3g} to {slowest.seconds:.3g})"
            row[1] += f", {slowest.peak_gigabytes:.1f} GB, nDCG {ndcg:.4f}"
            row[2] += f", {peer_result.peak_gigabytes:.1f} GB, nDCG {peer_ndcg:.4f}"
            yield row
        seconds = run_job("train_from_python", json.dumps({"log": str(log)})).job_seconds
        yield ["`cltr.train` on the same log, excluding imports", format_duration(seconds), "", "", ""]


def _write_held_out_queries(log: Path, output_path: Path) -> float:
    """Write cltr's validation and test query ids, which the peers also exclude. Return the relevant grade."""
    config = build_config({"data": "table", "data.path": log})
    source = load_source(config, quiet=True)
    splits, query_ids = assign_splits(source, config), source.candidates.query_ids
    queries = {
        split.name.lower(): query_ids.gather(np.unique(source.log.queries[splits == split])).to_list()
        for split in (Split.VALIDATION, Split.TEST)
    }
    output_path.write_text(json.dumps(queries))
    return source.dataset.relevant_grade


def _compute_peer_ndcg(scores_path: Path, relevant_grade: float) -> float:
    table = pl.read_parquet(scores_path).sort("query")
    offsets = ragged.compute_offsets(table["query"].rle().struct.field("len").to_numpy())
    gains = (table["label"] >= relevant_grade).to_numpy() * 1.0
    return compute_ranking_metrics(table["score"].to_numpy(), gains, offsets)["ndcg@10"]
