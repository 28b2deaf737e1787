"""Regret of the default learner, LightGBM with positions and unbiased XGBoost, on identical clicks.

    python -m scripts.regret DATA

DATA holds the directories mq2008, mslr-sample and lightgbm-example. Results are cached in --out.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scripts.peer_trials import train_peer_on_clicks, train_peer_on_labels
from scripts.result_cache import ResultCache
from scripts.tables import print_table
from scripts.trial import RankingResult, Trial

LEARNERS = ("default", "lightgbm", "xgboost")
CONDITIONS = list(product(("plackett_luce", "deterministic"), ("pbm", "ranking", "trust")))
SMALL_LOG_SESSIONS, MEDIUM_LOG_SESSIONS, LARGE_LOG_SESSIONS = 2_000, 20_000, 1_000_000
SKYLINE_TREES = {"learner": "trees", "learner.weights": "labels", "learner.selection": "label_dcg"}


class Case(NamedTuple):
    """The first four fields are a setting, whose replicates are averaged."""

    session_count: int
    dataset: str
    logging_policy: str
    click_model: str
    replicate: int  # the fold of MQ2008, and the seed


class Skyline(NamedTuple):
    name: str
    ndcg_by_replicate: dict[int, float]

    @property
    def mean_ndcg(self) -> float:
        return float(np.mean(list(self.ndcg_by_replicate.values())))


def generate_cases() -> Iterator[Case]:
    for session_count, seed_count in ((SMALL_LOG_SESSIONS, 3), (MEDIUM_LOG_SESSIONS, 1)):
        for dataset in ("mq2008", "mslr", "lightgbm", "generated"):
            replicate_count = 5 if dataset == "mq2008" else seed_count
            for condition, replicate in product(CONDITIONS, range(1, replicate_count + 1)):
                yield Case(session_count, dataset, *condition, replicate)
    # The peers take minutes at this size, so each condition runs on one fold.
    for index, condition in enumerate(CONDITIONS):
        yield Case(LARGE_LOG_SESSIONS, "mq2008", *condition, 1 + index % 5)


def get_data_options(data_directory: Path, dataset: str, replicate: int) -> dict[str, Any]:
    return {
        "mq2008": {"data": "letor", "data.path": data_directory / "mq2008", "data.fold": replicate},
        "mslr": {"data": "svmlight", "data.path": data_directory / "mslr-sample"},
        "lightgbm": {"data": "svmlight", "data.path": data_directory / "lightgbm-example"},
        "generated": {"data.demo_queries": 5000, "data.demo_features": 40},
    }[dataset] | {"seed": replicate}


def run_case(case: Case, learners: Sequence[str], data_directory: Path, cache: ResultCache) -> dict[str, np.ndarray]:
    """Return each learner's [test queries] nDCG@10."""
    simulation = {"clicks": case.click_model, "logging": case.logging_policy, "clicks.sessions": case.session_count}
    trial = Trial(get_data_options(data_directory, case.dataset, case.replicate) | simulation)

    def run_learner(learner: str) -> RankingResult:
        if learner == "default":
            return trial.evaluate_learner({})
        if case.session_count != LARGE_LOG_SESSIONS:
            return train_peer_on_clicks(trial, learner)
        # On the large log a peer reuses the best setting of the medium log, and tunes only its tree count.
        tuned = cache.results[f"{learner} {(MEDIUM_LOG_SESSIONS, *case[1:])}"]
        return train_peer_on_clicks(trial, learner, setting_index=tuned["setting"])

    return {
        name: np.array(cache.get_or_compute(f"{name} {tuple(case)}", partial(run_learner, name))["by_query"])
        for name in learners
    }


def select_skyline(dataset: str, data_directory: Path, cache: ResultCache) -> Skyline:
    """Return the best of three models that are trained on the labels of `dataset`."""
    ndcgs: dict[str, dict[int, float]] = defaultdict(dict)
    for replicate in sorted({case.replicate for case in generate_cases() if case.dataset == dataset}):
        trial = Trial(get_data_options(data_directory, dataset, replicate))
        for name, train in {
            "cltr's network": partial(trial.evaluate_learner, {"learner": "skyline"}),
            "cltr's trees": partial(trial.evaluate_learner, SKYLINE_TREES),
            "LightGBM": partial(train_peer_on_labels, trial),
        }.items():
            ndcgs[name][replicate] = cache.get_or_compute(f"skyline {name} {dataset} {replicate}", train)["ndcg@10"]
    return max((Skyline(*entry) for entry in ndcgs.items()), key=lambda skyline: skyline.mean_ndcg)


def print_report(results: dict[Case, dict[str, np.ndarray]], skylines: dict[str, Skyline]) -> None:
    """Print the mean regrets, and the z-score of the default's nDCG minus the better peer's."""
    settings: dict[tuple[Any, ...], list[Case]] = defaultdict(list)
    for case in results:
        settings[case[:4]].append(case)
    regrets, z_scores = {}, {}
    for setting, cases in settings.items():
        skyline_ndcg = np.mean([skylines[case.dataset].ndcg_by_replicate[case.replicate] for case in cases])
        regrets[setting] = skyline_ndcg - np.mean([[results[c][name].mean() for name in LEARNERS] for c in cases], 0)
        best_peer = LEARNERS[1 + int(np.argmin(regrets[setting][1:]))]
        differences = [results[case]["default"] - results[case][best_peer] for case in cases]
        # Folds have their own test queries, and seeds share theirs.
        by_query = np.concatenate(differences) if cases[0].dataset == "mq2008" else np.mean(differences, axis=0)
        z_scores[setting] = by_query.mean() / (by_query.std(ddof=1) / np.sqrt(len(by_query)))

    def format_row(label: str, selected: list[tuple[Any, ...]]) -> list[str]:
        means = np.mean([regrets[setting] for setting in selected], axis=0)
        ratio, min_z_score = means[0] / means[1:].min(), min(z_scores[setting] for setting in selected)
        return [label, str(len(selected)), *(f"{mean:.4f}" for mean in means), f"{ratio:.2f}", f"{min_z_score:+.1f}"]

    rows = [format_row("all", list(settings))]
    for axis in (1, 0, 2, 3):
        for level in dict.fromkeys(setting[axis] for setting in settings):
            rows.append(format_row(str(level), [setting for setting in settings if setting[axis] == level]))
    print_table("Mean regret in nDCG@10", ["Settings", "Count", *LEARNERS, "Ratio", "Minimum z-score"], rows)
    for dataset, skyline in skylines.items():
        print(f"The skyline of {dataset} is {skyline.name}: {skyline.mean_ndcg:.4f}")
    print("Settings with a z-score below -2:", [setting for setting in settings if z_scores[setting] < -2] or "none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/regret.jsonl"))
    parser.add_argument(
        "--learners", nargs="+", choices=LEARNERS, default=LEARNERS, help="run only these, without a report"
    )
    arguments = parser.parse_args()
    cache = ResultCache(arguments.out)
    results = {case: run_case(case, arguments.learners, arguments.data, cache) for case in generate_cases()}
    if set(arguments.learners) == set(LEARNERS):
        datasets = dict.fromkeys(case.dataset for case in results)
        print_report(results, {dataset: select_skyline(dataset, arguments.data, cache) for dataset in datasets})


if __name__ == "__main__":
    main()
