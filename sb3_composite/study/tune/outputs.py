"""The files that a search leaves for its user."""

from pathlib import Path

import pandas as pd
import yaml

from sb3_composite.files import write_text
from sb3_composite.study.csv_table import format_csv
from sb3_composite.study.storage import to_json_value
from sb3_composite.study.tune.problem import Problem
from sb3_composite.study.tune.search import Search
from sb3_composite.study.tune.trial import TrialRecord


def write_trial_tables(search: Search) -> None:
    """Write ``trials.csv`` with the best trial first, and ``importances.csv``."""
    scores, ranked = search.compute_scores(), search.rank_trials()
    rows = [
        {"trial": trial.number, "state": trial.state, "steps": trial.steps}
        | {"score": scores[trial.number].get(trial.steps), **trial.params, "error": trial.error}
        for trial in ranked + [trial for trial in search.trials if trial not in ranked]
    ]
    importances = pd.DataFrame(search.compute_importances().items(), columns=["parameter", "importance"])
    write_text(search.problem.directory / "trials.csv", format_csv(pd.DataFrame(rows)))
    write_text(search.problem.directory / "importances.csv", format_csv(importances, float_format="%.4f"))


def write_best_entries(problem: Problem, trial: TrialRecord, outcome: str) -> Path:
    """Write the trial's settings on each task as a hyperparameter file of the zoo."""
    budget, path = {"n_timesteps": problem.settings.n_timesteps}, problem.directory / "best.yml"
    entries = {env: budget | entry for env, entry in problem.resolve_entries(trial.overrides).items()}
    header = (
        f"# Settings for --algo {problem.settings.arms[0].algorithm}, from {trial.label} of a search.\n# {outcome}\n"
    )
    write_text(path, header + yaml.safe_dump(to_json_value(entries), sort_keys=False))
    return path
