"""The short table that the commands print."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from sb3_composite.study.report import wording
from sb3_composite.study.report.study import Study
from sb3_composite.study.report.summary import Summary


def print_summary(study: Study, summary: Summary, warnings: list[str], page_path: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    finals = {f"final_{score}": f"Final {wording.SCORE_NAMES[score]}" for score in study.recorded_scores}
    headings = ["Task, arm", "Runs", *finals.values(), "Area / baseline", "Verdict"]
    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for scope, results in summary.items():
        table.add_row(scope, style="bold")
        for label, result in results.items():
            table.add_row(
                f" {study.names[label]}",
                wording.format_run_count(result),
                *(wording.format_number(result[metric].value, metric) for metric in finals),
                " ".join(wording.format_estimate(result, "area_ratio")),
                wording.get_verdict(result, label == study.baseline),
            )
    console.print(table)
    for line in [*warnings, f"Report: {page_path}"]:
        console.print(line, soft_wrap=True)
