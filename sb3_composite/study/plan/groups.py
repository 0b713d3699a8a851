"""Turns a study's settings into runs. Every arm is built on every task before anything trains."""

import importlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from rl_zoo3 import ALGOS
from stable_baselines3.common.vec_env import VecEnv

from sb3_composite.errors import InputError, unknown_name
from sb3_composite.study.plan.hyperparams import ResolvedEntry, resolve_entry
from sb3_composite.study.plan.settings import PLAIN_TD3, Arm, Settings, attribute_errors
from sb3_composite.study.run.manager import open_template_model
from sb3_composite.study.run.specification import Run
from sb3_composite.study.run.together import get_vectorization_error
from sb3_composite.study.storage import BUDGET_KEYS, get_run_directory

#: How many random steps are taken at most to see whether an env reports ``is_success``.
MAX_PROBE_STEPS = 10_000


@dataclass(frozen=True)
class RunGroup:
    """The seeds of one arm on one task."""

    runs: list[Run]
    entry: ResolvedEntry
    #: Why the seeds cannot be trained together, if so.
    vectorization_error: str | None

    def replace_runs(self, **changes: Any) -> "RunGroup":
        return replace(self, runs=[replace(run, **changes) for run in self.runs])


def _check_reports_success(env: VecEnv) -> None:
    env.reset()
    for _ in range(MAX_PROBE_STEPS):
        _, _, dones, infos = env.step(np.array([env.action_space.sample() for _ in range(env.num_envs)]))
        if dones[0] and "is_success" not in infos[0]:
            raise InputError(
                "score=success_rate needs is_success in the info of an episode's last step, which this env does not "
                "report. Pass --score return, or add it in an env_wrapper."
            )
        if dones[0]:
            return


def build_run_group(settings: Settings, arm: Arm, env: str, entry: ResolvedEntry, directory: Path) -> RunGroup:
    """Create the runs of an arm on a task, and build one model to validate them."""
    budget = {key: getattr(settings, key) for key in BUDGET_KEYS}
    runs = [
        Run(
            arm.label,
            arm.algorithm,
            env,
            seed,
            get_run_directory(directory, arm.label, arm.algorithm, env, seed),
            entry.hyperparams,
            gym_packages=settings.gym_packages,
            **budget,
        )
        for seed in settings.seeds
    ]
    with open_template_model(runs[0], "cpu") as model:
        if settings.score == "success_rate":
            assert model.env is not None
            _check_reports_success(model.env)
        return RunGroup(runs, entry, get_vectorization_error(model, entry.hyperparams))


def _check_names(settings: Settings) -> None:
    for package in settings.gym_packages:
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise InputError(f"The gym package {package!r} cannot be imported: {error}") from error
    for env in settings.envs:
        if env not in gym.registry:
            raise unknown_name("task", env, gym.registry)
    for arm in settings.arms:
        if arm.algorithm not in ALGOS:
            hint = " A label of your own needs the key 'algo' in a study file." if arm.label == arm.algorithm else ""
            raise InputError(f"{unknown_name('algorithm', arm.algorithm, [*ALGOS, PLAIN_TD3])}{hint}")


def create_run_groups(settings: Settings, directory: Path, stored_plan: dict[str, Any] | None = None) -> list[RunGroup]:
    """:param stored_plan: The plan of the study that is being continued."""
    _check_names(settings)
    stored_arms, groups = (stored_plan or {}).get("arms", {}), []
    for env, arm in itertools.product(settings.envs, settings.arms):
        with attribute_errors(f"{arm.label} on {env}"):
            entry = resolve_entry(arm, env, settings.n_timesteps, stored_arms.get(arm.label))
            groups.append(build_run_group(settings, arm, env, entry, directory))
    return groups


def describe_plan(settings: Settings, groups: Sequence[RunGroup]) -> dict[str, Any]:
    """Return the content of ``plan.json``."""
    arms: dict[str, Any] = {}
    for group in groups:
        run = group.runs[0]
        arm = arms.setdefault(run.label, {"algorithm": run.algorithm, "hyperparams": {}, "sources": {}, "untuned": []})
        arm["hyperparams"][run.env], arm["sources"][run.env] = run.hyperparams, group.entry.source
        arm["untuned"] += [run.env] if group.entry.is_untuned else []
    shared_keys = ("baseline", "score", *BUDGET_KEYS, "envs", "seeds")
    return {key: getattr(settings, key) for key in shared_keys} | {"arms": arms}
