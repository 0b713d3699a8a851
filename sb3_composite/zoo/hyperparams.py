"""Where our hyperparameter files are, and what their entries mean."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

from sb3_composite.common import checks
from sb3_composite.errors import InputError, unknown_name
from sb3_composite.presets import get_preset

_PACKAGE = Path(__file__).parents[1]
#: Inside the package when it is installed from a wheel, beside it in a checkout.
FOLDER = _PACKAGE / "hyperparams" if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent / "hyperparams"

#: Keys that the zoo consumes itself.
ZOO_KEYS = {
    *("n_timesteps", "n_envs", "frame_stack", "normalize", "noise_type", "noise_std"),
    *("env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "callback"),
}
#: Arguments that the zoo passes itself.
RESERVED = {"env", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"}
_ZOO_CHECKS: dict[str, checks.Check] = {
    "n_timesteps": checks.check_positive_int,
    "n_envs": checks.check_positive_int,
    "frame_stack": checks.check_positive_int,
    "noise_std": checks.check_non_negative,
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def parse_scientific_notation(value: Any) -> Any:
    """PyYAML reads ``1e5`` and ``1e-3`` as text. Make them numbers, at any depth."""
    if isinstance(value, dict):
        return {key: parse_scientific_notation(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [parse_scientific_notation(entry) for entry in value]
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(number) if (number := float(value)).is_integer() else number
    return value


def validate_hyperparams(entry: dict[str, Any], algorithm: Any) -> dict[str, Any]:
    """A task's entry with its numbers as numbers. Refuses what the zoo would fail on later, and obscurely."""
    valid = (checks.get_parameters(algorithm).keys() - RESERVED) | ZOO_KEYS
    entry = parse_scientific_notation(entry)
    for key, value in entry.items():
        if key in RESERVED:
            raise InputError(f"{key} is set on the command line, not among the hyperparameters.")
        if key not in valid and key in checks.get_parameters(algorithm.policy_aliases["MlpPolicy"]):
            raise InputError(f'{key} belongs in policy_kwargs, as in policy_kwargs:"dict({key}={value!r})".')
        if key not in valid:
            raise unknown_name(f"{algorithm.__name__} hyperparameter", key, valid)
        if key in _ZOO_CHECKS:
            entry[key] = _ZOO_CHECKS[key](key, value)
    rate = entry.get("learning_rate", 0.0)
    checks.check_learning_rate("learning_rate", rate.removeprefix("lin_") if isinstance(rate, str) else rate)
    if isinstance(rate, str) and not rate.startswith("lin_"):
        entry["learning_rate"] = float(rate)
    if "preset" in valid:
        default_noise_std = get_preset(entry.get("preset", "paper"), algorithm.algorithm_name)["noise_std"]
        entry = ({"noise_std": default_noise_std} if "noise_type" in entry else {}) | entry
    if "noise_type" in entry and entry["noise_type"] is None:
        del entry["noise_type"]
        entry.pop("noise_std", None)
        entry["action_noise"] = None
    elif "noise_std" in entry:
        entry.setdefault("noise_type", "normal")
    elif "noise_type" in entry:
        raise InputError("noise_type needs a noise_std, such as 0.15.")
    return entry


def evaluate_policy_kwargs(value: Any) -> dict[str, Any]:
    """An entry's ``policy_kwargs``, which may be Python source, as the zoo evaluates them."""
    result = eval(value, vars(import_module("rl_zoo3.exp_manager"))) if isinstance(value, str) else value
    if not isinstance(result, dict | None):
        raise InputError(f"policy_kwargs must be a dict, not {value!r}.")
    return result or {}


def merge_entries(entry: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """``entry`` with ``overrides``, whose ``policy_kwargs`` replace only the keys that they name."""
    merged, sources = entry | overrides, (entry.get("policy_kwargs"), overrides.get("policy_kwargs"))
    if None not in sources:
        base, changes = map(evaluate_policy_kwargs, sources)
        if all(isinstance(source, str) for source in sources) and base.keys() - changes.keys():
            merged["policy_kwargs"] = "({}) | ({})".format(*sources)  # Source may name classes, and JSON can hold it.
        elif base.keys() - changes.keys():
            merged["policy_kwargs"] = base | changes
    return merged
