"""A metric with its interval, in one row for each arm."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sb3_composite.study.report.figures import layout
from sb3_composite.study.report.figures.layout import LineStyle
from sb3_composite.study.report.summary import Result


class IntervalPanel(NamedTuple):
    title: str
    results: dict[str, Result]
    metric: str
    axis_label: str
    neutral_value: float  #: The value that means no difference from the baseline.


def draw_intervals(panels: Sequence[IntervalPanel], line_styles: dict[str, LineStyle], names: dict[str, str]) -> Figure:
    column_count, row_names = layout.get_column_count(len(panels)), [names[label] for label in line_styles]
    width = layout.PANEL_WIDTH * column_count + layout.estimate_text_width(row_names) - 0.7 * (column_count - 1)
    height = (0.9 + 0.24 * len(row_names)) * math.ceil(len(panels) / column_count)
    figure, grid = layout.create_grid(len(panels), (width, height))
    rows, colors = np.arange(len(row_names)), [line_style["color"] for line_style in line_styles.values()]
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        if index and panel.metric == panels[0].metric:
            axes.sharex(grid[0])
        axes.axvline(panel.neutral_value, color="0.4", linewidth=0.8, linestyle="--")
        values, lows, highs = np.ma.masked_invalid([panel.results[label][panel.metric] for label in line_styles]).T
        axes.hlines(rows, lows, highs, colors=colors, linewidth=2)
        axes.scatter(values, rows, s=25, c=colors, zorder=3)
        if index % column_count:
            axes.set_yticks([])
        else:
            axes.set_yticks(rows, row_names)
        axes.set(title=panel.title, xlabel=panel.axis_label, ylim=(len(rows) - 0.4, -0.6), xmargin=0.08)
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")
        if panel.metric.endswith("_improvement"):
            axes.set_xlim(-0.04, 1.04)
    return figure
