"""The search space that a user states in a YAML file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna import Trial

from sb3_composite.bounds import Number
from sb3_composite.errors import InputError, unknown_name
from sb3_composite.study.storage import to_json_value
from sb3_composite.study.yaml_input import check_mapping, read_yaml
from sb3_composite.zoo.hyperparams import parse_scientific_notation

MAX_PARAMETERS = 50
MAX_CHOICES = 50
_INTERVAL_KEYS = ("low", "high", "log", "integer")
_POLICY_PREFIX = "policy_kwargs."
_FORMS = "a list of choices, or an interval such as {low: 1e-4, high: 1e-2, log: true}"


def _check_interval(name: str, interval: dict[str, Any]) -> dict[str, Any]:
    for key in interval:
        if key not in _INTERVAL_KEYS:
            raise InputError(f"{name}: {unknown_name('key', key, _INTERVAL_KEYS)} Write numbers like 0.001.")
    flags = {key: interval.get(key, False) for key in ("log", "integer")}
    for key, value in flags.items():
        if not isinstance(value, bool):
            raise InputError(f"{name}: {key} must be true or false, not {value!r}.")
    check_low = Number(0 if flags["log"] else -1e15, 1e15, integer=flags["integer"], above_low=flags["log"])
    low = check_low(f"{name}: low", interval.get("low"))
    high = Number(low, 1e15, integer=flags["integer"], above_low=True)(f"{name}: high", interval.get("high"))
    return {"low": low, "high": high, **flags}


def _create_overrides(values: dict[str, Any]) -> dict[str, Any]:
    overrides = {name: value for name, value in values.items() if not name.startswith(_POLICY_PREFIX)}
    policy_kwargs = {name.removeprefix(_POLICY_PREFIX): values[name] for name in values if name not in overrides}
    return overrides | ({"policy_kwargs": policy_kwargs} if policy_kwargs else {})


@dataclass(frozen=True)
class Ranges:
    #: For each hyperparameter, a list of choices or an interval.
    by_name: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Ranges":
        by_name = to_json_value(parse_scientific_notation(check_mapping(str(path), read_yaml(path))))
        Number(1, MAX_PARAMETERS, integer=True)(f"The number of hyperparameters in {path}", len(by_name))
        if "n_timesteps" in by_name:
            raise InputError(f"{path}: n_timesteps is the budget of all trials and cannot be searched. Remove it.")
        if "policy_kwargs" in by_name and any(name.startswith(_POLICY_PREFIX) for name in by_name):
            raise InputError(f"{path} has both policy_kwargs and {_POLICY_PREFIX}KEY. Use one of the two forms.")
        for name, values in by_name.items():
            if isinstance(values, dict):
                by_name[name] = _check_interval(f"{name} in {path}", values)
            elif isinstance(values, list):
                Number(1, MAX_CHOICES, integer=True)(f"The number of choices of {name} in {path}", len(values))
            else:
                raise InputError(f"{name} in {path} must be {_FORMS}, not {values!r:.80}.")
        return cls(by_name)

    def suggest_overrides(self, trial: Trial) -> dict[str, Any]:
        values = {}
        for name, allowed in self.by_name.items():
            if isinstance(allowed, list):
                # Optuna's choices must be scalars, so a list or a mapping is represented by its JSON text.
                choices = {json.dumps(each) if isinstance(each, list | dict) else each: each for each in allowed}
                values[name] = choices[trial.suggest_categorical(name, list(choices))]
            else:
                suggest: Any = trial.suggest_int if allowed["integer"] else trial.suggest_float
                values[name] = suggest(name, allowed["low"], allowed["high"], log=allowed["log"])
        return _create_overrides(values)

    def generate_test_overrides(self) -> Iterator[dict[str, Any]]:
        """Yield each choice, the ends of each interval, and a fractional value of each interval of floats."""
        for name, allowed in self.by_name.items():
            values = allowed
            if isinstance(allowed, dict):
                values = [allowed["low"], allowed["high"]]
                values += [] if allowed["integer"] else [allowed["low"] + min(allowed["high"] - allowed["low"], 1) / 2]
            for value in values:
                yield _create_overrides({name: value})
