"""A click model from outside the package: one class and one YAML file."""

from dataclasses import dataclass

import numpy as np
import pytest

import cltr
from cltr.click_models.click_model import ClickModel
from cltr.click_models.examination import Continuation, PositionCurve


@dataclass(kw_only=True)
class FatigueModel(ClickModel):
    fatigue: float = 0.0

    def create_curve(self):
        return PositionCurve(lambda positions: 1 / np.log2(1 + positions))

    def create_continuation(self):
        return Continuation(lambda relevance, fatigue: 1 / (1 + fatigue * np.sqrt(relevance)), self.fatigue)


def estimate_bias(directory, fatigue):
    (directory / "clicks").mkdir()
    (directory / "clicks" / "mine.yaml").write_text(f"_target_: {__name__}.FatigueModel\nfatigue: {fatigue}\n")
    options = {"clicks.sessions": 40_000, "data.demo_queries": 100, "data.demo_features": 6, "logging.top_k": 5}
    return cltr.estimate_bias(config_dir=directory, clicks="mine", **options)


def test_the_curve_of_an_outside_model_is_recovered(tmp_path):
    report, expected = estimate_bias(tmp_path, fatigue=0.0), 1 / np.log2(np.arange(2, 7))
    assert report["true_examination"] == pytest.approx(expected)
    assert report["examination"] == pytest.approx(expected, rel=0.05)


def test_an_outside_model_is_fitted_and_beats_dissimilar_models(tmp_path):
    report = estimate_bias(tmp_path, fatigue=2.0)
    assert report["examination"] == pytest.approx(report["true_examination"], rel=0.1)
    scores = report["click_models"]
    # `ranking` and `dbn` can approximate this continuation function, so they may tie with it.
    gap = scores["FatigueModel"]["gap"]
    assert gap < 1e-3
    for name in ("rank_only", "item_only", "pbm", "cascade"):
        assert scores[name]["gap"] - gap > 3 * scores[name]["standard_error"] > 0, name
