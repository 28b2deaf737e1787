"""The tables that the console and the HTML page share. A builder returns None if the report lacks its data."""

from dataclasses import dataclass, field

from cltr.data.dataset import IngestionReport
from cltr.report.formatting import MISSING, format_fixed, format_interval, format_number, format_percent, is_finite
from cltr.report.schema import BiasReport, EvaluationReport, MissingCurve, Report, TrainingReport
from cltr.report.sentences import describe_unit


@dataclass(frozen=True)
class ReportTable:
    """Formatted cells. Each row is a name followed by numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def build_estimates_table(report: Report) -> ReportTable | None:
    """Tabulate each estimator's value of the target, then the logging policy's value and the true values."""
    if not isinstance(report, EvaluationReport):
        return None
    result, rows, reasons = report.result, [], {}
    for name, estimate in result.estimates.items():
        if not is_finite(estimate["value"]):
            reasons[name] = estimate.get("reason", "no finite result")
            continue
        value, interval = format_number(estimate["value"]), format_interval(estimate["low"], estimate["high"])
        max_weight, uncovered = format_number(estimate.get("max_weight"), 3), format_percent(estimate.get("uncovered"))
        rows.append([name, value, interval, format_fixed(estimate["ess"]), max_weight, uncovered])
    if logging := result.logging_value:
        interval = format_interval(logging.low, logging.high)
        rows.append(["logging policy", format_number(logging.value), interval, "", "", ""])
    if truth := result.true_values:
        rows.append(["true target", format_number(truth.target), MISSING, "", "", ""])
        rows.append(["true logging", format_number(truth.logging), MISSING, "", "", ""])
    header = ["Estimator", "Value", "95% interval", "ESS", "Max weight", "Uncovered"]
    return ReportTable(f"Estimates of {describe_unit(result)}", header, rows, _describe_failures(reasons))


def build_ranking_metrics_table(report: Report) -> ReportTable | None:
    """Tabulate the new and the production ranker's quality on relevance labels."""
    if not isinstance(report, TrainingReport) or report.test is None or report.production is None:
        return None
    rows = [
        [name, format_fixed(metrics.ndcg, 4), format_fixed(metrics.dcg, 4), format_fixed(metrics.average_rank, 2)]
        for name, metrics in (("new", report.test), ("production", report.production))
    ]
    excluded_count = report.test.excluded_query_count
    exclusion = f"; {excluded_count:,} with no relevant item were left out" if excluded_count else ""
    notes = [f"Over {report.test.query_count:,} queries{exclusion}."]
    return ReportTable("Quality on judged labels", ["Ranker", "nDCG@10", "DCG", "Average rank"], rows, notes)


def build_examination_table(report: Report, max_positions: int) -> ReportTable | None:
    """Tabulate the first `max_positions` values of every examination curve."""
    if (bias := report.position_bias) is None:
        return None
    interval, methods = bias.examination_interval, report.curves if isinstance(report, BiasReport) else {}
    optional_curves = {
        "estimate": bias.examination,
        **({"95% low": interval.low, "95% high": interval.high} if interval else {}),
        "truth": bias.true_examination,
        **{f"context {name}": curve for name, curve in bias.examination_by_context.items()},
        **{name: method.examination for name, method in methods.items()},
    }
    curves = {name: curve for name, curve in optional_curves.items() if curve is not None}
    notes = _describe_failures({name: item.reason for name, item in methods.items() if isinstance(item, MissingCurve)})
    depth = max(map(len, curves.values()))
    if depth > max_positions:
        notes.append(f"report.json has all {depth:,} positions.")
    positions = range(min(max_positions, depth))
    rows = [
        [name, *(format_fixed(curve[position], 2) if position < len(curve) else MISSING for position in positions)]
        for name, curve in curves.items()
    ]
    header = ["Position", *(str(position + 1) for position in positions)]
    return ReportTable("Examination, relative to the first position", header, rows, notes)


def build_click_models_table(report: Report) -> ReportTable | None:
    """Tabulate each click model's fit to held-out sessions."""
    if not isinstance(report, BiasReport) or not report.click_models:
        return None
    rows = []
    for name, fit in report.click_models.items():
        values = fit["log_likelihood"], fit["gap"], fit["standard_error"], fit["perplexity"]
        rows.append([name, *(format_fixed(value, 5) for value in values)])
    header = ["Model", "Log-likelihood", "Gap to the best", "Its standard error", "Perplexity"]
    return ReportTable("Click models on held-out sessions, best first", header, rows)


def group_columns_by_role(ingestion: IngestionReport) -> dict[str, list[str]]:
    """Map each role, or reason for being unused, to its column names."""
    return _group_keys({name: "as named" if name == role else role for name, role in ingestion.columns.items()})


def _describe_failures(reasons: dict[str, str]) -> list[str]:
    return [f"Not estimated ({', '.join(names)}): {reason}" for reason, names in _group_keys(reasons).items()]


def _group_keys(mapping: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in mapping.items():
        groups.setdefault(value, []).append(key)
    return groups
