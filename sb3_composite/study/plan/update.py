"""Reconciles the plan of a command with the plan that its directory already holds."""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sb3_composite.common import checkpoint
from sb3_composite.errors import InputError
from sb3_composite.study import storage
from sb3_composite.study.results.collect import collect_results
from sb3_composite.study.results.tables import check_plan
from sb3_composite.study.storage import RunKey, RunRecord, iterate_planned_runs, locate_run

#: Where the failed runs of an arm go when its settings are corrected.
REPLACED_DIRECTORY = "replaced"
#: The zoo reads text such as ``lin_1e-3`` in these hyperparameters as a schedule over the budget.
_SCHEDULE_KEYS = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")


class _Change(NamedTuple):
    """A setting that differs from the stored plan."""

    name: str
    stored_value: Any
    value: Any
    advice: str
    #: The arm and the task that it affects; None stands for all.
    label: str | None = None
    env: str | None = None

    def affects(self, key: RunKey) -> bool:
        return self.label in (None, key.algo) and self.env in (None, key.env)


def update_plan(directory: Path, plan: dict[str, Any]) -> None:
    """Add new arms, tasks, seeds and steps to the directory's plan. Refuses a change to runs that have results."""
    plan, stored_plan = storage.to_json_value(plan), storage.read_plan(directory)
    stored_keys = [] if stored_plan is None else list(iterate_planned_runs(stored_plan))
    replaced_keys = set()
    if stored_plan is not None:
        changes = list(_find_changes(stored_plan, plan))
        if changes or plan["n_timesteps"] > stored_plan["n_timesteps"]:
            _check_changes(directory, stored_plan, changes, plan["n_timesteps"])
        replaced_keys = {key for key in stored_keys if any(change.affects(key) for change in changes)}
        plan = _merge_plans(stored_plan, plan)
    check_plan(str(directory), plan)
    known_keys = set(stored_keys)
    for key in iterate_planned_runs(plan):
        run_directory = locate_run(directory, plan, key)
        if key not in known_keys and run_directory.exists() and not (run_directory / storage.RECORD_FILE).exists():
            raise InputError(f"{run_directory} exists and belongs to no study. Choose another --out.")
        if key not in replaced_keys:
            storage.read_planned_record(directory, plan, key)
    for key in sorted(replaced_keys):
        assert stored_plan is not None
        _reset_run(directory, locate_run(directory, stored_plan, key), locate_run(directory, plan, key))
    storage.write_json(directory / storage.PLAN_FILE, plan)


def _find_changes(stored_plan: dict[str, Any], plan: dict[str, Any]) -> Iterator[_Change]:
    for key in storage.BUDGET_KEYS:
        if plan[key] < stored_plan[key] or (plan[key] > stored_plan[key] and key != "n_timesteps"):
            advice = f"Pass --{key.replace('_', '-')} {stored_plan[key]}, or choose another --out."
            yield _Change(key, stored_plan[key], plan[key], advice)
    advice = "Restore it, give the changed arm a new label in a study file, or choose another --out."
    for label, arm in plan["arms"].items():
        stored_arm = stored_plan["arms"].get(label, arm)
        if stored_arm["algorithm"] != arm["algorithm"]:
            yield _Change(f"The algorithm of {label}", stored_arm["algorithm"], arm["algorithm"], advice, label)
        for env, entry in arm["hyperparams"].items():
            if difference := storage.find_difference(stored_arm["hyperparams"].get(env, entry), entry):
                name = f"{difference.key} of {label} on {env}"
                yield _Change(name, difference.first, difference.second, advice, label, env)


def _check_changes(directory: Path, stored_plan: dict[str, Any], changes: list[_Change], n_timesteps: int) -> None:
    runs = collect_results(directory, stored_plan).runs
    has_results = (runs["state"] == "finished") | ((runs["state"] == "partial") & (runs["steps"] > 0))
    for run, run_has_results in zip(runs.itertuples(), has_results, strict=True):
        key = RunKey(run.algo, run.env, run.seed)
        change = next((change for change in changes if change.affects(key)), None)
        if change and run_has_results:
            raise InputError(
                f"{change.name} was {change.stored_value!r} when {directory} was started and is {change.value!r} "
                f"now. {change.advice}"
            )
        if not change and n_timesteps > stored_plan["n_timesteps"] and (run_has_results or run.steps > 0):
            _check_extension(directory, stored_plan, key, run.state == "finished")


def find_schedule(algorithm: str, hyperparams: dict[str, Any]) -> str | None:
    """Name a hyperparameter whose value during training depends on the budget, if there is one."""
    if algorithm in ("dqn", "qrdqn"):
        return "exploration_fraction"
    return next((f"{key}={hyperparams[key]}" for key in _SCHEDULE_KEYS if isinstance(hyperparams.get(key), str)), None)


def _check_extension(directory: Path, stored_plan: dict[str, Any], key: RunKey, is_finished: bool) -> None:
    arm = stored_plan["arms"][key.algo]
    advice = f"Keep --n-timesteps {stored_plan['n_timesteps']}, or train the longer study in another --out."
    if schedule := find_schedule(arm["algorithm"], arm["hyperparams"].get(key.env, {})):
        raise InputError(f"{key.algo} on {key.env} cannot be extended: {schedule} depends on the budget. {advice}")
    if is_finished and not (locate_run(directory, stored_plan, key) / checkpoint.FILE_NAME).exists():
        raise InputError(f"{key} cannot be extended: it has finished and has no {checkpoint.FILE_NAME}. {advice}")


def _merge_plans(stored_plan: dict[str, Any], plan: dict[str, Any]) -> dict[str, Any]:
    arms = copy.deepcopy(stored_plan["arms"])
    for label, arm in plan["arms"].items():
        stored_arm = arms.get(label)
        if stored_arm is not None and stored_arm["algorithm"] == arm["algorithm"]:
            other_untuned = [env for env in stored_arm["untuned"] if env not in arm["hyperparams"]]
            arm = arm | {key: stored_arm.get(key, {}) | arm[key] for key in ("hyperparams", "sources")}
            arm |= {"untuned": sorted([*other_untuned, *arm["untuned"]])}
            arm |= {"given": stored_arm["given"]} if "given" in stored_arm else {}
        arms[label] = arm
    lists = {key: list(dict.fromkeys([*stored_plan[key], *plan[key]])) for key in ("envs", "seeds")}
    return plan | lists | {"arms": arms}


def _reset_run(study_directory: Path, stored_directory: Path, directory: Path) -> None:
    """Move a run's files out of the study. The empty record keeps the last report's rows from being used for it."""
    if stored_directory.exists() and RunRecord.read(stored_directory).state != "missing":
        relative_path = stored_directory.relative_to(study_directory)
        candidates = (study_directory / REPLACED_DIRECTORY / str(index) / relative_path for index in itertools.count(1))
        destination = next(path for path in candidates if not path.exists())
        destination.parent.mkdir(parents=True, exist_ok=True)
        stored_directory.rename(destination)
    RunRecord().write(directory)
