"""Reads, validates and writes ``study.json``, ``runs.csv`` and ``curves.csv``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_composite.errors import InputError
from sb3_composite.files import write_text
from sb3_composite.study.csv_table import CsvTable, format_csv
from sb3_composite.study.limits import LABEL_PATTERN, LABEL_RULE, MAX_EVALUATIONS, MAX_RUNS, SCORES
from sb3_composite.study.storage import (
    BUDGET_KEYS,
    RunKey,
    get_evaluation_steps,
    iterate_planned_runs,
    read_json,
    write_json,
)

STUDY_FILE, RUNS_FILE, CURVES_FILE = "study.json", "runs.csv", "curves.csv"
KEY_COLUMNS = list(RunKey._fields)
SECONDS_COLUMNS = ["wall_seconds", "cpu_seconds"]
CURVE_COLUMNS = [*KEY_COLUMNS, "step", "return", *SECONDS_COLUMNS]
RUN_COLUMNS = [*KEY_COLUMNS, "state", "steps", "together", "hardware", "versions", "error", "folder", "untuned"]


@dataclass(frozen=True)
class Results:
    """The content of the three files.

    ``plan["has_zoo_logs"]`` marks results that include the zoo's own logs, which have no seconds and no step 0.
    """

    plan: dict[str, Any]
    runs: pd.DataFrame  #: One row for each planned run.
    curves: pd.DataFrame  #: One row for each evaluation.

    def count_evaluations(self) -> np.ndarray:
        """Return the number of rows in ``curves`` for each row of ``runs``."""
        return self.curves.groupby(KEY_COLUMNS).size().reindex(get_keys(self.runs), fill_value=0).to_numpy()


def get_keys(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[KEY_COLUMNS])


def get_recorded_steps(plan: dict[str, Any]) -> list[int]:
    """Return the steps at which a finished run has a row in ``curves.csv``."""
    steps = get_evaluation_steps(plan["n_timesteps"], plan["eval_freq"])
    return steps[1:] if plan.get("has_zoo_logs") else steps


def make_curves(points: list[dict[str, Any]]) -> pd.DataFrame:
    curves = pd.DataFrame(points)
    return curves.reindex(columns=list(dict.fromkeys([*CURVE_COLUMNS, *curves.columns])))


def concatenate_tables(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate rows. Empty parts are left out, because they would turn integer columns into floats."""
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def write_results(results: Results, directory: Path) -> None:
    write_text(directory / CURVES_FILE, format_csv(results.curves))
    write_text(directory / RUNS_FILE, format_csv(results.runs[RUN_COLUMNS]))
    write_json(directory / STUDY_FILE, results.plan)


def read_results(directory: Path) -> Results:
    """Read the three files and check them against each other."""
    plan = read_json(directory / STUDY_FILE)
    check_plan(str(directory / STUDY_FILE), plan)
    curves, runs = read_curves(directory / CURVES_FILE, plan), read_runs(directory / RUNS_FILE, plan)
    runs, planned = runs.set_index(KEY_COLUMNS), list(iterate_planned_runs(plan))
    for key in planned:
        if key not in runs.index:
            raise InputError(f"{directory / RUNS_FILE} has no row for {key}, which {STUDY_FILE} plans.")
    return Results(plan, runs.loc[[tuple(key) for key in planned]].reset_index(), curves)


