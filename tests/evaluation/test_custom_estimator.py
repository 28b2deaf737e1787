"""An estimator from outside the package: one class and one YAML file."""

import math

import polars as pl
import pytest

import cltr
from cltr.errors import InputError

ESTIMATOR_MODULE = """
from dataclasses import dataclass

from cltr.evaluation import estimators
from cltr.evaluation.estimate import Estimate
from cltr.evaluation.inputs import Estimator


@dataclass(kw_only=True)
class PowerIips(Estimator):
    exponent: float = 1.0
    transpose: bool = False

    def estimate_value(self, inputs):
        importance = inputs.importance_weights
        terms, weights = estimators.weighted(importance.clicks, importance.item_weights**self.exponent)
        return Estimate(weights, terms) if self.transpose else Estimate(terms, weights)
"""


@pytest.fixture
def evaluate_with_option(tmp_path, monkeypatch):
    """Evaluate the ranking (a, b) with the estimator `mine`, whose YAML file has the given text."""
    (tmp_path / "power_iips.py").write_text(ESTIMATOR_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    option_path = tmp_path / "evaluation" / "estimators" / "mine.yaml"
    option_path.parent.mkdir(parents=True)
    # 10 of 40 sessions show (a, b), with 6 clicks at position 1 and 2 at position 2. The others show (b, a).
    rankings = ["ab"] * 10 + ["ba"] * 30
    clicked_sessions = {1: {*range(6), *range(10, 22)}, 2: {5, 6, 21, 22, 23, 24}}
    rows = [
        (session, "q", item, position, int(session in clicked_sessions[position]), float(item == "a"))
        for session, ranking in enumerate(rankings)
        for position, item in enumerate(ranking, start=1)
    ]
    log = pl.DataFrame(rows, schema=["session", "query", "item", "position", "click", "new"], orient="row")

    def evaluate_option(text):
        option_path.write_text(text)
        return cltr.evaluate(log, target={"column": "new"}, config_dir=tmp_path, evaluation={"estimators": ["mine"]})

    return evaluate_option


def test_custom_estimator_matches_hand_calculation(evaluate_with_option):
    rows = evaluate_with_option("_target_: power_iips.PowerIips\nexponent: 0.5\n")["estimates"]
    assert list(rows) == ["default", "mine"]
    # The weight is (40/10)^0.5 = 2 where the log shows the target's ranking, and 0 elsewhere.
    assert rows["mine"]["value"] == pytest.approx(2 * (6 + 2 / math.log2(3)) / 40)
    assert rows["mine"]["low"] < rows["mine"]["value"] < rows["mine"]["high"]
    assert (rows["mine"]["max_weight"], rows["mine"]["ess"]) == pytest.approx((2, 10))


def test_estimate_with_wrong_shapes_is_rejected(evaluate_with_option):
    with pytest.raises(InputError, match=r"mine returned .* \(\(80,\), \(40,\)\); expected \(\(40,\), \(80,\)\)"):
        evaluate_with_option("_target_: power_iips.PowerIips\ntranspose: true\n")
