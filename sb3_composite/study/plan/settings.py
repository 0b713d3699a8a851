"""A study as the user states it: a YAML file, flags, or both."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_composite.bounds import Number
from sb3_composite.errors import InputError, unknown_name
from sb3_composite.study.arguments import STUDY_KEYS
from sb3_composite.study.limits import LABEL_PATTERN, LABEL_RULE, MAX_EVALUATIONS, MAX_RUNS, SCORES
from sb3_composite.study.yaml_input import check_mapping, read_yaml
from sb3_composite.zoo import ALGORITHMS
from sb3_composite.zoo.hyperparams import merge_entries, parse_scientific_notation

#: TD3 as this package implements it, without further heads: ``td3_delta`` with a single discount.
PLAIN_TD3 = "plain_td3"
MAX_SEED = 2**31 - 1


@dataclass(frozen=True)
class Arm:
    label: str
    #: A zoo algorithm, or ``plain_td3``.
    method: str
    conf_file: str | None
    overrides: dict[str, Any]

    @property
    def algorithm(self) -> str:
        return "td3_delta" if self.method == PLAIN_TD3 else self.method


@dataclass(frozen=True)
class Settings:
    arms: list[Arm]
    envs: list[str]
    seeds: list[int]
    n_timesteps: int
    eval_freq: int
    eval_episodes: int
    baseline: str
    score: str
    gym_packages: list[str]


@contextmanager
def attribute_errors(name: str) -> Iterator[None]:
    """Raise any error of the block as an ``InputError`` that begins with ``name``."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{name}: {cause}") from error


def _check_distinct(name: str, values: list[Any]) -> list[Any]:
    if not values:
        raise InputError(f"{name} is empty. Give at least one.")
    ((value, count),) = Counter(values).most_common(1)
    if count > 1:
        raise InputError(f"{name} lists {value!r} twice.")
    return values


def _parse_names(name: str, value: Any) -> list[str]:
    values = re.split(r"[,\s]+", value.strip()) if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(entry, str) for entry in values):
        raise InputError(f"{name} must be a list of names, not {value!r:.80}.")
    return _check_distinct(name, values)


def _parse_seeds(value: Any) -> list[int]:
    if not isinstance(value, list):
        return list(range(Number(1, MAX_RUNS, integer=True)("seeds", value)))
    return _check_distinct("seeds", [Number(0, MAX_SEED, integer=True)("Each of seeds", seed) for seed in value])


def _resolve_conf_file(value: Any, base_directory: Path) -> str:
    return str(base_directory / value) if str(value).endswith((".yml", ".yaml", ".py")) else str(value)


def _get_sweep(label: str, arm_values: Any) -> dict[str, list[Any]]:
    sweep = check_mapping(f"The sweep of {label}", check_mapping(f"The arm {label}", arm_values).get("sweep"))
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"The sweep of {key} in {label} must be a list of values, not {values!r:.80}.")
    return sweep


def _get_shared_overrides(values: dict[str, Any], method: str) -> dict[str, Any]:
    """Return what the top level of the file, or the flags, give to an arm."""
    overrides = check_mapping("hyperparams", values.get("hyperparams"))
    if values.get("preset") is not None and method in (*ALGORITHMS, PLAIN_TD3):
        overrides["preset"] = values["preset"]
    return overrides


def _expand_arm(
    label: str, arm_values: Any, file_values: dict[str, Any], flags: dict[str, Any], base_directory: Path
) -> Iterator[Arm]:
    """Yield the arm, or one arm for each point of its sweep. Flags win over the arm, and the arm over the file."""
    sweep, own = _get_sweep(label, arm_values), dict(arm_values or {})
    own.pop("sweep", None)
    method, conf_file = str(own.pop("algo", label)), own.pop("conf_file", None) or file_values.get("conf_file")
    conf_file = flags.get("conf_file", conf_file and _resolve_conf_file(conf_file, base_directory))
    file_overrides, flag_overrides = (_get_shared_overrides(values, method) for values in (file_values, flags))
    if conflicts := sorted(sweep.keys() & flag_overrides.keys() - {"policy_kwargs"}):
        raise InputError(f"A flag sets {conflicts[0]}, which the arm {label} sweeps. Remove the flag or the sweep.")
    for point in itertools.product(*map(enumerate, sweep.values())):
        name, swept = label, {}
        for key, (index, value) in zip(sweep, point, strict=True):
            name += f"-{key}={value if LABEL_PATTERN.fullmatch(f'x{value}') else f'v{index + 1}'}"
            swept[key] = value
        if not LABEL_PATTERN.fullmatch(name):
            raise InputError(f"The label {name!r} names a directory: use {LABEL_RULE}")
        overrides = file_overrides
        with attribute_errors(f"policy_kwargs of {name}"):
            for layer in (own, swept, flag_overrides):
                overrides = merge_entries(overrides, layer)
        if "n_timesteps" in overrides:
            raise InputError(f"{label} sets its own n_timesteps, but all arms get the study's budget. Remove it.")
        yield Arm(name, method, conf_file, overrides)


