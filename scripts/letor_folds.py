"""Test nDCG@10 of `cltr train` on each fold of a LETOR set, with the default simulation and learned propensities.

python -m scripts.letor_folds MQ2008
"""

import sys

import numpy as np

import cltr
from scripts.tables import print_table

FOLDS = range(1, 6)
LEARNERS = ("naive", "prop_dcg", "dr_prop_dcg", "skyline")


def main() -> None:
    (directory,) = sys.argv[1:]
    ndcgs = {}
    for learner in LEARNERS:
        reports = [cltr.train(directory, data="letor", learner=learner, **{"data.fold": fold}).report for fold in FOLDS]
        ndcgs["production"] = [report["production"]["ndcg@10"] for report in reports]
        ndcgs[learner] = [report["test"]["ndcg@10"] for report in reports]
    rows = [[name, *(f"{value:.3f}" for value in [*by_fold, np.mean(by_fold)])] for name, by_fold in ndcgs.items()]
    print_table("Test nDCG@10", ["", *(f"Fold {fold}" for fold in FOLDS), "Mean"], rows)


if __name__ == "__main__":
    main()
