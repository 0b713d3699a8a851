"""A trial's record, and the scores of trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_composite.study.report.stats import compute_area


@dataclass
class TrialRecord:
    number: int
    #: The sampled values, and Optuna's JSON form of their distributions.
    params: dict[str, Any]
    distributions: dict[str, str]
    #: The sampled values as overrides of the starting settings.
    overrides: dict[str, Any]
    #: ``running``, ``pruned``, ``complete``, ``failed`` (to be retried) or ``invalid`` (its model cannot be built).
    state: str = "running"
    error: str = ""
    #: The step up to which all of its runs have been trained.
    steps: int = 0
    #: By task, each seed's evaluations up to ``steps``. The curve of a run that diverged is shorter.
    curves: dict[str, list[list[float]]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"trial-{self.number}"

    def format_params(self) -> str:
        return ", ".join(f"{name}={f'{v:.3g}' if isinstance(v, float) else v}" for name, v in self.params.items())


def compute_trial_scores(trials: Sequence[TrialRecord], steps: Sequence[int]) -> dict[int, float]:
    """Return the normalised area of each trial that has reached the last of the evaluation ``steps``, by number.

    On each task, the lowest evaluation of any trial counts as 0 and the highest as 1. A run scores 0 from its
    divergence on. The areas are averaged over seeds and tasks.
    """
    areas: dict[int, list[float]] = {trial.number: [] for trial in trials if trial.steps >= steps[-1]}
    for env in dict.fromkeys(env for trial in trials for env in trial.curves):
        values = [value for trial in trials for curve in trial.curves.get(env, ()) for value in curve] or [0.0]
        lowest, span = min(values), max(values) - min(values)
        for trial in (trial for trial in trials if trial.number in areas):
            curves = np.array([(curve + [lowest] * len(steps))[: len(steps)] for curve in trial.curves[env]])
            areas[trial.number].append(compute_area(np.array(steps), curves - lowest).mean() / (span or 1.0))
    return {number: float(np.mean(task_areas)) for number, task_areas in areas.items()}
