"""A learner and a click weighting from outside the package, each as one class and one YAML file."""

from dataclasses import dataclass

import numpy as np

import cltr
from cltr.learners.history import History
from cltr.learners.learner import FitResult, Learner
from cltr.learners.weights import ClickWeighting
from cltr.ranking.ranker import Layer, Network, Ranker

SMALL = {"data": {"demo_queries": 200, "demo_features": 10}, "clicks.sessions": 6000, "evaluation.folds": 2}


@dataclass(kw_only=True)
class RidgeLearner(Learner):
    penalty: float = 1.0

    def fit(self, data, trainer_factory):
        rows = data.training_lists[0]
        features = data.preprocessor.transform(data.candidates, rows)
        targets = self.compute_weights(data) / data.training.session_counts[rows]
        gram = features.T @ features + self.penalty * np.eye(features.shape[1])
        coefficients = np.linalg.solve(gram, features.T @ targets)
        history = History()
        trainer_factory.record_metrics(history, {"train/penalty": self.penalty})
        return FitResult(Ranker(data.preprocessor, Network([Layer(coefficients[None], np.zeros(1))])), history)


@dataclass(kw_only=True)
class SignedWeighting(ClickWeighting):
    sign: float = 1.0

    def compute_weights(self, inputs):
        return self.sign * inputs.statistics.outcomes


def write_option(path, cls, keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"_target_: {__name__}.{cls.__name__}\n{keys}\n")


def test_an_outside_learner_is_fitted_and_reported_under_its_own_name(tmp_path):
    write_option(tmp_path / "learner" / "ridge.yaml", RidgeLearner, "penalty: 3.0")
    report = cltr.train(**SMALL, config_dir=tmp_path, learner="ridge", out=str(tmp_path / "run")).report
    assert report["learner"] == "RidgeLearner"
    assert report["training"]["curves"] == {"train/penalty": [3.0]}
    assert report["test"]["ndcg@10"] > 0.75
    assert cltr.train(**SMALL, learner={"_target_": f"{__name__}.RidgeLearner"}).report["learner"] == "RidgeLearner"


def test_an_outside_weighting_decides_what_a_network_learns(tmp_path):
    ndcg = {}
    for name, sign in (("clicks", 1), ("negated_clicks", -1)):
        write_option(tmp_path / "learner" / "weights" / f"{name}.yaml", SignedWeighting, f"sign: {sign}")
        options = {"learner.weights": name, "learner.selection": "last", "trainer.max_epochs": 8}
        ndcg[name] = cltr.train(**SMALL, **options, config_dir=tmp_path).report["test"]["ndcg@10"]
    assert ndcg["clicks"] > ndcg["negated_clicks"] + 0.2
