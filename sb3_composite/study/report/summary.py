"""Every number of the report, by task, arm and metric: ``summary.csv``."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sb3_composite.study.csv_table import format_csv
from sb3_composite.study.report import stats
from sb3_composite.study.report.comparison import compare_with_baseline, describe_arm
from sb3_composite.study.report.scoring import Task
from sb3_composite.study.report.stats import Estimate
from sb3_composite.study.report.study import Study

ALL_TASKS = "all tasks"
AREA_SHARES = {"median_area_share_50": 0.5, "median_area_share_75": 0.75, "median_area_share_100": 1.0}


@dataclass(frozen=True)
class Result:
    """One arm on one task, or over all of them."""

    metrics: dict[str, Estimate]
    scored_count: int  #: Finished and diverged runs.
    diverged_count: int
    planned_count: int
    seed_counts: list[int]  #: For each task, the fewer of the arm's and the baseline's scored runs.

    def __getitem__(self, metric: str) -> Estimate:
        return self.metrics.get(metric, Estimate(math.nan))


#: By task, then arm. The last task is ``ALL_TASKS`` if there are several.
Summary = dict[str, dict[str, Result]]


def summarize_study(study: Study, tasks: dict[str, Task]) -> Summary:
    scopes = {env: [env] for env in study.envs} | ({ALL_TASKS: study.envs} if len(study.envs) > 1 else {})
    return {
        scope: {label: _summarize_arm(study, {env: tasks[env] for env in envs}, label) for label in study.arms}
        for scope, envs in scopes.items()
    }


def _summarize_arm(study: Study, tasks_by_env: dict[str, Task], label: str) -> Result:
    tasks = list(tasks_by_env.values())
    metrics = compare_with_baseline(tasks, label, study.baseline)
    if len(tasks) == 1 and label in tasks[0].samples:
        metrics = describe_arm(tasks[0], label) | metrics | _describe_median_curve(tasks[0], label, study.reference)
        metrics["origin"] = Estimate(tasks[0].origin)
    states = study.runs.loc[(study.runs["algo"] == label) & study.runs["env"].isin(list(tasks_by_env)), "state"]
    counts, baseline_counts = ([len(task.samples.get(arm, ())) for task in tasks] for arm in (label, study.baseline))
    seed_counts = list(map(min, counts, baseline_counts))
    return Result(metrics, sum(counts), int((states == "diverged").sum()), len(states), seed_counts)


def _describe_median_curve(task: Task, label: str, reference: str) -> dict[str, Estimate]:
    """Return the maximum of the median curve and the areas under it, with ranges from the quartile curves."""
    sample = task.samples[label]
    curves = stats.compute_quartiles(sample.curves[task.score])
    rows = {"median_maximum": curves[:, curves[0].argmax()]}
    if reference in task.samples:
        reference_curves = stats.compute_quartiles(task.samples[reference].curves[task.score])
        for metric, share in AREA_SHARES.items():
            reference_area = stats.compute_area(sample.steps, reference_curves - task.origin, share)[0]
            if reference_area > 0:  # Dividing by a negative area would reverse the ranking.
                rows[metric] = stats.compute_area(sample.steps, curves - task.origin, share) / reference_area
    return {metric: Estimate(*row[: 3 if len(sample) > 1 else 1].tolist()) for metric, row in rows.items()}


def format_summary(summary: Summary, score: str) -> str:
    rows = []
    for scope, results in summary.items():
        for label, result in results.items():
            counts = result.scored_count, result.diverged_count, result.planned_count
            for metric, estimate in result.metrics.items():
                kind = "" if np.isnan(estimate.low) else "quartiles" if metric.startswith("median_") else "bootstrap95"
                rows.append((label, scope, metric, *estimate, kind, *counts, score))
    columns = ["algo", "env", "metric", "value", "low", "high", "interval", "runs", "failed", "planned", "score"]
    return format_csv(pd.DataFrame(rows, columns=columns), float_format="%.8g")
