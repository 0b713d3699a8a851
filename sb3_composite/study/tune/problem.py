"""What a search optimises: the starting settings, the search space and the runs of a trial."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optuna import Trial

from sb3_composite.errors import InputError
from sb3_composite.study.plan.groups import RunGroup, build_run_group, create_run_groups, describe_plan
from sb3_composite.study.plan.hyperparams import ResolvedEntry, finalize_entry
from sb3_composite.study.plan.settings import Settings, attribute_errors, read_settings
from sb3_composite.study.storage import read_json, to_json_value
from sb3_composite.study.tune.ranges import Ranges
from sb3_composite.zoo import ALGORITHMS, spaces
from sb3_composite.zoo.hyperparams import merge_entries

SEARCH_FILE = "search.json"
TRIALS_DIRECTORY = "trials"
#: The label of the arm with the settings that the search starts from.
START_LABEL = "start"


@dataclass(frozen=True)
class Problem:
    directory: Path
    settings: Settings
    #: The starting settings on each task.
    start_groups: list[RunGroup]
    #: The user's search space. Without it, the space is that of the zoo's ``-optimize``.
    ranges: Ranges | None

    def describe(self) -> dict[str, Any]:
        """Return all that a trial's score depends on, in the form of a study's plan."""
        plan = describe_plan(self.settings, self.start_groups)
        return to_json_value(plan | {"ranges": "default" if self.ranges is None else self.ranges.by_name})

    def suggest_overrides(self, trial: Trial) -> dict[str, Any]:
        if self.ranges is not None:
            return self.ranges.suggest_overrides(trial)
        entries = [group.entry.hyperparams for group in self.start_groups]
        has_own_buffer = any(
            entry.get("replay_buffer_class") or entry.get("optimize_memory_usage") for entry in entries
        )
        return spaces.suggest_entry(trial, self.settings.arms[0].algorithm, allows_windows=not has_own_buffer)

    def resolve_entries(self, overrides: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the hyperparameters of a trial on each task."""
        entries = {}
        for env, group in zip(self.settings.envs, self.start_groups, strict=True):
            start, changes = group.entry.hyperparams, dict(overrides)
            # Source text may name classes, which JSON and YAML could not hold once it is merged with a dict.
            if isinstance(start.get("policy_kwargs"), str) and isinstance(changes.get("policy_kwargs"), dict):
                changes["policy_kwargs"] = repr(changes["policy_kwargs"])
            entries[env] = finalize_entry(self.settings.arms[0], merge_entries(start, changes))
        return entries

    def create_groups(
        self, label: str, overrides: dict[str, Any], settings: Settings, directory: Path
    ) -> list[RunGroup]:
        arm = replace(settings.arms[0], label=label)
        return [
            build_run_group(settings, arm, env, ResolvedEntry(entry, is_untuned=False, source=None), directory)
            for env, entry in self.resolve_entries(overrides).items()
        ]

    def create_trial_groups(self, label: str, overrides: dict[str, Any]) -> list[RunGroup]:
        return self.create_groups(label, overrides, self.settings, self.directory / TRIALS_DIRECTORY)


def create_problem(method: str, flags: dict[str, Any], ranges_path: Path | None, directory: Path) -> Problem:
    """Resolve and validate a search's settings. A search that continues keeps the defaults that it started with."""
    stored_plan = read_json(directory / SEARCH_FILE)["plan"] if (directory / SEARCH_FILE).exists() else None
    ranges = None if ranges_path is None else Ranges.read(ranges_path)
    settings = read_settings(None, flags | {"algos": {START_LABEL: {"algo": method}}}, stored_plan)
    problem = Problem(directory, settings, create_run_groups(settings, directory, stored_plan), ranges)
    if ranges is None and settings.arms[0].algorithm not in ALGORITHMS:
        raise InputError(f"There are no default ranges for {method}. Pass a file of ranges with --ranges.")
    try:
        json.dumps([group.entry.hyperparams for group in problem.start_groups])
    except TypeError as error:
        raise InputError(
            f"The starting settings cannot be written to a YAML file ({error}). State classes and functions as text, "
            "as in the zoo's YAML files."
        ) from error
    for overrides in () if ranges is None else ranges.generate_test_overrides():
        with attribute_errors(f"{ranges_path} allows {overrides} (an interval of integers needs 'integer: true')"):
            problem.create_trial_groups(START_LABEL, overrides)
    return problem
