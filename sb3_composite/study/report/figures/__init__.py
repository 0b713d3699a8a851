"""The report's figures, as PNG and PDF. They use neither pyplot nor the user's Matplotlib settings."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image

from sb3_composite.files import atomic_write
from sb3_composite.study.report.figures.intervals import IntervalPanel, draw_intervals
from sb3_composite.study.report.figures.layout import RC_PARAMS, get_line_styles
from sb3_composite.study.report.figures.learning_curves import LearningCurves
from sb3_composite.study.report.figures.td_errors import draw_td_errors
from sb3_composite.study.report.options import ReportOptions
from sb3_composite.study.report.scoring import Task
from sb3_composite.study.report.study import Study
from sb3_composite.study.report.summary import Summary

#: The total size of the images inside the page. A figure that does not fit is shown from its file beside the page.
MAX_EMBEDDED_BYTES = 2_500_000


class PageImage(NamedTuple):
    png: bytes | None  #: The figure with a reduced palette, if the page embeds it.
    width_inches: float  #: With it, the page shows all figures at one scale.


def generate_figures(
    study: Study,
    tasks: dict[str, Task],
    summary: Summary,
    options: ReportOptions,
    references: pd.DataFrame | None,
    td_errors: dict[str, pd.DataFrame],
) -> Iterator[tuple[str, Figure]]:
    """Yield the figures that there are data for, by file name."""
    line_styles = get_line_styles(study)
    curves = LearningCurves(study, tasks, line_styles, options, references)
    if len(study.curves):
        for score in study.recorded_scores:
            yield f"{score}_by_steps", curves.draw(score, "step")
    if study.curves["wall_seconds"].notna().any():
        yield f"{study.score}_by_time", curves.draw(study.score, "wall_seconds")
    if any("area_ratio" in result.metrics for results in summary.values() for result in results.values()):
        panels = [IntervalPanel(scope, each, "area_ratio", "Area / baseline's", 1.0) for scope, each in summary.items()]
        others = {label: line_style for label, line_style in line_styles.items() if label != study.baseline}
        yield "area_ratio", draw_intervals(panels, others, study.names)
    scope, results = list(summary.items())[-1]
    if any("area_ratio" in result.metrics for result in results.values()):
        panels = [
            IntervalPanel(scope, results, "area_normalized_iqm", "IQM of area / baseline's mean", 1.0),
            IntervalPanel(scope, results, "area_improvement", "P(area > baseline's)", 0.5),
        ]
        yield "aggregates", draw_intervals(panels, line_styles, study.names)
    for label, errors in td_errors.items():
        yield f"td_errors_{label}", draw_td_errors(study, label, errors)


def save_figures(figures: Iterator[tuple[str, Figure]], output_directory: Path) -> dict[str, PageImage]:
    images, embedded_bytes = {}, 0
    with style.context(["default", RC_PARAMS]):
        for name, figure in figures:
            with atomic_write(output_directory / f"{name}.png") as file:
                figure.savefig(file, format="png", pil_kwargs={"compress_level": 3})
                png = _reduce_palette(file) if embedded_bytes < MAX_EMBEDDED_BYTES else b""
            embedded_bytes += len(png)
            images[name] = PageImage(png if embedded_bytes <= MAX_EMBEDDED_BYTES else None, figure.get_figwidth())
            figure.set_layout_engine(None)  # Keep the PNG's layout instead of solving it again.
            with atomic_write(output_directory / f"{name}.pdf") as file:
                figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return images


def _reduce_palette(png_file: io.BufferedRandom) -> bytes:
    png_file.seek(0)
    reduced = io.BytesIO()
    Image.open(png_file).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(reduced, format="png")
    return reduced.getvalue()
