"""Collects the results of a study's directory."""

from pathlib import Path
from typing import Any

import pandas as pd

from sb3_composite.study.results import tables
from sb3_composite.study.results.tables import Results, get_keys
from sb3_composite.study.storage import (
    RECORD_FILE,
    REPORT_DIRECTORY,
    iterate_planned_runs,
    locate_run,
    read_json,
    read_planned_record,
)


def collect_results(study_directory: Path, plan: dict[str, Any]) -> Results:
    """Read the record of every planned run. A run whose directory was deleted keeps its rows of the last report."""
    tables.check_plan(str(study_directory), plan)
    steps, runs, points, has_record = set(tables.get_recorded_steps(plan)), [], [], []
    for key in iterate_planned_runs(plan):
        directory, record = locate_run(study_directory, plan, key), read_planned_record(study_directory, plan, key)
        if record.state == "finished" and not record.is_finished(plan["n_timesteps"]):
            record.state = "partial"
        points += [key._asdict() | point for point in record.curve if point["step"] in steps]
        is_untuned = key.env in plan["arms"][key.algo]["untuned"]
        relative_path = directory.relative_to(study_directory).as_posix()
        runs.append(key._asdict() | vars(record) | {"folder": relative_path, "untuned": is_untuned})
        has_record.append((directory / RECORD_FILE).exists())
    results = Results(plan, pd.DataFrame(runs, columns=tables.RUN_COLUMNS), tables.make_curves(points))
    if (results.runs["state"] == "finished").all():
        return results
    return _keep_reported_runs(results, pd.Series(has_record), study_directory / REPORT_DIRECTORY)


def _keep_reported_runs(results: Results, has_record: pd.Series, report_directory: Path) -> Results:
    """Take from the last report each run that has no record now, or that had finished and is being trained again."""
    if not all((report_directory / name).exists() for name in (tables.RUNS_FILE, tables.CURVES_FILE)):
        return results
    # The current plan has all arms, tasks and seeds of the report, but its budget may have grown since.
    study_path = report_directory / tables.STUDY_FILE
    reported_plan = read_json(study_path) if study_path.exists() else results.plan
    tables.check_plan(str(study_path), reported_plan)
    reported_plan = reported_plan | {key: results.plan[key] for key in ("arms", "envs", "seeds")}
    runs = tables.read_runs(report_directory / tables.RUNS_FILE, reported_plan)
    keys = get_keys(results.runs)
    reported_states = runs["state"].set_axis(get_keys(runs)).reindex(keys, fill_value="missing").to_numpy()
    was_finished = (reported_states == "finished") & (reported_plan["n_timesteps"] == results.plan["n_timesteps"])
    is_kept = (~has_record & (reported_states != "missing")) | (was_finished & (results.runs["state"] != "finished"))
    if not is_kept.any():
        return results
    curves = tables.read_curves(report_directory / tables.CURVES_FILE, reported_plan)
    curves = curves[curves["step"].isin(tables.get_recorded_steps(results.plan))]

    def combine_rows(current: pd.DataFrame, reported: pd.DataFrame) -> pd.DataFrame:
        kept_keys = keys[is_kept]
        parts = current[~get_keys(current).isin(kept_keys)], reported[get_keys(reported).isin(kept_keys)]
        return tables.concatenate_tables(parts)

    return Results(results.plan, combine_rows(results.runs, runs), combine_rows(results.curves, curves))