def _get_stored_defaults(stored_plan: dict[str, Any] | None, n_timesteps: int) -> dict[str, Any]:
    """Return the values that a study keeps unless the file or a flag states others."""
    stored_plan = stored_plan or {}
    keys = ["baseline", "score", "eval_episodes"]
    keys += ["eval_freq"] if n_timesteps >= stored_plan.get("n_timesteps", 0) else []
    return {key: stored_plan[key] for key in keys if key in stored_plan}


def read_settings(path: Path | None, flags: dict[str, Any], stored_plan: dict[str, Any] | None = None) -> Settings:
    """Combine the study file and the flags.

    :param flags: Values by key, which replace the file's. ``algos`` picks among the file's arms where it can.
    :param stored_plan: The plan of the study that is being continued.
    """
    file_values = {} if path is None else parse_scientific_notation(check_mapping(str(path), read_yaml(path)))
    for key in file_values:
        if key not in STUDY_KEYS:
            raise unknown_name("study key", key, STUDY_KEYS)
    flags = parse_scientific_notation(flags)
    values = {key: value for key, value in (file_values | flags).items() if value is not None}
    for key in ("algos", "envs", "n_timesteps"):
        if key not in values:
            in_file = "" if path is None else f", or put it in {path}"
            raise InputError(f"{key} is missing. Pass --{key.replace('_', '-')}{in_file}.")
    n_timesteps = Number(1, 10**12, integer=True)("n_timesteps", values["n_timesteps"])
    values = _get_stored_defaults(stored_plan, n_timesteps) | values
    envs, seeds = _parse_names("envs", values["envs"]), _parse_seeds(values.get("seeds", 5))

    algos = values["algos"]
    if not isinstance(algos, dict):
        file_arms = file_values["algos"] if isinstance(file_values.get("algos"), dict) else {}
        algos = {name: file_arms.get(name) for name in _parse_names("algos", algos)}
    arm_count = sum(math.prod(map(len, _get_sweep(label, entry).values())) for label, entry in algos.items())
    Number(1, MAX_RUNS, integer=True)("The number of runs", arm_count * len(envs) * len(seeds))
    base_directory = Path() if path is None else path.parent
    arms = [
        arm
        for label, entry in algos.items()
        for arm in _expand_arm(str(label), entry, file_values, flags, base_directory)
    ]
    stored_labels = list((stored_plan or {}).get("arms", ()))
    labels = [arm.label for arm in arms]
    all_labels = labels + [label for label in stored_labels if label not in labels]
    _check_distinct("algos", [label.lower() for label in all_labels])  # Some file systems ignore case.
    baseline, score = (
        str(values.get("baseline", "td3" if "td3" in labels else labels[0])),
        values.get("score", "return"),
    )
    if baseline not in all_labels:
        raise unknown_name("baseline arm", baseline, all_labels)
    if score not in SCORES:
        raise unknown_name("score", score, SCORES)
    eval_freq = values.get("eval_freq", max(n_timesteps // 20, 1))
    return Settings(
        arms,
        envs,
        seeds,
        n_timesteps,
        Number(-(-n_timesteps // MAX_EVALUATIONS), n_timesteps, integer=True)("eval_freq", eval_freq),
        Number(1, 1000, integer=True)("eval_episodes", values.get("eval_episodes", 5)),
        baseline,
        score,
        _parse_names("gym_packages", values["gym_packages"]) if values.get("gym_packages") else [],
    )
