"""Restores an env's state by replaying its unfinished episode."""

import copy
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_composite.common.env_monitor import intercept_reset
from sb3_composite.common.randomness import GlobalState, preserve_global_state

#: A longer episode is not recorded, so that memory stays flat in a task that never ends.
MAX_RECORDED_STEPS = 20_000
_CPU = th.device("cpu")


def _get_single_env(env: VecEnv) -> DummyVecEnv | None:
    base = env.unwrapped
    return base if isinstance(base, DummyVecEnv) and base.num_envs == 1 else None


def _find_generators(env: gym.Env) -> Iterator[tuple[tuple[int, str], Any]]:
    """The attributes of an env and its wrappers that are random generators or spaces, by depth and name."""
    for depth, layer in enumerate(_list_layers(env)):
        for name, value in vars(layer).items():
            if type(value) in (np.random.Generator, np.random.RandomState, random.Random):
                yield (depth, name), value
            elif isinstance(value, gym.Space) and value._np_random is not None:
                yield (depth, name), value._np_random


def _list_layers(env: gym.Env) -> list[gym.Env]:
    """From the inside out, so that a depth means the same in an env with one more wrapper."""
    return [*_list_layers(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def _restore_generators(env: gym.Env, generators: dict[tuple[int, str], Any]) -> None:
    layers = dict(enumerate(_list_layers(env)))
    for (depth, name), generator in generators.items():
        attributes = vars(layers[depth]) if depth in layers else {}
        if isinstance(attributes.get(name), gym.Space):
            attributes[name]._np_random = generator
        elif name in attributes or name == "_np_random":
            attributes[name] = generator


class EpisodeRecord:
    """The random state from just before the last reset, and the actions since. For one env in this process."""

    def __init__(self) -> None:
        self._start: dict[str, Any] | None = None
        self._actions: list[np.ndarray] = []
        self._last: Any = None

    def record_resets(self, env: VecEnv) -> AbstractContextManager[None]:
        """A ``VecEnv`` resets inside ``step``, where no callback can see the random state, so this intercepts it."""
        base = _get_single_env(env)
        if base is None:
            self._start = None
            return nullcontext()
        return intercept_reset(base.envs[0], partial(self._record_reset, base.envs[0]))

    def _record_reset(self, env: gym.Env, reset: Callable[..., Any], **kwargs: Any) -> Any:
        start = {
            "kwargs": kwargs,
            "generators": pickle.dumps(dict(_find_generators(env))),
            "globals": GlobalState.read(_CPU),
        }
        result = reset(**kwargs)
        self._start, self._actions = start | {"observation": copy.deepcopy(result[0])}, []
        return result

    def add_action(self, action: np.ndarray) -> None:
        """Record an action that did not end the episode."""
        if len(self._actions) == MAX_RECORDED_STEPS:
            self._start, self._actions = None, []
        if self._start is not None:
            self._actions.append(action)

    def make_snapshot(self, env: VecEnv) -> "EpisodeRecord":
        """A copy to be saved, with the env's current observation."""
        saved, base = EpisodeRecord(), _get_single_env(env)
        if base is not None:
            saved._start, saved._actions, saved._last = self._start, self._actions, base.buf_obs
        return saved

    def replay(self, env: VecEnv) -> Any:
        """Play the episode again in a new env. Returns the current observation, or None if the env did not repeat it.

        No action is sent unless the reset repeats bit for bit, which that of a physical robot does not.
        """
        base, start = _get_single_env(env), self._start
        if base is None or start is None:
            return None
        _restore_generators(base.envs[0], pickle.loads(start["generators"]))
        base._seeds, base._options = [start["kwargs"].get("seed")], [start["kwargs"].get("options", {})]
        actions = self._actions
        with preserve_global_state(_CPU):
            start["globals"].write(_CPU)
            with self.record_resets(env):
                observation = env.reset()
            if self._start is None or not data_equivalence(
                self._start["observation"], start["observation"], exact=True
            ):
                return None
            for action in actions:
                observation = env.step(action)[0]
        self._actions = actions
        return observation if data_equivalence(base.buf_obs, self._last, exact=True) else None
