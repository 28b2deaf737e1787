import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cltr.data.sources import TableSource
from cltr.errors import InputError
from cltr.propensity.curve_file import read_curve, write_curve
from cltr.report.schema import CurveEstimate
from cltr.report.write import write_report
from cltr.workflows.bias import build_bias_report, to_examination_curve
from tests.builders import judged_set, simulated

TRUE_CURVE = 1 / np.arange(1, 6)


def simulate_dataset(user="pbm", policy="plackett_luce", sessions=10_000):
    return simulated(user, policy, sessions, dataset=judged_set(queries=100, items=8), top_k=5, epsilon=0.5).dataset


def build_report(dataset):
    return build_bias_report(dataset, dataset.log)


def test_every_estimator_recovers_a_position_based_curve_without_advice():
    report = build_report(simulate_dataset(policy="epsilon_greedy"))
    for curve in (report.position_bias, *report.curves.values()):
        assert curve.examination == pytest.approx(TRUE_CURVE, rel=0.2)
    assert report.identified and not report.trust.detected
    assert report.position_bias.drift is None and report.advice == []


def test_contexts_gaps_and_times_reach_the_report_and_the_curve_file(tmp_path):
    dataset = simulate_dataset("contextual")
    log = dataset.log
    times = np.random.default_rng(0).random(log.session_count)
    report = build_report(
        replace(dataset, log=replace(log, positions=log.positions + (log.positions > 2), times=times))
    )
    assert not report.position_bias.drift.drifting and next(iter(report.click_models)) == "contextual"

    write_report(report, tmp_path)
    write_curve(tmp_path / "examination.json", to_examination_curve(report.position_bias))
    curve = read_curve(tmp_path)
    assert_array_equal(curve.values, np.array(json.loads((tmp_path / "report.json").read_text())["examination"], float))
    assert np.flatnonzero(np.isnan(curve.values)).tolist() == [3]
    assert np.delete(curve.by_context["patient"], 3) == pytest.approx(TRUE_CURVE**0.5, abs=0.06)
    assert np.delete(curve.by_context["hasty"], 3) == pytest.approx(TRUE_CURVE**2, abs=0.06)


def test_trust_bias_is_reported_as_click_probabilities():
    report = build_report(simulate_dataset("trust", sessions=20_000))
    assert report.trust.beta == pytest.approx(0.65 * TRUE_CURVE**2, abs=0.04)
    assert report.trust.detected and "learner.weights=affine" in " ".join(report.advice)


def test_cascade_users_get_a_warning_about_the_curve_file():
    assert "depends on the items above" in " ".join(build_report(simulate_dataset("cascade")).advice)


def test_deterministic_logging_is_reported_as_unidentified():
    report = build_report(simulate_dataset(policy="deterministic", sessions=3000))
    assert not report.identified and "Shuffle or swap" in report.advice[0]
    assert [name for name, curve in report.curves.items() if isinstance(curve, CurveEstimate)] == ["em"]


@pytest.mark.parametrize(("sessions", "depth"), [(8, 5), (500, 1)])
def test_tiny_logs_and_single_positions_still_give_a_report(sessions, depth, tmp_path):
    dataset = simulate_dataset(sessions=sessions)
    log = replace(dataset.log.truncate_depth(depth), times=np.arange(sessions, dtype=float))
    write_report(build_report(replace(dataset, log=log)), tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert len(report["examination"]) == depth and report["examination"][0] == 1 and "reason" in report["drift"]


def test_dataset_without_clicks_raises():
    with pytest.raises(InputError, match="no clicks"):
        build_report(judged_set())


def test_real_log_has_a_steep_curve_and_both_position_and_item_effects(public_data):
    report = build_report(TableSource(path=str(public_data / "thuir-clicks" / "clicks.csv")).read_dataset())
    for curve in (report.position_bias.examination, report.curves["all_pairs"].examination):
        assert 0.3 < curve[1] < 0.7 and curve[9] < 0.15
    for name in ("rank_only", "item_only"):
        assert report.click_models[name]["gap"] > 3 * report.click_models[name]["standard_error"]
