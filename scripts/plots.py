"""Line plots for the experiments."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

type Lines = dict[str, tuple[np.ndarray, np.ndarray | None]]  # name -> [levels] values and their standard errors


def save_line_plot(
    path: Path, x_label: str, levels: Sequence[float], panels: dict[str, Lines], *, log_y: bool = False
) -> None:
    """Save one subplot for each title in `panels`, with `levels` evenly spaced on the x axis."""
    figure = Figure(figsize=(4.5 * len(panels), 3.6), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, (values, errors) in lines.items():
            axes.errorbar(np.arange(len(values)), values, errors, label=name, marker="o", markersize=3, capsize=2)
        axes.set(title=title, xlabel=x_label, yscale="log" if log_y else "linear")
        axes.set_xticks(np.arange(len(levels)), [f"{level:g}" for level in levels])
    axes.legend(fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
