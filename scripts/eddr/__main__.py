"""The experiments of Okamura and Sugawara (arXiv:2609.35034), and the checks on cltr's default estimator.

    python -m scripts.eddr [--mq2008 DIRECTORY]

Tables are printed. Plots are written under --out, where results are also cached. `paper` is ED-DR with the paper's
own fit, which is given the true examination structure. The other estimators use cltr's GLM, which is not.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scripts.eddr import runs
from scripts.eddr.environment import STRUCTURES
from scripts.result_cache import ResultCache
from scripts.tables import print_table

SETTINGS: dict[str, dict[str, Any]] = {
    "E1": {"structure": "E1"},
    "E2": {"structure": "E2"},
    "E3": {},
    "E3, n = 400": {"sessions": 400},
    "E3, ρ = 1": {"rho": 1.0},
    "E3, τ0 = 0.2": {"temperature": 0.2},
}
# Title -> the function, the swept parameter, its values and its default.
SWEEPS = {
    "sample size": (runs.compare_estimators, "sessions", [400, 1000, 4000, 10_000], 4000),
    "decay": (runs.compare_estimators, "eta", [0.0, 1.0, 2.0], 1.0),
    "DBN departure": (runs.compare_estimators, "rho", [0.0, 0.5, 1.0], 0.0),
    "logging temperature": (runs.compare_estimators, "temperature", [0.2, 0.5, 1.0], 1.0),
    "effect of the item below": (runs.compare_estimators, "below", [0.0, 0.5, 1.0], 0.0),
    "corrupted examination": (runs.compare_corrupted_models, "examination", [0.0, 0.25, 0.5, 1.0], 0.0),
    "corrupted relevance": (runs.compare_corrupted_models, "relevance", [0.0, 0.25, 0.5, 1.0], 0.0),
}
CLICK_MODELS = ("pbm", "contextual", "ranking", "cascade", "trust")
EFFECT_SIZE = 4  # the uplift at which power is measured, in root mean squared errors
MSE_TITLE = "relative MSE = squared bias + variance, × 1000"


class EdDrExperiments:
    def __init__(self, output_directory: Path, seed_count: int, sweep_seed_count: int, mq2008: Path | None) -> None:
        self.output_directory, self.mq2008 = output_directory, mq2008
        self.seed_count, self.sweep_seed_count = seed_count, sweep_seed_count
        self.cache = ResultCache(output_directory / "results.jsonl")

    def run_seeds[Result](self, run: Callable[..., Result], seed_count: int, **setting: Any) -> list[Result]:
        """Return the cached `run(seed, **setting)` for each seed below `seed_count`."""
        name = f"{run.__name__} { ({key: value for key, value in setting.items() if key != 'directory'}) }"
        return [
            self.cache.get_or_compute(f"{name} {seed}", partial(run, seed, **setting)) for seed in range(seed_count)
        ]

    def report_accuracy(self) -> None:
        run_setting = partial(self.run_seeds, runs.compare_estimators, self.seed_count)
        results = {name: run_setting(**setting) for name, setting in SETTINGS.items()}
        _print_comparison(f"the paper's environment, {self.seed_count} seeds", results)

    def report_misspecification(self) -> None:
        rows = []
        for structure in STRUCTURES:
            errors = _stack_errors(self.run_seeds(runs.compare_structures, self.seed_count, structure=structure))
            rows.append([structure, *(_format_mse(_decompose_mse(errors[assumed])) for assumed in STRUCTURES)])
        print_table(f"The paper's fit: {MSE_TITLE}", ["True \\ assumed", *STRUCTURES], rows)

    def report_verdicts(self) -> None:
        rows = []
        for name, setting in SETTINGS.items():
            errors = _stack_errors(self.run_seeds(runs.compare_estimators, self.seed_count, **setting))["default"]
            uplifts = (0.0, round(float(EFFECT_SIZE * np.sqrt(np.mean(errors**2))), 4))
            null, alternative = (
                np.array(self.run_seeds(runs.compute_verdict, self.seed_count, uplift=uplift, **setting))
                for uplift in uplifts
            )
            rows.append([name, f"{np.mean(null != 'cannot tell'):.1%}", f"{np.mean(alternative == 'better'):.1%}"])
        header = ["Setting", "False-positive rate", f"Power at {EFFECT_SIZE} RMSEs"]
        print_table(f"Verdicts, {self.seed_count} seeds", header, rows)

    def report_deterministic_logging(self) -> None:
        if not self.mq2008:
            return
        run_setting = partial(self.run_seeds, runs.compute_null_verdict, self.seed_count, directory=self.mq2008)
        verdicts = {name: np.array(run_setting(click_model=name)) for name in ("pbm", "ranking", "cascade")}
        print_table(
            f"Verdicts under deterministic logging on MQ2008, {self.seed_count} seeds",
            ["Click model", "False-positive rate"],
            [[name, f"{np.mean(values != 'cannot tell'):.1%}"] for name, values in verdicts.items()],
        )

    def report_judged_set(self) -> None:
        if not self.mq2008:
            return
        run_setting = partial(self.run_seeds, runs.compare_on_judged_set, self.sweep_seed_count, directory=self.mq2008)
        results = {name: run_setting(click_model=name) for name in CLICK_MODELS}
        _print_comparison(f"MQ2008, {self.sweep_seed_count} seeds", results)

    def report_sweeps(self) -> None:
        from scripts.plots import save_line_plot

        for title, (run, key, levels, default) in SWEEPS.items():
            # The default is passed by omission, so that all sweeps share its cached results.
            settings = [{} if level == default else {key: level} for level in levels]
            errors = [_stack_errors(self.run_seeds(run, self.sweep_seed_count, **setting)) for setting in settings]
            mses = {name: np.array([_decompose_mse(level[name]) for level in errors]) for name in errors[0]}
            print_table(
                f"{title}: {MSE_TITLE}, {self.sweep_seed_count} seeds",
                [key, *(f"{level:g}" for level in levels)],
                [[name, *map(_format_mse, values)] for name, values in mses.items()],
            )
            panels = {
                f"{term} × 1000": {name: (values[:, index], None) for name, values in mses.items()}
                for index, term in enumerate(("Relative MSE", "Squared bias", "Variance"))
            }
            save_line_plot(self.output_directory / f"{title.replace(' ', '-')}.png", key, levels, panels, log_y=True)


def _stack_errors(results: list[runs.RunResult]) -> dict[str, np.ndarray]:
    """Return each estimator's [seeds] relative errors."""
    return {name: np.array([result["errors"][name] for result in results]) for name in results[0]["errors"]}


