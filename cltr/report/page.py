"""report.html: one file with no script and no external resource."""

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from cltr.data.ragged import Array
from cltr.report import formatting, plots, sentences, tables
from cltr.report.plots import PlotSeries
from cltr.report.schema import BiasReport, CurveEstimate, EvaluationReport, Report


def render_page(report: Report) -> str:
    """Render `report` through the template page.html. All text is escaped, and the output is deterministic."""
    environment = Environment(
        loader=PackageLoader("cltr.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "number": formatting.format_number,
        "fixed": formatting.format_fixed,
        "percent": formatting.format_percent,
    }
    environment.globals |= {"formatting": formatting, "plots": plots, "sentences": sentences, "tables": tables}
    bias = report.position_bias
    periods = bias.drift.periods if bias and bias.drift else None
    with plots.use_plot_style():
        return environment.get_template("page.html").render(
            report=report,
            headline_positions=_select_headline_positions(bias.examination) if bias else [],
            examination_series=_group_examination_series(report),
            period_series=[PlotSeries(item.label, item.examination) for item in periods or []],
            weight_quantiles=_label_weight_quantiles(report),
        )


def _group_examination_series(report: Report) -> dict[str, list[PlotSeries]]:
    """Return the curves of each examination plot, by its title."""
    if (bias := report.position_bias) is None:
        return {}
    interval, methods = bias.examination_interval, report.curves if isinstance(report, BiasReport) else {}
    low, high = (interval.low, interval.high) if interval else (None, None)
    overall = [PlotSeries("estimate", bias.examination, low, high)]
    if bias.true_examination is not None:
        overall.append(PlotSeries("truth", bias.true_examination, dashed=True))
    groups = {
        "Examination": overall,
        "By context": [PlotSeries(name, curve) for name, curve in bias.examination_by_context.items()],
        "By method": [
            PlotSeries(name, curve.examination, curve.low, curve.high)
            for name, curve in methods.items()
            if isinstance(curve, CurveEstimate)
        ],
    }
    return {title: series for title, series in groups.items() if series}


def _label_weight_quantiles(report: Report) -> list[tuple[str, float]]:
    if not isinstance(report, EvaluationReport) or report.result.diagnostics is None:
        return []
    return [
        ({0.5: "median", 1.0: "largest"}.get(level, f"{level:.0%} are below"), weight)
        for level, weight in report.result.diagnostics.weight_quantiles.items()
        if formatting.is_finite(weight)
    ]


def _select_headline_positions(examination: Array) -> list[int]:
    """Return the second, the middle and the last position that has an estimate."""
    positions = np.flatnonzero(np.isfinite(examination))[1:].tolist()
    return sorted({positions[0], positions[(len(positions) - 1) // 2], positions[-1]}) if positions else []
