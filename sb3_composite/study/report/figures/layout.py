"""The styles, grids and axes that the figures share."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_composite.study.report.study import Study

RC_PARAMS: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # An automatic position measures every tick label at each draw.
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.04,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.compression": 3,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "savefig.dpi": 200,
    "text.parse_math": False,  # A dollar sign in a name stays one.
}
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]  # Distinct to colour-blind readers.
DASHES = ["-", "--", ":", "-."]
PANEL_WIDTH = 3.0
LineStyle = dict[str, Any]


def get_line_styles(study: Study) -> dict[str, LineStyle]:
    line_styles = {label: {"color": "0.15", "linestyle": "-", "zorder": 2.1} for label in study.arms}
    for index, label in enumerate(label for label in study.arms if label != study.baseline):
        dash_index, color_index = divmod(index, len(COLORS))
        line_styles[label] = {"color": COLORS[color_index], "linestyle": DASHES[dash_index % len(DASHES)]}
    return line_styles


def get_column_count(panel_count: int) -> int:
    return panel_count if panel_count <= 4 else 3


def create_grid(panel_count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """Create a figure of ``size`` inches, with an automatic layout."""
    column_count = get_column_count(panel_count)
    figure, row_count = Figure(figsize=size, layout="constrained"), math.ceil(panel_count / column_count)
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def estimate_text_width(texts: Iterable[str]) -> float:
    """Return the width of the longest text, in inches."""
    return 0.075 * max(map(len, texts))


def draw_band(axes: Axes, x: np.ndarray, quartiles: np.ndarray, line_style: LineStyle, alpha: float = 0.16) -> None:
    median, low, high = quartiles
    axes.fill_between(x, low, high, color=line_style["color"], alpha=alpha, linewidth=0)
    axes.plot(x, median, marker="." if len(x) == 1 else "", **line_style)


def format_step_axis(axes: Axes, study: Study) -> None:
    axes.set(xlabel="Environment steps", xlim=(0, study.steps[-1]))
    axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
