"""Compares the best trial with the starting settings on seeds that the search has not seen."""

from dataclasses import replace

from sb3_composite.study.launch.comparison import run_comparison
from sb3_composite.study.launch.launcher import Launcher
from sb3_composite.study.plan.groups import build_run_group, describe_plan
from sb3_composite.study.plan.settings import MAX_SEED
from sb3_composite.study.plan.update import update_plan
from sb3_composite.study.report import wording
from sb3_composite.study.tune.problem import Problem
from sb3_composite.study.tune.trial import TrialRecord

CONFIRMATION_DIRECTORY = "confirmation"


def confirm_trial(
    problem: Problem, trial: TrialRecord, launcher: Launcher, seed_count: int, drops_checkpoints: bool
) -> tuple[int, str]:
    """Train and report the comparison as an ordinary study. Return its exit status and a sentence on the outcome."""
    first_seed = max(problem.settings.seeds) + 1
    seeds = [(first_seed + offset) % (MAX_SEED + 1) for offset in range(seed_count + len(problem.settings.seeds))]
    settings = replace(problem.settings, seeds=[s for s in seeds if s not in problem.settings.seeds][:seed_count])
    directory = problem.directory / CONFIRMATION_DIRECTORY
    groups = [
        build_run_group(settings, settings.arms[0], group.runs[0].env, group.entry, directory)
        for group in problem.start_groups
    ]
    groups += problem.create_groups(trial.label, trial.overrides, settings, directory)
    update_plan(directory, describe_plan(settings, groups))
    status, summary = run_comparison(launcher, directory, groups, drops_checkpoints)
    result = list(summary.values())[-1][trial.label]
    ratio = " ".join(wording.format_estimate(result, "area_ratio")).strip()
    return status, (
        f"On {min(result.seed_counts)} fresh seeds, its area is {ratio} times that of the starting settings "
        f"(verdict: {wording.get_verdict(result, is_baseline=False)})."
    )
