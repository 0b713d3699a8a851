"""The study as a report sees it: the selected arms, and the state in which each run is scored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sb3_composite.errors import InputError, unknown_name
from sb3_composite.study.limits import SCORES
from sb3_composite.study.report.options import ReportOptions
from sb3_composite.study.results.tables import KEY_COLUMNS, Results, get_keys, get_recorded_steps
from sb3_composite.study.storage import DIVERGENCE_PATTERN, RunKey, get_evaluation_steps

#: The states of the runs that say something about their arm.
SCORED_STATES = ["finished", "diverged"]


@dataclass(frozen=True)
class Study:
    baseline: str
    score: str  #: The column of ``curves`` by which arms are compared.
    arms: dict[str, dict[str, Any]]
    names: dict[str, str]  #: The display name of each arm.
    envs: list[str]
    eval_episodes: int
    has_zoo_logs: bool
    steps: np.ndarray  #: The steps at which a whole run is evaluated, from 0 to the budget.
    curves: pd.DataFrame
    runs: pd.DataFrame  #: One row for each planned run, in display order.
    #: By task, the lowest value of each score among all arms, whether or not they are selected.
    lowest_scores: pd.DataFrame

    @cached_property
    def reference(self) -> str:
        """The arm whose median curve has an area of 100%."""
        return next((label for label, arm in self.arms.items() if arm["algorithm"] == "composite_td3"), self.baseline)

    @cached_property
    def recorded_scores(self) -> list[str]:
        """The scores that have values, with the selected one first."""
        others = [score for score in SCORES if score != self.score and self.curves[score].notna().any()]
        return [self.score, *others]


def create_study(results: Results, options: ReportOptions) -> Study:
    plan = results.plan
    labels, baseline = list(dict.fromkeys(options.arms or plan["arms"])), options.baseline or plan["baseline"]
    for label in [*labels, *options.names, baseline]:
        if label not in plan["arms"]:
            raise unknown_name("arm", label, plan["arms"])
    if baseline not in labels:
        raise InputError(f"--arms leaves out the baseline {baseline}. Add it, or choose another with --baseline.")
    names = {label: options.names.get(label, label).strip() for label in labels}
    for label, name in names.items():
        if not (name and name.isprintable() and len(name) <= 100 and list(names.values()).count(name) == 1):
            raise InputError(f"The name of {label} must be unique and have 1 to 100 characters, not {name!r:.120}.")
    score = options.score or plan.get("score", "return")
    if score not in SCORES:
        raise unknown_name("score", score, SCORES)

    curves, runs = _fill_success_rates(results.curves), _correct_states(results)
    lowest_scores = curves[list(SCORES)].replace([np.inf, -np.inf], np.nan).groupby(curves["env"]).min()
    runs = pd.concat([runs[runs["algo"] == label] for label in labels])
    curves = curves[curves["algo"].isin(labels)]
    if score == "success_rate":
        is_unknown = curves[score].isna() & get_keys(curves).isin(get_keys(runs[runs["state"] == "finished"]))
        if is_unknown.any():
            key = RunKey(*curves.loc[is_unknown, KEY_COLUMNS].iloc[0])
            raise InputError(f"{key} has no success_rate, which needs is_success from the env. Pass --score return.")
    return Study(
        baseline,
        score,
        {label: plan["arms"][label] for label in labels},
        names,
        plan["envs"],
        plan["eval_episodes"],
        bool(plan.get("has_zoo_logs")),
        np.array(get_evaluation_steps(plan["n_timesteps"], plan["eval_freq"])),
        curves,
        runs,
        lowest_scores.reindex(plan["envs"]),
    )


def _fill_success_rates(curves: pd.DataFrame) -> pd.DataFrame:
    """In a run that reports success at all, an evaluation without ``is_success`` had no success."""
    if "success_rate" not in curves:
        return curves.assign(success_rate=np.nan)
    reports_success = curves.groupby(KEY_COLUMNS)["success_rate"].transform("count") > 0
    return curves.assign(success_rate=curves["success_rate"].fillna(0).where(reports_success))


def _correct_states(results: Results) -> pd.DataFrame:
    """Tell divergence from other failures, and correct the states that the curves contradict."""
    runs, curves = results.runs.copy(), results.curves
    is_short = (runs["state"] == "finished") & (results.count_evaluations() < len(get_recorded_steps(results.plan)))
    runs.loc[is_short, ["state", "error"]] = ["partial", "Marked finished, but curves.csv lacks evaluations."]
    runs.loc[(runs["state"] == "failed") & runs["error"].str.match(DIVERGENCE_PATTERN.pattern), "state"] = "diverged"
    has_overflowed = get_keys(runs).isin(get_keys(curves[~np.isfinite(curves["return"])]))
    error = "A return in curves.csv is empty or not finite."
    runs.loc[has_overflowed & (runs["state"] != "diverged"), ["state", "error"]] = ["diverged", error]
    return runs
