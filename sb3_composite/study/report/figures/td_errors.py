"""The TD errors of an arm's heads, with one panel for each task and kind of head."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_composite.errors import unknown_name
from sb3_composite.study.report.figures import layout
from sb3_composite.study.report.study import Study

FULL_Q_COLUMN = "td_error_q"
HEAD_PATTERN = re.compile(r"td_error_(truncated|shifted|gamma)_(\d+(?:\.\d+)?)")
HEAD_NAMES = {"truncated": "Truncated, h = {}", "shifted": "Shifted, h = {}", "gamma": "Discount {}"}
MAX_HEADS = 5
#: These figures take most of a large report's time, so only this many are drawn unless arms are named.
MAX_FIGURES, MAX_PANELS = 8, 30
#: In inches: a panel with its labels, the part of it that the labels take, and the space for the legends and title.
CELL_SIZE, LABEL_SIZE, MARGIN = (2.7, 2.3), (0.5, 0.8), (1.9, 0.25)
#: In inches: the lower left corner of the lowest left panel.
ORIGIN = (0.75, 0.5)


def select_td_errors(study: Study, labels: Sequence[str] | None) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Return the TD errors to draw by arm, and a note if arms are left out.

    :param labels: The arms to draw. By default, the first arms that stay within the limits on figures and panels.
    """
    for label in labels or ():
        if label not in study.arms:
            raise unknown_name("arm", label, study.arms)
    columns = [column for column in study.curves if column == FULL_Q_COLUMN or HEAD_PATTERN.fullmatch(column)]
    errors = study.curves.set_index(["algo", "env", "step"])[columns]
    errors = errors.where(np.isfinite(errors) & (errors > 0))  # What a log axis shows.
    errors_by_arm = {label: table.dropna(axis=1, how="all") for label, table in errors.groupby("algo")}
    available = [label for label in labels or study.arms if len(errors_by_arm.get(label, pd.DataFrame()).columns)]
    panel_counts = np.cumsum([len(study.envs) * len(_select_heads(list(errors_by_arm[label]))) for label in available])
    count = len(available) if labels else int(np.clip((panel_counts <= MAX_PANELS).sum(), 1, MAX_FIGURES))
    note = f"TD errors are drawn for {count} of {len(available)} arms. To choose the arms, pass --td-errors to report."
    return {label: errors_by_arm[label] for label in available[:count]}, [note] * (count < len(available))


def draw_td_errors(study: Study, label: str, errors: pd.DataFrame) -> Figure:
    kinds = _select_heads(list(errors))
    figure, panels = _create_grid(study, len(kinds))
    figure.suptitle(study.names[label], y=1 - 0.05 / figure.get_figheight())
    for kind_panels, heads in zip(panels, kinds, strict=True):
        _draw_heads(kind_panels, study.envs, errors, heads)
    return figure


def _select_heads(columns: Sequence[str]) -> list[dict[str, str]]:
    """For each kind of head, return the legend entries of a few columns, from the shortest horizon to the longest."""
    matches = [match for match in map(HEAD_PATTERN.fullmatch, columns) if match]
    kinds = []
    for kind, name in HEAD_NAMES.items():
        heads = sorted((match for match in matches if match[1] == kind), key=lambda match: float(match[2]))
        if heads:
            indices = np.linspace(0, len(heads) - 1, MAX_HEADS).round().astype(int)
            kinds.append({heads[index][0]: name.format(heads[index][2]) for index in indices})
    return kinds or [{}]


def _create_grid(study: Study, kind_count: int) -> tuple[Figure, list[list[Axes]]]:
    """Create the panels of each kind of head, which begins a row. Fixed positions draw faster than a solved layout."""
    column_count = layout.get_column_count(len(study.envs))
    rows_per_kind = math.ceil(len(study.envs) / column_count)
    row_count = rows_per_kind * kind_count
    size = np.multiply(CELL_SIZE, (column_count, row_count)) + MARGIN
    figure, panels = Figure(figsize=tuple(size)), []
    for kind_index in range(kind_count):
        kind_panels = []
        for index, env in enumerate(study.envs):
            row, column = divmod(index, column_count)
            corner = np.multiply(CELL_SIZE, (column, row_count - 1 - kind_index * rows_per_kind - row)) + ORIGIN
            axes = figure.add_axes((*corner / size, *np.subtract(CELL_SIZE, LABEL_SIZE) / size), yscale="log")
            axes.set(title=env, ylabel="" if column else "Mean |TD error|")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
            layout.format_step_axis(axes, study)
            axes.xaxis.set_label_coords(0.5, -0.2)
            axes.yaxis.set_label_coords(-0.24, 0.5)
            kind_panels.append(axes)
        panels.append(kind_panels)
    return figure, panels


def _draw_heads(panels: list[Axes], envs: list[str], errors: pd.DataFrame, heads: dict[str, str]) -> None:
    """Draw the quartiles of ``heads`` and of the full Q."""
    colors = colormaps["viridis"](np.linspace(0.85, 0.2, len(heads)))
    styles = {head: {"color": color, "label": heads[head]} for head, color in zip(heads, colors, strict=True)}
    if FULL_Q_COLUMN in errors:
        styles[FULL_Q_COLUMN] = {"color": "black", "label": "Full Q"}
    grouped = errors[list(styles)].groupby(["env", "step"])
    quartiles = np.array([grouped.quantile(share) for share in (0.5, 0.25, 0.75)])
    row_envs, row_steps = (grouped.size().index.get_level_values(name).to_numpy() for name in ("env", "step"))
    for axes, env in zip(panels, envs, strict=True):
        on_task = quartiles[:, row_envs == env]
        values = on_task[~np.isnan(on_task)]
        low, high = np.log10([values.min(), values.max()]) if values.size else (0.0, 1.0)
        # A short range grows to whole decades, so that at least two ticks are labelled.
        low, high = (np.ceil(low) - 1, np.ceil(high)) if high - low < 2 else (low - 0.1, high + 0.1)
        axes.set_ylim(10**low, 10**high)
        for index, style in enumerate(styles.values()):
            layout.draw_band(axes, row_steps[row_envs == env], on_task[..., index], style)
    legend_axes = panels[layout.get_column_count(len(envs)) - 1]
    legend_axes.legend(loc="center left", bbox_to_anchor=(1.04, 0.5), fontsize=8)
