"""Trains the trials of a search stage by stage. Each stage extends the runs of the one before."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

from sb3_composite.errors import InputError
from sb3_composite.study.launch.launcher import Launcher
from sb3_composite.study.plan.groups import RunGroup
from sb3_composite.study.plan.settings import attribute_errors
from sb3_composite.study.plan.update import find_schedule
from sb3_composite.study.run.specification import Run
from sb3_composite.study.run.training import delete_checkpoint
from sb3_composite.study.storage import RunRecord, get_evaluation_steps
from sb3_composite.study.tune.search import Search
from sb3_composite.study.tune.trial import TrialRecord


@dataclass(frozen=True)
class _Stage:
    trial: TrialRecord
    groups: list[RunGroup]
    end_step: int
    #: The directories of the runs that have not ended yet.
    pending_runs: set[Path]


class TrialScheduler:
    def __init__(self, search: Search, launcher: Launcher, trial_count: int, prunes: bool) -> None:
        self._search, self._launcher, self._trial_count, self._prunes = search, launcher, trial_count, prunes
        self._settings = search.problem.settings
        self._stages: dict[str, _Stage] = {}

    def run_trials(self) -> None:
        """Continue the unfinished trials, and start new ones whenever the pool has room for a job."""
        search, launcher = self._search, self._launcher
        unfinished = deque(trial for trial in search.trials if trial.state in ("running", "failed"))
        while True:
            has_room = launcher.pending_job_count < max(launcher.pool.get_capacity(), 1)
            if has_room and (unfinished or len(search.trials) < self._trial_count):
                self._start_trial(unfinished.popleft() if unfinished else search.add_trial())
            elif launcher.pending_job_count:
                for run in launcher.poll():
                    stage = self._stages[run.label]
                    stage.pending_runs.remove(run.directory)
                    if not stage.pending_runs:
                        self._end_stage(stage)
            else:
                return

    def _start_trial(self, trial: TrialRecord) -> None:
        trial.state, trial.error = "running", ""
        try:
            with attribute_errors("Its model cannot be built"):
                groups = self._search.problem.create_trial_groups(trial.label, trial.overrides)
        except InputError as error:
            self._end_trial(trial, "invalid", str(error))
        else:
            self._start_stage(trial, groups)

    def _start_stage(self, trial: TrialRecord, groups: list[RunGroup]) -> None:
        end_step = budget = self._settings.n_timesteps
        has_schedule = any(find_schedule(group.runs[0].algorithm, group.entry.hyperparams) for group in groups)
        if self._prunes and not has_schedule:
            end_step = next(step for step in self._search.get_stage_steps() if step > trial.steps)
        groups = [group.replace_runs(n_timesteps=end_step, keeps_checkpoint=end_step < budget) for group in groups]
        undiverged_groups = [
            replace(group, runs=[run for run in group.runs if not RunRecord.read(run.directory).has_diverged()])
            for group in groups
        ]
        submitted = self._launcher.submit(undiverged_groups)
        stage = self._stages[trial.label] = _Stage(trial, groups, end_step, {run.directory for run in submitted})
        if not submitted:
            self._end_stage(stage)

    def _read_curve(self, run: Run, record: RunRecord) -> list[float]:
        """Return the run's scores up to its budget, or up to the first return that is not finite."""
        points = {point["step"]: point for point in record.curve}
        steps = get_evaluation_steps(run.n_timesteps, run.eval_freq)
        intact_steps = itertools.takewhile(lambda step: step in points and math.isfinite(points[step]["return"]), steps)
        return [points[step].get(self._settings.score, 0.0) for step in intact_steps]

    def _end_stage(self, stage: _Stage) -> None:
        trial, runs = stage.trial, [run for group in stage.groups for run in group.runs]
        del self._stages[trial.label]
        curves: dict[str, list[list[float]]] = {env: [] for env in self._settings.envs}
        for run in runs:
            record = RunRecord.read(run.directory)
            if not (record.is_finished(stage.end_step) or record.has_diverged()):
                self._end_trial(trial, "failed", f"{run}: {record.error or 'It was interrupted.'}")
                return
            curves[run.env].append(self._read_curve(run, record))
        trial.curves, trial.steps = curves, stage.end_step
        is_complete = stage.end_step == self._settings.n_timesteps
        if is_complete or self._search.should_prune(trial):
            self._end_trial(trial, "complete" if is_complete else "pruned")
            for run in runs:
                delete_checkpoint(run.directory)
        else:
            self._search.save()
            self._start_stage(trial, stage.groups)

    def _end_trial(self, trial: TrialRecord, state: str, error: str = "") -> None:
        trial.state, trial.error = state, error
        self._search.save()
        outcome = (
            error or f"Score {self._search.compute_scores()[trial.number][trial.steps]:.3f} at step {trial.steps}."
        )
        self._launcher.console.print(f"{trial.label} ({trial.format_params()}): {state}. {outcome}")
