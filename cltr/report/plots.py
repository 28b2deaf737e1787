"""Matplotlib plots as inline SVG. Captions and legends are in the page template, where long names can wrap."""

import io
import logging
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cltr.data.ragged import Array
from cltr.evaluation.verdict import EstimateRow
from cltr.report.formatting import is_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = ("#2563b8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#333333")
_MAX_MARKERS = 30
_HALF_WIDTH, _FULL_WIDTH = 420, 880  # in points
_REFERENCE_LINE: dict[str, Any] = {"color": "#1c2430", "linestyle": "--", "linewidth": 1}
_STYLE = {
    "svg.fonttype": "none",  # text stays text, and the browser chooses the font
    "svg.hashsalt": "cltr",  # element ids are random without a salt
    "text.parse_math": False,
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],
    "lines.linewidth": 2,
    "grid.color": "#e2e6ec",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.bottom": False,
    "ytick.left": False,
}


@dataclass(frozen=True)
class PlotSeries:
    """One curve, with an optional interval. A non-finite value leaves a gap."""

    name: str
    values: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    dashed: bool = False


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Import Matplotlib and apply the report's style. Its rcParams, log level and warnings are restored on exit."""
    logger = logging.getLogger("matplotlib")
    level = logger.level
    # Matplotlib logs a warning if its cache directory is not writable, and then uses a temporary one.
    logger.setLevel(logging.ERROR)
    try:
        import matplotlib.style

        with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            yield
    finally:
        logger.setLevel(level)


def plot_curves(
    series: Sequence[PlotSeries], x_label: str, *, wide: bool = False, best_step: int | None = None
) -> str | None:
    """Plot up to `len(COLORS)` curves, inside `use_plot_style`. Returns None if no value is finite.

    Args:
        series: The curves.
        x_label: The label of the x axis.
        wide: Whether the plot spans the page, or half of it.
        best_step: For training curves, the step to mark. Their x axis starts at 0 and their y axis fits the values.
            Other curves are by position from 1, and their y axis includes 0.
    """
    curves = [_mask_non_finite(curve.values) for curve in series]
    if all(np.isnan(values).all() for values in curves):
        return None
    width, start = _FULL_WIDTH if wide else _HALF_WIDTH, 1 if best_step is None else 0
    axes = _create_axes(width, 242, left=62, bottom=42)
    # A very wide interval is clipped, since it would flatten the curves.
    max_bound = 1.5 * np.nanmax(np.concatenate(curves))
    for curve, values, color in zip(series, curves, COLORS, strict=False):
        x = start + np.arange(len(values))
        marker = "o" if len(values) <= _MAX_MARKERS and not curve.dashed else ""
        axes.plot(x, values, "--" if curve.dashed else "-", color=color, marker=marker, markersize=4, clip_on=False)
        if curve.low is not None and curve.high is not None:
            low, high = (np.minimum(_mask_non_finite(bound), max_bound) for bound in (curve.low, curve.high))
            axes.fill_between(x, low, high, color=color, alpha=0.14, linewidth=0)
    if best_step is not None:
        axes.axvline(best_step, **_REFERENCE_LINE)
    elif np.nanmin(np.concatenate(curves)) >= 0:
        axes.set_ylim(0, max(axes.get_ylim()[1], 1e-3))
    axes.set_xlim(start - 0.4, start + max(map(len, curves)) - 0.6)
    axes.set_xlabel(x_label)
    axes.xaxis.set_label_coords(0.5, -0.14)
    axes.locator_params("x", integer=True, min_n_ticks=1, nbins=12 if wide else 10, steps=[1, 2, 5, 10])
    axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
    axes.grid(axis="y")
    return _render_svg(axes)


def plot_estimates(estimates: dict[str, EstimateRow], reference: float | None) -> str | None:
    """Plot each finite estimate with its interval, inside `use_plot_style`. Returns None if there is none.

    Args:
        estimates: By estimator. The first sets the scale, and an arrow marks an interval that exceeds the axis.
        reference: The value to mark with a dashed line.
    """
    intervals = {
        name: [bound for bound in (row["low"], row["value"], row["high"]) if is_finite(bound)]
        for name, row in estimates.items()
        if is_finite(row["value"])
    }
    if not intervals:
        return None
    axes = _create_axes(_FULL_WIDTH, 22 * len(intervals) + 36, left=130, bottom=26)
    visible = list(next(iter(intervals.values())))
    if is_finite(reference):
        visible.append(reference)
        axes.axvline(reference, **_REFERENCE_LINE)
    max_distance = 3 * np.ptp(visible) or math.inf
    visible += [bound for bounds in intervals.values() for bound in bounds if abs(bound - visible[0]) <= max_distance]
    margin = max(np.ptp(visible) / 12, abs(visible[0]) / 1e4) or 1e-3
    left, right = min(visible) - margin, max(visible) + margin
    for index, (name, bounds) in enumerate(intervals.items()):
        color = "#8792a2" if index else COLORS[0]
        axes.plot([bounds[0], bounds[-1]], [index, index], color=color)
        axes.plot(estimates[name]["value"] or 0.0, index, "o", color=color)
        for is_clipped, edge, marker in ((bounds[0] < left, left, "<"), (bounds[-1] > right, right, ">")):
            if is_clipped:
                axes.plot(edge, index, marker, color=color, clip_on=False)
    axes.set(xlim=(left, right), ylim=(len(intervals) - 0.5, -0.5))
    axes.set_yticks(range(len(intervals)), list(intervals))
    axes.locator_params("x", nbins=7, steps=[1, 2, 5, 10])
    axes.grid(axis="x")
    return _render_svg(axes)


def _mask_non_finite(values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    return np.where(np.isfinite(array), array, np.nan)


def _create_axes(width: int, height: int, *, left: int, bottom: int) -> Axes:
    """Sizes and margins are in points. Fixed margins avoid a layout pass, which would draw every plot twice."""
    from matplotlib.figure import Figure

    rectangle = left / width, bottom / height, (width - left - 12) / width, (height - bottom - 16) / height
    return Figure((width / 72, height / 72), frameon=False).add_axes(rectangle, frameon=False)


def _render_svg(axes: Axes) -> str:
    figure, stream = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    # The XML prolog is invalid inside HTML, and group ids would repeat between plots.
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
