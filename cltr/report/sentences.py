"""The sentences that the console and the HTML page share."""

from cltr.data.dataset import IngestionReport
from cltr.evaluation.intervals import Interval
from cltr.propensity.drift import DriftResult
from cltr.report.formatting import format_interval, format_number, format_percent, is_finite
from cltr.report.schema import BiasReport, DataSummary, EvaluationReport, EvaluationResult, Report, TrustBiasSummary

_VERDICTS = {
    "better": "The new ranker is expected to beat the ranking that made this log.",
    "worse": "The new ranker is expected to do worse than the ranking that made this log.",
    "cannot tell": "This log cannot show whether the new ranker beats the ranking that made it.",
}
_SCOPES = {
    "shown_items": "This is only about reordering the items that were shown.",
    "all_candidates": "This is about ranking all logged candidates.",
}


def describe_verdict(result: EvaluationResult) -> str:
    """State the verdict and its scope, or the reason that there is none."""
    condition = " The figures are for searches with a click." if result.clicked_sessions_only else ""
    return result.failure or f"{_VERDICTS[result.verdict]} {_SCOPES[result.scope]}{condition}"


def get_advice(report: Report) -> list[str]:
    """Return the advice, without the failure that `describe_verdict` already states."""
    if isinstance(report, EvaluationReport):
        return [advice for advice in report.result.advice if advice != report.result.failure]
    return report.advice if isinstance(report, BiasReport) else []


def is_position_weighted(result: EvaluationResult) -> bool:
    """Return whether the policy values weight clicks by position."""
    return result.diagnostics is None or result.diagnostics.position_weights != "uniform"


def describe_unit(result: EvaluationResult) -> str:
    """Name the unit of the policy values."""
    outcome = result.diagnostics.outcome if result.diagnostics else "clicks"
    return f"{'position-weighted ' if is_position_weighted(result) else ''}{outcome} per session"


def compute_relative_uplift(result: EvaluationResult) -> Interval | None:
    """Divide the uplift by the logging policy's value. None unless that is positive and the uplift is finite."""
    if result.logging_value is None or not result.logging_value.value > 0 or not all(map(is_finite, result.uplift)):
        return None
    return Interval(*(value / result.logging_value.value for value in result.uplift))


def describe_uplift(result: EvaluationResult) -> str:
    """State the absolute uplift with its interval, and the relative uplift."""
    (value, low, high), relative = result.uplift, compute_relative_uplift(result)
    if not is_finite(value):
        return "The uplift could not be estimated."
    absolute = f"{format_number(value, sign='+', peers=(low, high))} {describe_unit(result)}"
    percentage = f", or {format_percent(relative.value, '+')}" if relative else ""
    return f"Uplift: {absolute} (95% interval {format_interval(low, high, '+')}){percentage}."


def describe_data(data: DataSummary) -> str:
    """State the size of the input."""
    features = f", {len(data.features):,} features" if data.features else ""
    return (
        f"{data.sessions:,} sessions, {data.queries:,} queries, {data.rows:,} rows, {data.clicks:,} clicks{features}."
    )


def describe_split(session_counts: dict[str, int]) -> str:
    """State the session count of each split."""
    return "Sessions: " + ", ".join(f"{count:,} {name}" for name, count in session_counts.items()) + "."


def describe_source(ingestion: IngestionReport) -> str:
    """State the input's row count and name."""
    return f"Read {ingestion.rows:,} rows from {ingestion.source}"


def describe_trust_bias(trust: TrustBiasSummary) -> str:
    """State the result of the test for trust bias."""
    if trust.reason:
        return f"Trust bias was not estimated: {trust.reason}"
    if trust.detected:
        return "Trust bias was detected: users click some items for their position alone."
    return "No trust bias was detected."


def describe_drift(drift: DriftResult) -> str:
    """State the result of the test for drift."""
    if drift.reason:
        return f"Drift was not tested: {drift.reason}"
    finding = "The examination curve changed" if drift.drifting else "No change in examination was found"
    is_tiny = drift.p_value is not None and drift.p_value < 0.001
    evidence = "p < 0.001" if is_tiny else f"p = {format_number(drift.p_value, 2)}"
    return f"{finding} over the time of this log ({evidence})."