def _decompose_mse(errors: np.ndarray) -> np.ndarray:
    """Return the MSE, the squared bias and the variance, each times 1000."""
    return 1000 * np.array([np.mean(errors**2), errors.mean() ** 2, errors.var()])


def _format_mse(terms: np.ndarray) -> str:
    return "{:.2f} = {:.2f} + {:.2f}".format(*terms)


def _print_comparison(title: str, results: dict[str, list[runs.RunResult]]) -> None:
    errors = [_stack_errors(column) for column in results.values()]
    mses = {name: np.array([np.mean(column[name] ** 2) for column in errors]) for name in errors[0]}
    ratios = mses["default"] / mses["paper"]
    lows, highs = np.array([[result["interval"] for result in column] for column in results.values()]).T
    half_widths = (highs - lows).mean(axis=0) / 2
    rows = [[name, *(f"{1000 * value:.2f}" for value in values)] for name, values in mses.items()]
    rows += [
        ["default / paper", *(f"{ratio:.2f}" for ratio in ratios)],
        ["default's coverage", *(f"{coverage:.1%}" for coverage in np.mean((lows < 0) & (highs > 0), axis=0))],
        ["half-width / RMSE", *(f"{ratio:.2f}" for ratio in half_widths / np.sqrt(mses["default"]))],
    ]
    print_table(f"Relative MSE × 1000 in {title}", ["", *results], rows)
    print(f"Geometric mean of default / paper: {np.exp(np.log(ratios).mean()):.2f}\n")


REPORTS = {
    "accuracy": EdDrExperiments.report_accuracy,
    "misspecification": EdDrExperiments.report_misspecification,
    "verdicts": EdDrExperiments.report_verdicts,
    "fixed": EdDrExperiments.report_deterministic_logging,
    "judged": EdDrExperiments.report_judged_set,
    "sweeps": EdDrExperiments.report_sweeps,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--sweep-seeds", type=int, default=30)
    parser.add_argument("--mq2008", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/eddr"))
    arguments = parser.parse_args()
    experiments = EdDrExperiments(arguments.out, arguments.seeds, arguments.sweep_seeds, arguments.mq2008)
    for name in arguments.only:
        REPORTS[name](experiments)


if __name__ == "__main__":
    main()
