"""Figures 2b, 3 and 4 of the paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_composite.files import atomic_write
from sb3_composite.tabular import experiment
from sb3_composite.tabular.chain import ChainEnv
from sb3_composite.tabular.exact import exact_values
from sb3_composite.tabular.experiment import COMPOSITE, Q_LEARNING, Method, Plan, Run

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")  # Okabe and Ito's, told apart with any colour vision.


class _Painter:
    """Draws the runs at the plan's figure horizon."""

    def __init__(self, plan: Plan, runs: Sequence[Run]) -> None:
        self.plan = plan
        self.runs = [run for run in runs if run.horizon == plan.figure_horizon]
        self.millions = plan.checkpoints(plan.figure_horizon) / 1e6
        self.exact = exact_values(ChainEnv(plan.figure_horizon))

    def panels(self, widths: Sequence[float]) -> tuple[Figure, Sequence[Axes]]:
        figure = Figure(figsize=(sum(widths), 4), layout="constrained")
        figure.suptitle(
            f"K = {self.plan.figure_horizon}, mean ± 2 sd over data sets ({self.plan.seeds}). "
            "Dotted: exact value. Dashed: policy converged.",
            fontsize=10,
        )
        axes = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
        for ax in axes:
            ax.set(xlabel="updates (millions)", xlim=(0, self.millions[-1]))
            ax.spines[["top", "right"]].set_visible(False)
        return figure, axes

    def band(self, ax: Axes, curves: np.ndarray, label: str, colour: str, width: float = 1.5) -> None:
        mean = curves.mean(axis=0)
        ax.plot(self.millions, mean, color=colour, label=label, linewidth=width)
        if len(curves) > 1:
            spread = 2 * curves.std(axis=0, ddof=1)
            ax.fill_between(self.millions, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)

    def full_q(self, ax: Axes, title: str, methods: Mapping[str, Method]) -> None:
        """Each method beside Q-learning, whose line is wide so that it shows beneath an equivalent method's."""
        lines = [(Q_LEARNING.label, Q_LEARNING, "0.65", 4.0)]
        lines += [(*item, colour, 1.5) for item, colour in zip(methods.items(), _COLOURS, strict=False)]
        for label, method, colour, width in lines:
            runs = [run for run in self.runs if run.method == method.name]
            converged = [run.updates for run in runs if run.updates is not None]
            if len(converged) == len(runs):
                ax.axvline(float(np.mean(converged)) / 1e6, color=colour, linestyle="--", linewidth=1)
            else:
                label += f" ({len(converged)}/{len(runs)} converged)"
            self.band(ax, np.array([run.curves["q"] for run in runs]), label, colour, width)
        ax.axhline(self.exact.q[0, 0], color="black", linestyle=":", linewidth=1)
        ax.set(title=title, ylabel="$Q(s_0, a)$")
        ax.legend(loc="upper right", fontsize=9, framealpha=0.95)

    def parts(self, ax: Axes, table: str) -> None:
        """Composite Q-learning's Truncated or Shifted tables."""
        curves = np.array([run.curves[table] for run in self.runs if run.method == COMPOSITE.name])
        symbol = table[:2].title()
        for i, (value, colour) in enumerate(zip(getattr(self.exact, table)[0, 0], _COLOURS, strict=True)):
            self.band(ax, curves[..., i], f"{symbol}$_{i + 1}$", colour)
            ax.axhline(value, color=colour, linestyle=":", linewidth=1)
        ax.set(title=f"{table.title()} tables", ylabel=f"{symbol}$_i(s_0, a)$")
        ax.legend(loc="lower right" if table == "truncated" else "upper right", fontsize=9, ncols=2)


def _by_rate(methods: Mapping[float, Method]) -> dict[str, Method]:
    return {f"rate {rate:g}": method for rate, method in methods.items()}


def _figure_2b(painter: _Painter) -> Figure:
    figure, (full, truncated, shifted) = painter.panels([5, 3, 3])
    painter.full_q(full, "Full Q", {method.label: method for method in experiment.COMPARED if method is not Q_LEARNING})
    painter.parts(truncated, "truncated")
    painter.parts(shifted, "shifted")
    return figure


def _figure_3(painter: _Painter) -> Figure:
    figure, (composite, shifted) = painter.panels([5.5, 5.5])
    shifted.sharey(composite)
    painter.full_q(composite, "Composite Q-learning by Shifted rate", _by_rate(experiment.COMPOSITE_BY_SHIFTED_RATE))
    painter.full_q(shifted, "Shifted Q-learning by Shifted rate", _by_rate(experiment.SHIFTED_BY_SHIFTED_RATE))
    return figure


def _figure_4(painter: _Painter) -> Figure:
    figure, (ax,) = painter.panels([7])
    title = "Composite Q-learning by Truncated rate (Shifted rate 0.001)"
    painter.full_q(ax, title, _by_rate(experiment.COMPOSITE_BY_TRUNCATED_RATE))
    return figure


FIGURES = {"tabular_figure_2b.png": _figure_2b, "tabular_figure_3.png": _figure_3, "tabular_figure_4.png": _figure_4}


def draw_figures(plan: Plan, runs: Sequence[Run], folder: Path) -> None:
    """Write each of ``FIGURES`` into the folder."""
    painter = _Painter(plan, runs)
    for name, draw in FIGURES.items():
        with atomic_write(folder / name) as file:
            draw(painter).savefig(file, format="png", dpi=90)
