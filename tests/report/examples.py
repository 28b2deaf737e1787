"""Reports with every field set."""

from dataclasses import fields, is_dataclass, replace

import numpy as np

from cltr.data.dataset import IngestionReport
from cltr.evaluation.diagnostics import Diagnostics
from cltr.evaluation.intervals import Interval
from cltr.propensity.drift import DriftPeriod, DriftResult
from cltr.report import schema

SPECIAL_NAMES = ["<script>alert(1)</script>", '"><img src=x>', "[bold]x[/red]", "${oc.env:HOME}", "=1+1", ":smile:"]
CURVE = 1 / np.arange(1, 11)
CURVE_WITH_GAP = np.where(np.arange(10) == 3, np.nan, CURVE)
PROGRESS = 1 - np.exp(-np.arange(20) / 4)


def make_estimate(value, half_width):
    interval = {"value": value, "low": value - half_width, "high": value + half_width}
    return interval | {"ess": 1234.5, "max_weight": 17.25, "uncovered": 0.021}


COMMON_FIELDS = {
    "ingestion": IngestionReport(
        f"logs/{SPECIAL_NAMES[0]}.csv",
        200_000,
        {"srch_id": "session", "booked": "unused: an outcome"} | dict.fromkeys(SPECIAL_NAMES, "feature"),
        [f"3 blank rows were skipped near {SPECIAL_NAMES[1]}"],
    ),
    "data": schema.DataSummary(np.int64(20_000), 800, 200_000, 15_321, SPECIAL_NAMES),
    "position_bias": schema.PositionBias(
        examination=CURVE_WITH_GAP,
        examination_by_context={"desktop": CURVE**0.7, SPECIAL_NAMES[1]: CURVE**1.4},
        drift=DriftResult(
            0.42, False, 0.1, [DriftPeriod("January", CURVE**0, CURVE), DriftPeriod(SPECIAL_NAMES[0], CURVE**0, CURVE)]
        ),
        examination_interval=schema.CurveInterval(CURVE_WITH_GAP**1.15, CURVE_WITH_GAP**0.85),
        true_examination=CURVE**1.05,
    ),
}
RESULT = schema.EvaluationResult(
    scope="shown_items",
    clicked_sessions_only=False,
    verdict="better",
    uplift=Interval(np.float32(0.125), 0.075, 0.175),
    estimates={
        "default": make_estimate(0.625, 0.05),
        "ed_dr": make_estimate(0.61, 0.08),
        "iips": make_estimate(0.7, 0.11),
        "rips": make_estimate(4.0, 6.0),
        "ips": {"value": None, "reason": "needs logging scores"},
        "aips": {"value": None, "reason": "needs logging scores"},
    },
    advice=["Only shown items were logged, so the verdict is about reordering those."],
    logging_value=Interval(0.5, 0.48, 0.52),
    diagnostics=Diagnostics(
        sessions=3000,
        outcome="clicks",
        logging_policy="Plackett-Luce",
        identified=np.True_,
        uncovered=0.021,
        weight_quantiles={0.5: 0.8, 0.9: 2.5, 0.99: 9.0, 1.0: 17.25},
        coverage_by_position=np.linspace(1, 0.9, 10),
        top_user_share=None,
        position_weights="dcg",
        cutoff=10,
        target=SPECIAL_NAMES[0],
    ),
    true_values=schema.TrueValues(0.63, 0.505),
)
EVALUATION_REPORT = schema.EvaluationReport(**COMMON_FIELDS, result=RESULT)
TRAINING_REPORT = schema.TrainingReport(
    **COMMON_FIELDS,
    result=RESULT,
    learner="dr_prop_dcg",
    split={"train": 14_000, "validation": 3000, "test": 3000},
    training=schema.TrainingSummary(
        step="epoch",
        best_epoch=14,
        selection="val/ed_dr_dcg",
        curves={
            "train/loss": list(-0.3 - PROGRESS / 10),
            "val/ips_dcg": list(1.2 + PROGRESS / 3),
            "val/true_ips_dcg": list(1.22 + PROGRESS / 3),
            "val/ed_dr_dcg": list(0.5 + PROGRESS / 8),
            "val/ess": list(2500 - 900 * PROGRESS),
        },
    ),
    importance=dict(zip(SPECIAL_NAMES, [0.4, 0.25, 0.2, 0.1, 0.05, 0.0], strict=True)),
    test=schema.RankingMetrics(0.7312, 0.51, 6.2, 105, 51),
    production=schema.RankingMetrics(0.6051, 0.45, 7.9, 105, 51),
)
BIAS_REPORT = schema.BiasReport(
    **COMMON_FIELDS,
    identified=True,
    curves={
        "em": schema.CurveEstimate(CURVE**0.9, None, None),
        "pivot": schema.CurveEstimate(CURVE**1.2, CURVE**1.5, np.full(10, np.inf)),
        "randomized": schema.MissingCurve(None, "no shuffled sessions"),
    },
    trust=schema.TrustBiasSummary(True, CURVE * 0.7, CURVE**2 * 0.2),
    click_models={"pbm": {"log_likelihood": -0.23456, "gap": 0.0, "standard_error": 0.0, "perplexity": 1.264}},
    advice=[],
)


def replace_floats_with_nan(value):
    if is_dataclass(value):
        return replace(value, **{f.name: replace_floats_with_nan(getattr(value, f.name)) for f in fields(value)})
    if isinstance(value, dict):
        return {key: replace_floats_with_nan(item) for key, item in value.items()}
    if isinstance(value, Interval):
        return Interval(np.nan, np.nan, np.nan)
    if isinstance(value, list):
        return [replace_floats_with_nan(item) for item in value]
    return value * np.nan if isinstance(value, float | np.ndarray) else value


WITHHELD_RESULT = schema.EvaluationResult(
    scope="all_candidates",
    clicked_sessions_only=False,
    verdict="cannot tell",
    uplift=Interval(np.nan, np.nan, np.nan),
    estimates={"default": {"value": None, "low": None, "high": None, "ess": None, "reason": "see the verdict."}},
    advice=["Too few sessions."],
    failure="Too few sessions.",
)
INCOMPLETE_REPORTS = {
    "evaluate_withheld": replace(EVALUATION_REPORT, position_bias=None, result=WITHHELD_RESULT),
    "train_without_optional_fields": replace(
        TRAINING_REPORT,
        position_bias=schema.PositionBias(CURVE, {}, None),
        result=WITHHELD_RESULT,
        training=schema.TrainingSummary("epoch", 0, None, {"train/loss": [0.0]}),
        importance={},
        test=None,
        production=None,
    ),
    "bias_one_position": replace(
        BIAS_REPORT,
        position_bias=schema.PositionBias(CURVE[:1], {}, DriftResult(None, False, reason="too few clicks.")),
        curves={},
        trust=schema.TrustBiasSummary(False, reason="one position."),
        click_models={},
    ),
    "train_nan": replace_floats_with_nan(TRAINING_REPORT),
    "bias_nan": replace_floats_with_nan(BIAS_REPORT),
}
