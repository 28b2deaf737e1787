"""The experiments of Agarwal, Takatsu, Zaitsev and Joachims (arXiv:1805.00065), on any judged set.

    python -m scripts.prop_dcg_paper data=letor data.path=MQ2008
    python -m scripts.prop_dcg_paper data=letor data.path=MQ2007 data.join=MQ2008
    python -m scripts.prop_dcg_paper data=yahoo data.path=ltrc

Values are means over the runs, with their standard errors. Each run has its own seed, and on LETOR its own fold.
Tables are printed. Plots are written under --out, where results are also cached.
"""

import argparse
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import sem

from cltr.learners.svm import fit_prop_dcg
from cltr.ranking.rank_weights import dcg
from scripts.peer_trials import train_peer_on_clicks
from scripts.plots import save_line_plot
from scripts.result_cache import ResultCache
from scripts.tables import print_table
from scripts.trial import RankingResult, Trial

# The derivative of DCG is about a hundredth of the average rank's, so its C must be that much larger.
SVM_PROP_DCG = {"learner": "svm_prop_dcg", "learner.c_grid": [0.1, 1.0, 10.0, 100.0, 1000.0]}
SVM_PROP_RANK = {"learner": "svm_prop_rank", "learner.c_grid": [0.001, 0.01, 0.1, 1.0, 10.0]}
METHODS: dict[str, dict[str, Any]] = {
    "production": {},
    "SVM Rank on clicks": SVM_PROP_RANK | {"learner.weights": "naive"},
    "LambdaRank on clicks": {},
    "SVM PropRank": SVM_PROP_RANK,
    "SVM PropDCG": SVM_PROP_DCG,
    "Deep PropDCG": {},
    "SVM on labels": SVM_PROP_RANK | {"learner.weights": "labels", "learner.selection": "label_dcg"},
}
SESSION_COUNT = 20_000
BASE_OPTIONS = {
    "experiment": "prop_dcg_paper",
    "clicks.sessions": SESSION_COUNT,
    "clicks.eta": 1.0,
    "clicks.noise": 0.1,
}
LINEAR_METHODS = ["SVM Rank on clicks", "SVM PropRank", "SVM PropDCG"]
# Title -> the swept key, its values and the compared methods.
SWEEPS = {
    "click volume": ("clicks.sessions", [1000, 4000, SESSION_COUNT, 200_000], [*LINEAR_METHODS, "Deep PropDCG"]),
    "bias severity": ("clicks.eta", [0.0, 0.5, 1.0, 1.5, 2.0], LINEAR_METHODS),
    "click noise": ("clicks.noise", [0.0, 0.1, 0.2, 0.3], LINEAR_METHODS),
    "misspecified propensities": ("examination.eta", [0.0, 0.5, 1.0, 1.5, 2.0], LINEAR_METHODS[1:]),
}


class PropDCGExperiments:
    def __init__(self, data_options: dict[str, str], run_count: int, output_directory: Path) -> None:
        self.data_options, self.run_count, self.output_directory = data_options, run_count, output_directory
        self.cache = ResultCache(output_directory / "results.jsonl")
        self._get_trial = lru_cache(run_count)(self._create_trial)

    def _create_trial(self, run: int, overrides: tuple[tuple[str, Any], ...]) -> Trial:
        return Trial({"data.fold": 1 + run % 5} | self.data_options | BASE_OPTIONS | dict(overrides) | {"seed": run})

    def measure_method(self, method: str, metric: str = "dcg", **overrides: Any) -> np.ndarray:
        """Return the [runs] test `metric` of `method`, with `overrides` applied to BASE_OPTIONS."""
        overrides = {key: value for key, value in overrides.items() if BASE_OPTIONS.get(key) != value}
        if "examination.eta" in overrides:
            overrides["examination"] = "power"

        def run_method(run: int) -> RankingResult:
            trial = self._get_trial(run, tuple(overrides.items()))
            if method == "LambdaRank on clicks":
                return train_peer_on_clicks(trial, "lightgbm", use_positions=False, setting_index=0)
            return trial.evaluate_production() if method == "production" else trial.evaluate_learner(METHODS[method])

        results = [
            self.cache.get_or_compute(f"{self.data_options} {method} {overrides} {run}", partial(run_method, run))
            for run in range(self.run_count)
        ]
        return np.array([result[metric] for result in results])

    def report_methods(self) -> None:
        rows = []
        for method in METHODS:
            columns = [self.measure_method(method, metric) for metric in ("dcg", "avg_rank", "ndcg@10")]
            rows.append([method, *map(_format_mean, [*columns, columns[0] - self.measure_method("SVM PropDCG")])])
        header = ["", "DCG", "Average rank", "nDCG@10", "DCG minus SVM PropDCG's"]
        print_table(f"Methods at {SESSION_COUNT:,} sessions", header, rows)

    def report_sweeps(self) -> None:
        for title, (key, levels, methods) in SWEEPS.items():
            # Levels are the outer loop, so that all methods share one level's cached trials.
            dcgs = np.array([[self.measure_method(method, **{key: level}) for method in methods] for level in levels])
            by_method = dict(zip(methods, dcgs.swapaxes(0, 1), strict=True))
            rows = [[method, *map(_format_mean, values)] for method, values in by_method.items()]
            print_table(f"DCG by {title}", [key, *(f"{level:g}" for level in levels)], rows)
            lines = {method: (values.mean(axis=1), sem(values, axis=1)) for method, values in by_method.items()}
            save_line_plot(self.output_directory / f"{title.replace(' ', '-')}.png", key, levels, {"DCG": lines})

    def report_convergence(self) -> None:
        config, data = self._get_trial(0, ()).prepare_training(SVM_PROP_DCG)
        rows, offsets = data.training_lists
        inputs = data.preprocessor.transform(data.candidates, rows), offsets, config.learner.compute_weights(data)
        objectives = {c: fit_prop_dcg(*inputs, c, dcg).objectives for c in SVM_PROP_DCG["learner.c_grid"]}
        lines = {f"C = {c:g}": (np.divide(values, c), None) for c, values in objectives.items()}
        rounds = range(max(map(len, objectives.values())))
        save_line_plot(self.output_directory / "convergence.png", "round", rounds, {"Objective / C": lines})
        round_counts = [[f"{c:g}", str(len(values) - 1)] for c, values in objectives.items()]
        print_table("Rounds of the convex-concave procedure", ["C", "Rounds"], round_counts)


def _format_mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {sem(values):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", metavar="key=value")
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--out", type=Path, default=Path("runs/prop-dcg-paper"))
    arguments = parser.parse_args()
    experiments = PropDCGExperiments(dict(pair.split("=", 1) for pair in arguments.data), arguments.runs, arguments.out)
    experiments.report_methods()
    experiments.report_convergence()
    experiments.report_sweeps()


if __name__ == "__main__":
    main()
