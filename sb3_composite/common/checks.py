"""Checks of arguments and of an env's output. Each returns the value as it was meant, or raises ``InputError``."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_composite.bounds import Number
from sb3_composite.errors import InputError, unknown_name

#: From an argument's name and value to the checked value.
Check = Callable[[str, Any], Any]

FLOAT32_MAX = np.finfo(np.float32).max

check_positive_int = Number(1, integer=True)
check_non_negative_int = Number(0, integer=True)
check_non_negative = Number(0)


def allow_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def make_choice_check(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
        return value

    return check


def check_bool(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_device(name: str, value: Any, must_exist: bool = True) -> Any:
    """:param must_exist: On this machine. SB3 would silently use the CPU in place of a missing GPU."""
    try:
        parsed = th.device("cpu" if value == "auto" else value)
    except RuntimeError:
        raise InputError(f"{name} must be auto, cpu, cuda or cuda:N, not {value!r}.") from None
    if must_exist and parsed.type == "cuda" and (parsed.index or 0) >= th.cuda.device_count():
        raise InputError(f"{name} is {value}, but PyTorch sees {th.cuda.device_count()} GPUs here.")
    return value


def check_learning_rate(name: str, value: Any) -> Any:
    """A learning rate or a schedule of one. Zero is allowed: the zoo loads models with it."""
    if not callable(value):
        return check_non_negative(name, value)
    check_non_negative(f"{name}(1.0)", value(1.0))
    return value


def check_train_freq(name: str, value: Any) -> TrainFreq:
    frequency, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    unit = make_choice_check("step", "episode")(f"The unit of {name}", getattr(unit, "value", unit))
    return TrainFreq(check_positive_int(name, frequency), TrainFrequencyUnit(unit))


def check_layer_sizes(name: str, value: Any) -> list[int]:
    if not isinstance(value, list | tuple):
        raise InputError(f"{name} must be a list of layer sizes, such as [256, 256], not {value!r}.")
    return [check_positive_int(f"Each size in {name}", size) for size in value]


def check_net_arch(value: Any) -> list[int] | dict[str, list[int]]:
    if not isinstance(value, dict):
        return check_layer_sizes("net_arch", value)
    if set(value) != {"pi", "qf"}:
        raise InputError(f"A net_arch dict must have the keys 'pi' (actor) and 'qf' (critic), not {list(value)}.")
    return {key: check_layer_sizes(f"net_arch[{key!r}]", sizes) for key, sizes in value.items()}


def get_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The arguments of a constructor, with those that it forwards to its parents through ``**kwargs``."""
    found: dict[str, inspect.Parameter] = {}
    for ancestor in cls.__mro__[:-1]:
        if "__init__" in vars(ancestor):
            _, *own = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
            found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if all(p.kind != p.VAR_KEYWORD for p in own):
                break
    return found


def check_keywords(kind: str, names: Iterable[str], cls: type) -> None:
    """Refuse a name that ``cls`` does not take."""
    valid = get_parameters(cls)
    for name in names:
        if name not in valid:
            raise unknown_name(kind, name, valid)


def get_package_class(cls: type) -> type:
    """The nearest class of this package among ``cls`` and its ancestors."""
    return next(ancestor for ancestor in cls.__mro__ if ancestor.__module__.startswith("sb3_composite."))


def check_action_space(space: spaces.Space) -> None:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise InputError(f"The action space must be a Box of floats, not {space}. Choose a continuous-control task.")
    with np.errstate(over="ignore", invalid="ignore"):
        width = space.high - space.low
    if not ((width > 0) & (width < FLOAT32_MAX)).all():
        raise InputError(
            f"The action space {space} cannot be scaled to [-1, 1]: each action needs a finite range wider than zero. "
            "Give it its real bounds, and drop fixed actions in a wrapper."
        )


def check_observation_space(space: spaces.Space) -> None:
    """Refuse the spaces that SB3 accepts and then fails to encode."""
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and (
            np.any(part.start) or len(part.shape or ()) > 1
        ):
            raise InputError(
                f"SB3 cannot encode the observation space {part}: categories must start at 0 and lie along one axis. "
                "Wrap the env in gymnasium.wrappers.FlattenObservation."
            )


def check_finite(description: str, values: Any, step: int, env_index: int | None = None) -> None:
    """Refuse an env's output that float32 cannot hold. Without ``env_index``, the first axis runs over the envs."""
    if isinstance(values, dict):
        for key, entry in values.items():
            check_finite(f"{description}[{key!r}]", entry, step, env_index)
        return
    values = np.asarray(values)
    if values.dtype.kind == "f" and not np.maximum.reduce(np.abs(values), axis=None, initial=0) <= FLOAT32_MAX:
        is_in_range = np.abs(values) <= FLOAT32_MAX
        env_index = np.argwhere(~is_in_range)[0][0] if env_index is None else env_index
        raise InputError(
            f"At step {step}, env {env_index} returned the {description} {values[~is_in_range].flat[0]}, which is not "
            "a finite float32. Nothing of that step was stored. Fix the env, or clip its output in a wrapper."
        )
