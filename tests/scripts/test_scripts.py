"""The scripts use the package's internals and are not type-checked, so these tests detect interface changes."""

import os
import pkgutil
from importlib import import_module
from unittest.mock import patch

import pytest

import cltr
import scripts
from scripts.eddr.runs import compare_estimators
from scripts.peer_trials import train_peer_on_clicks, train_peer_on_labels
from scripts.trial import Trial

OPTIONS = {"data.demo_queries": 150, "data.demo_features": 5, "clicks.sessions": 2000, "trainer.max_epochs": 3}


@pytest.mark.parametrize("name", [module.name for module in pkgutil.walk_packages(scripts.__path__, "scripts.")])
def test_script_imports(name):
    # The speed benchmark sets environment variables on import.
    with patch.dict(os.environ):
        assert import_module(name).__doc__


def test_trial_matches_the_report_of_train():
    trial, report = Trial(OPTIONS), cltr.train(**OPTIONS).report
    result = trial.evaluate_learner({})
    assert result["ndcg@10"] == pytest.approx(report["test"]["ndcg@10"])
    assert result["by_query"].mean() == pytest.approx(result["ndcg@10"], abs=1e-5)
    assert trial.evaluate_production()["ndcg@10"] == pytest.approx(report["production"]["ndcg@10"])


def test_ed_dr_comparison_covers_the_true_value():
    result = compare_estimators(0, sessions=300)
    low, high = result["interval"]
    assert low < min(result["errors"]["default"], 0) <= max(result["errors"]["default"], 0) < high


def test_lightgbm_peer_beats_production():
    pytest.importorskip("lightgbm")
    trial = Trial(OPTIONS)
    on_clicks = train_peer_on_clicks(trial, "lightgbm", setting_index=1)
    assert on_clicks["setting"] == 1
    assert min(on_clicks["ndcg@10"], train_peer_on_labels(trial)["ndcg@10"]) > trial.evaluate_production()["ndcg@10"]