def check_plan(source_name: str, plan: dict[str, Any]) -> None:
    def require(key: str, kind: type, expected: str, is_valid: Callable[[Any], bool]) -> None:
        value = plan.get(key)
        if not (type(value) is kind and value and is_valid(value)):
            raise InputError(f"{source_name}: {key} must be {expected}, not {value!r:.80}.")

    def are_distinct(values: Any, kind: type) -> bool:
        return isinstance(values, list) and all(type(v) is kind for v in values) and len(set(values)) == len(values)

    def is_arm(label: str, arm: Any) -> bool:
        if not (LABEL_PATTERN.fullmatch(label) and isinstance(arm, dict) and "algorithm" in arm):
            return False
        seeds = arm.get("seeds", {})
        return isinstance(seeds, dict) and all(are_distinct(each, int) for each in seeds.values())

    for key in BUDGET_KEYS:
        require(key, int, "a positive integer", lambda value: 0 < value < 2**53)
    if plan["n_timesteps"] > MAX_EVALUATIONS * plan["eval_freq"]:
        raise InputError(
            f"{source_name}: n_timesteps={plan['n_timesteps']} with eval_freq={plan['eval_freq']} exceeds the limit "
            f"of {MAX_EVALUATIONS:,} evaluations a run."
        )
    require("envs", list, "a list of distinct ids", lambda ids: are_distinct(ids, str) and "".join(ids).isprintable())
    require("seeds", list, "a list of distinct integers", lambda seeds: are_distinct(seeds, int))
    expected_arms = f"a mapping from labels ({LABEL_RULE}) to arms"
    require("arms", dict, expected_arms, lambda arms: all(map(is_arm, arms, arms.values())))
    require("baseline", str, "an arm's label", lambda label: label in plan["arms"])
    if "score" in plan:
        require("score", str, " or ".join(SCORES), lambda score: score in SCORES)
    if len(plan["arms"]) * len(plan["envs"]) > MAX_RUNS or any(islice(iterate_planned_runs(plan), MAX_RUNS, None)):
        raise InputError(f"{source_name} exceeds the limit of {MAX_RUNS:,} runs.")


def _read_keys(table: CsvTable, plan: dict[str, Any]) -> pd.DataFrame:
    """Read the columns that say which run a row belongs to."""
    algo, env = table.get_choices("algo", list(plan["arms"])), table.get_choices("env", plan["envs"])
    seed = table.get_numbers("seed")
    table.reject_rows(~seed.isin(plan["seeds"]), "seed", f"is not in {STUDY_FILE}.")
    return pd.DataFrame({"algo": algo, "env": env, "seed": seed.astype("int64")})


def read_curves(path: Path, plan: dict[str, Any]) -> pd.DataFrame:
    table, steps = CsvTable(path, CURVE_COLUMNS), np.array(get_recorded_steps(plan))
    optional_columns = [name for name in table.columns if name == "success_rate" or name.startswith("td_error_")]
    never_empty = ["step"] if plan.get("has_zoo_logs") else ["step", "wall_seconds"]
    numbers = {
        column: table.get_numbers(column, allow_empty=column not in never_empty)
        for column in ["step", "return", *SECONDS_COLUMNS, *optional_columns]
    }
    curves = _read_keys(table, plan).join(pd.DataFrame(numbers))
    for column in SECONDS_COLUMNS:
        table.reject_rows((curves[column] < 0) | np.isinf(curves[column]), column, "is not a duration.")
    if "success_rate" in curves:
        table.reject_rows(~curves["success_rate"].fillna(0).between(0, 1), "success_rate", "is not from 0 to 1.")
    table.reject_rows(~curves["step"].isin(steps), "step", f"does not fit eval_freq and n_timesteps in {STUDY_FILE}.")
    table.reject_rows(curves.duplicated([*KEY_COLUMNS, "step"]), "step", "appears twice for this run.")
    curves = curves.astype({"step": "int64"}).sort_values([*KEY_COLUMNS, "step"])
    follows_gap = curves["step"] != steps[curves.groupby(KEY_COLUMNS).cumcount()]
    table.reject_rows(follows_gap, "step", "follows a gap: an earlier evaluation of this run has no row.")
    return curves


def read_runs(path: Path, plan: dict[str, Any]) -> pd.DataFrame:
    table = CsvTable(path, RUN_COLUMNS)
    runs = _read_keys(table, plan)
    table.reject_rows(runs.duplicated(KEY_COLUMNS), "seed", "appears twice for this arm and task.")
    runs["state"] = table.get_choices("state", ["finished", "partial", "failed", "missing"], ignore_case=True)
    runs["untuned"] = table.get_choices("untuned", ["true", "false", ""], ignore_case=True) == "true"
    for column, default in {"steps": 0, "together": 1}.items():
        counts = table.get_numbers(column, allow_empty=True).fillna(default)
        table.reject_rows(~counts.between(0, 2**53), column, "is not a count.")
        runs[column] = counts.astype("int64")
    return runs.assign(**{column: table.get_text(column) for column in ("hardware", "versions", "error", "folder")})
