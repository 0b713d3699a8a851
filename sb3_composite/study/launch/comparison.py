"""Trains a planned comparison and reports on it."""

from collections.abc import Sequence
from pathlib import Path

from sb3_composite.study.launch.launcher import Launcher
from sb3_composite.study.plan.groups import RunGroup
from sb3_composite.study.report import build_report
from sb3_composite.study.report.summary import Summary
from sb3_composite.study.results.collect import collect_results
from sb3_composite.study.results.tables import write_results
from sb3_composite.study.run.training import delete_checkpoint
from sb3_composite.study.storage import PLAN_FILE, REPORT_DIRECTORY, read_json


def run_comparison(
    launcher: Launcher, directory: Path, groups: Sequence[RunGroup], drops_checkpoints: bool
) -> tuple[int, Summary]:
    """Train the unfinished runs and write the study's report. Return the command's exit status and the summary."""
    runs = [run for group in groups for run in group.runs]
    if drops_checkpoints:
        for run in filter(lambda run: run.is_finished(), runs):
            delete_checkpoint(run.directory)
    launcher.train([group.replace_runs(keeps_checkpoint=not drops_checkpoints) for group in groups])
    write_results(collect_results(directory, read_json(directory / PLAN_FILE)), directory / REPORT_DIRECTORY)
    summary = build_report(directory / REPORT_DIRECTORY)
    unfinished = [run for run in runs if not run.is_finished()]
    if unfinished:
        print(f"{len(unfinished)} runs did not finish; see {unfinished[0].directory}. The same command retries them.")
    return 1 if unfinished else 0, summary
