"""A study's tables, figures and page, built from its three small files."""

from pathlib import Path

from sb3_composite.files import write_text
from sb3_composite.study.report.figures import generate_figures, save_figures
from sb3_composite.study.report.figures.td_errors import select_td_errors
from sb3_composite.study.report.latex import format_latex_tables
from sb3_composite.study.report.options import ReportOptions
from sb3_composite.study.report.page import render_page
from sb3_composite.study.report.references import read_reference_curves
from sb3_composite.study.report.scoring import score_tasks
from sb3_composite.study.report.study import create_study
from sb3_composite.study.report.summary import Summary, format_summary, summarize_study
from sb3_composite.study.report.terminal import print_summary
from sb3_composite.study.report.wording import generate_warnings
from sb3_composite.study.results.tables import read_results

__all__ = ["ReportOptions", "build_report"]


def build_report(folder: str | Path, out: str | Path | None = None, options: ReportOptions | None = None) -> Summary:
    """Write ``index.html``, ``summary.csv``, ``tables.tex`` and the figures, print a short table and return its data.

    :param folder: The directory of ``study.json``, ``curves.csv`` and ``runs.csv``, which are only read.
    :param out: Where to write; by default the same directory.
    """
    output_directory, options = Path(out or folder), options or ReportOptions()
    study = create_study(read_results(Path(folder)), options)
    td_errors, notes = select_td_errors(study, options.td_errors)
    references = None
    if options.reference_curves is not None:
        references, reference_notes = read_reference_curves(Path(options.reference_curves), study)
        notes += reference_notes
    tasks = score_tasks(study)
    summary, warnings = summarize_study(study, tasks), list(generate_warnings(study, tasks))
    write_text(output_directory / "summary.csv", format_summary(summary, study.score))
    write_text(output_directory / "tables.tex", format_latex_tables(study, summary, warnings))
    images = save_figures(generate_figures(study, tasks, summary, options, references, td_errors), output_directory)
    page_path = output_directory / "index.html"
    write_text(page_path, render_page(study, tasks, summary, images, warnings + notes, options.smooth))
    print_summary(study, summary, warnings + notes, page_path)
    return summary
