"""Numbers, verdicts and warnings as text, for the page, the LaTeX tables and the terminal."""

import math
from collections.abc import Iterable, Iterator

import pandas as pd

from sb3_composite.study.report.scoring import Task
from sb3_composite.study.report.stats import compute_final_score
from sb3_composite.study.report.study import SCORED_STATES, Study
from sb3_composite.study.report.summary import AREA_SHARES, Result

SEEDS_FOR_ONE_TASK = 5
SEEDS_FOR_SEVERAL_TASKS = 3
SCORE_NAMES = {"return": "return", "success_rate": "success rate"}


def format_number(value: float, metric: str = "") -> str:
    if math.isnan(value):
        return "-"
    if math.isinf(value):
        return "never" if value > 0 and "_to_target" in metric else str(value)
    if metric.endswith(("_ratio", "_share", "_improvement", "_normalized_iqm", "success_rate")):
        return f"{value:.2f}"
    return f"{value:,.0f}" if 100 <= abs(round(value)) < 1e9 else f"{value:.3g}"


def format_estimate(result: Result, metric: str) -> tuple[str, str]:
    """Return a value and its range: ``[low, high]`` for an interval, and ``(-below, +above)`` for quartiles."""
    value, low, high = result[metric]
    if metric in AREA_SHARES and metric in result.metrics:
        text, spread = f"{value:.0%}", f"(-{100 * (value - low):.0f}, +{100 * (high - value):.0f})"
    elif metric == "median_maximum":
        gaps = value - low, high - value
        below, above = (f"{gap:,.0f}" if abs(value) >= 100 else format_number(gap) for gap in gaps)
        text, spread = format_number(value), f"(-{below}, +{above})"
    else:
        text, spread = format_number(value, metric), f"[{format_number(low, metric)}, {format_number(high, metric)}]"
    return text, spread if low < math.inf else ""


def format_run_count(result: Result) -> str:
    count = f"{result.scored_count}"
    count += "" if result.scored_count == result.planned_count else f" of {result.planned_count}"
    return f"{count} ({result.diverged_count} diverged)" if result.diverged_count else count


def get_result_columns(study: Study) -> dict[str, str]:
    """Return the headings of the main table, by metric."""
    columns = {"area_ratio": "Area / baseline's", "area": "Area", f"final_{study.score}_ratio": "Final / baseline's"}
    return columns | {f"final_{score}": f"Final {SCORE_NAMES[score]}" for score in study.recorded_scores}


def has_enough_seeds(seed_counts: list[int]) -> bool:
    return min(seed_counts) >= (SEEDS_FOR_ONE_TASK if len(seed_counts) == 1 else SEEDS_FOR_SEVERAL_TASKS)


def get_verdict(result: Result, is_baseline: bool) -> str:
    """Say how an arm's area under the curve stands to the baseline's."""
    ratio = result["area_ratio"]
    if is_baseline:
        return "baseline"
    if math.isnan(ratio.value):
        return "no ratio"
    if not has_enough_seeds(result.seed_counts):
        return "too few seeds"
    return "better" if ratio.low > 1 else "worse" if ratio.high < 1 else "unclear"


def generate_warnings(study: Study, tasks: dict[str, Task]) -> Iterator[str]:
    """Yield what a reader must know before trusting the numbers."""
    runs, score_name = study.runs.assign(name=study.runs["algo"].map(study.names)), SCORE_NAMES[study.score]
    diverged, unscored = runs[runs["state"] == "diverged"], runs[~runs["state"].isin(SCORED_STATES)]
    if len(diverged):
        yield (
            f"{len(diverged)} of {len(runs)} runs diverged: {_describe_runs(diverged)}. From its divergence on, a run "
            f"scores the lowest {score_name} seen on its task."
            + (" The baseline's divergence raises the other arms' ratios." * (study.baseline in set(diverged["algo"])))
        )
    if len(unscored):
        failed_count = (unscored["state"] == "failed").sum()
        yield (
            f"{len(unscored)} of {len(runs)} runs are unfinished and are not scored: {_describe_runs(unscored)}. "
            + (f"{failed_count} of them failed with an error other than divergence. " if failed_count else "")
            + "The results are provisional."
        )
    few_seeds = [
        env for env, task in tasks.items() if not all(has_enough_seeds([len(each)]) for each in task.samples.values())
    ]
    if few_seeds:
        yield (
            f"Too few seeds to tell arms apart on {_join_names(few_seeds)}. A verdict needs {SEEDS_FOR_ONE_TASK} seeds "
            f"on one task, or {SEEDS_FOR_SEVERAL_TASKS} on each of several. Read the intervals as rough; one seed "
            "gives none."
        )
    if runs["untuned"].any():
        yield f"Untuned: {_describe_runs(runs[runs['untuned']])} fell back on the zoo's default entry."
    if len(grouped := runs[runs["together"] > 1]):
        yield (
            f"Up to {grouped['together'].max():.0f} seeds shared a process in {_describe_runs(grouped)}. Their seconds "
            "are those of the whole group, not of one run."
        )
    if len(set(runs["hardware"]) - {""}) > 1:
        yield "The runs used different hardware, so their seconds may not be comparable."
    if study.has_zoo_logs:
        yield "Zoo logs have no seconds and no evaluation at step 0. In every arm, the first evaluation stands for it."
    for env, task in tasks.items():
        if task.origin:
            yield f"{env} has negative returns, so its ratios are measured from {format_number(task.origin)}, not 0."
        if baseline := task.samples.get(study.baseline):
            curves = baseline.curves[study.score]
            if compute_final_score(curves).mean() <= curves[:, 0].mean():
                yield (
                    f"On {env} the baseline ended no better than it began, so reaching its final {score_name} means "
                    "little."
                )


def _describe_runs(runs: pd.DataFrame) -> str:
    """Return text such as ``td3 and sac on Hopper-v4; tqc on Ant-v4``."""
    names_by_envs: dict[str, list[str]] = {}
    for name, envs in runs.groupby("name", sort=False)["env"]:
        names_by_envs.setdefault(_join_names(envs.unique()), []).append(name)
    return "; ".join(f"{_join_names(names)} on {envs}" for envs, names in names_by_envs.items())


def _join_names(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
