"""Argument checks. Compiled code does not check its indices, so whatever it indexes with passes through here."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_composite.bounds import Number
from sb3_composite.errors import InputError

MAX_N = 1000


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number in ``low..high``, which may be written as a float such as ``8e6``."""
    return Number(low, high, integer=True)(name, value)


def fraction(name: str, value: Any, *, allow_zero: bool = False) -> float:
    """A number in (0, 1], or in [0, 1]."""
    return Number(0, 1, above_low=not allow_zero)(name, value)


def indices(name: str, values: ArrayLike, size: int) -> np.ndarray:
    """A copy of integers in ``0..size-1``; unsigned, which spares compiled code the test for negative indices."""
    array = np.asarray(values)
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integers, not {array.dtype}.")
    outside = array[(array < 0) | (array >= size)]
    if outside.size:
        raise InputError(f"{name} must hold indices from 0 to {size - 1}, but holds {outside[0]}.")
    return array.astype(np.uint32)


def finite(name: str, values: ArrayLike) -> np.ndarray:
    """A float64 copy of finite numbers."""
    array = np.array(values, dtype=np.float64)
    bad = np.flatnonzero(~np.isfinite(array))
    if bad.size:
        raise InputError(f"{name} must be finite, but entry {bad[0]} is {array.flat[bad[0]]}.")
    return array


def policy_table(policy: ArrayLike, n_states: int, n_actions: int) -> np.ndarray:
    """One action for each state."""
    if np.shape(policy) != (n_states,):
        raise InputError(
            f"policy must hold one action for each of {n_states} states, but has shape {np.shape(policy)}."
        )
    return indices("policy", policy, n_actions)


def discrete_spaces(env: gym.Env) -> tuple[range, range]:
    """The env's states and actions. Tables count both from 0, wherever a space starts."""

    def members(name: str) -> range:
        space = getattr(env, name, None)
        if not isinstance(space, gym.spaces.Discrete):
            raise InputError(f"Tabular methods need a Gymnasium env with a Discrete {name}, but {env!r} has {space}.")
        return range(int(space.start), int(space.start + space.n))

    return members("observation_space"), members("action_space")
