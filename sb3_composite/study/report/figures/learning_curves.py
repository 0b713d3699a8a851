"""A score by steps or by training time, with one panel for each task."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_composite.study.report.figures import layout
from sb3_composite.study.report.figures.layout import LineStyle
from sb3_composite.study.report.options import ReportOptions
from sb3_composite.study.report.scoring import Task
from sb3_composite.study.report.stats import compute_quartiles, smooth_curves
from sb3_composite.study.report.study import SCORED_STATES, Study
from sb3_composite.study.report.wording import SCORE_NAMES
from sb3_composite.study.results.tables import KEY_COLUMNS

PANEL_HEIGHT = 2.6
REFERENCE_MARKERS = "osD^vP*X<>"


def _resample_by_time(seconds: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the runs on one time axis, up to the median run's end. A run that has ended keeps its last score."""
    is_known = np.isfinite(seconds).all(axis=0)
    seconds = np.maximum.accumulate(seconds[:, is_known], axis=1)
    grid = np.median(seconds, axis=0)
    if not is_known.any():
        return grid, curves[:, is_known]
    return grid, np.array([np.interp(grid, x, y[is_known], right=y[-1]) for x, y in zip(seconds, curves, strict=True)])


@dataclass(frozen=True)
class LearningCurves:
    study: Study
    tasks: dict[str, Task]
    line_styles: dict[str, LineStyle]
    options: ReportOptions
    references: pd.DataFrame | None

    def draw(self, score: str, clock: str) -> Figure:
        """:param clock: ``step`` or ``wall_seconds``."""
        study = self.study
        unscored = study.curves.merge(study.runs.loc[~study.runs["state"].isin(SCORED_STATES), KEY_COLUMNS])
        references = self._group_references(score) if clock == "step" else []
        labels = {*study.curves["algo"].unique(), *(label for task in self.tasks.values() for label in task.samples)}
        legend = [(study.names[label], style) for label, style in self.line_styles.items() if label in labels]
        legend += [("unfinished run", {"color": "0.5", "linewidth": 0.5})] if len(unscored) else []
        legend += [(f"{name} (published)", style) for name, style, _ in references]
        figure, panels = self._create_figure(legend)

        longest = study.curves["wall_seconds"].max()
        unit, seconds = ("hours", 3600) if longest > 10800 else ("minutes", 60) if longest > 300 else ("seconds", 1)
        scale = 1 if clock == "step" else seconds
        y_label = SCORE_NAMES[score].capitalize()
        y_label += f" (mean of {self.options.smooth})" if self.options.smooth > 1 else ""
        for index, (axes, (env, task)) in enumerate(zip(panels, self.tasks.items(), strict=True)):
            self._draw_samples(axes, task, score, clock, scale)
            for (label, _), run in unscored[unscored["env"] == env].groupby(["algo", "seed"]):
                values = smooth_curves(run[[score]].to_numpy(float).T, self.options.smooth)[0]
                axes.plot(run[clock] / scale, values, linewidth=0.5, alpha=0.7, **self.line_styles[label])
            for _, style, points in references:
                on_task = points[points["env"] == env]
                marker_options: LineStyle = {"markevery": len(on_task) // 10 + 1, "clip_on": False, "in_layout": False}
                axes.plot(on_task["step"], on_task[score], **marker_options, **style)
            is_first_column = index % layout.get_column_count(len(panels)) == 0
            axes.set(title=env, xlabel=f"Training time ({unit})", ylabel=y_label if is_first_column else "")
            axes.set_xlim(left=0)
            if clock == "step":
                layout.format_step_axis(axes, study)
            if score == "success_rate":
                axes.set_ylim(-0.03, 1.03)
        return figure

    def _group_references(self, score: str) -> list[tuple[str, LineStyle, pd.DataFrame]]:
        """Return each published method's name, style and points. No arm is drawn in grey or with markers."""
        if self.references is None or score not in self.references:
            return []
        style = {"color": "0.45", "linestyle": ":", "linewidth": 1.0, "markersize": 4}
        groups = []
        for index, (name, points) in enumerate(self.references.dropna(subset=score).groupby("algo")):
            is_filled, marker_index = divmod(index, len(REFERENCE_MARKERS))
            marker = {"marker": REFERENCE_MARKERS[marker_index], "markerfacecolor": "0.45" if is_filled else "white"}
            groups.append((name, style | marker, points))
        return groups

    def _create_figure(self, legend: list[tuple[str, LineStyle]]) -> tuple[Figure, list[Axes]]:
        names, column_count = [name for name, _ in legend], layout.get_column_count(len(self.tasks))
        entry_width, size = layout.estimate_text_width(names) + 0.6, self.options.figure_size
        default_width = max(layout.PANEL_WIDTH * column_count + 0.3, 4.8, entry_width * (2 if len(legend) > 4 else 1))
        width = size[0] if size else default_width
        legend_rows = math.ceil(len(legend) / max(int(width / entry_width), 1))
        default_height = PANEL_HEIGHT * math.ceil(len(self.tasks) / column_count) + 0.2 * legend_rows + 0.1
        figure, panels = layout.create_grid(len(self.tasks), (width, size[1] if size else default_height))
        handles = [Line2D([], [], **style) for _, style in legend]
        figure.legend(handles, names, loc="outside lower center", ncols=math.ceil(len(legend) / legend_rows))
        return figure, panels

    def _draw_samples(self, axes: Axes, task: Task, score: str, clock: str, scale: float) -> None:
        first_index, alpha = int(self.study.has_zoo_logs), min(0.16, 0.8 / len(self.line_styles))
        for label, sample in task.samples.items():
            if score in sample.curves:
                x = self.study.steps[first_index:]
                curves = smooth_curves(sample.curves[score][:, first_index:], self.options.smooth)
                if clock != "step":
                    x, curves = _resample_by_time(sample.clocks[clock][:, first_index:], curves)
                layout.draw_band(axes, x / scale, compute_quartiles(curves), self.line_styles[label], alpha)
