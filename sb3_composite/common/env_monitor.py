"""Observes an env's resets and steps, so that transitions that never happened stay out of the replay buffer."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


class CallCounter:
    """Takes the place of a method on one object, and counts its calls. It is copied and pickled with the object."""

    def __init__(self, owner: Any, name: str) -> None:
        self.count = 0
        self.method = vars(owner).get(name) or partial(_call_class_method, owner, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.count += 1
        return self.method(*args, **kwargs)


def _call_class_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(type(owner), name)(owner, *args, **kwargs)


def _install_counter(owner: Any, name: str) -> CallCounter:
    if not isinstance(vars(owner).get(name), CallCounter):
        vars(owner)[name] = CallCounter(owner, name)
    return vars(owner)[name]


class EnvMonitor:
    """Detects that other code, such as an evaluation, has reset or stepped the training env."""

    def __init__(self, env: VecEnv) -> None:
        self.env, base = env, env.unwrapped
        # An evaluation may wrap the same Gymnasium env in a VecEnv of its own.
        inner_envs = base.envs if isinstance(base, DummyVecEnv) else []
        self._counters = [_install_counter(base, name) for name in ("reset", "step_wait")]
        self._counters += [_install_counter(inner.unwrapped, "reset") for inner in inner_envs]
        self.acknowledge_calls()

    def acknowledge_calls(self) -> None:
        """Call this after each of the model's own steps and resets."""
        self._counts = [counter.count for counter in self._counters]

    def has_foreign_calls(self) -> bool:
        return self._counts != [counter.count for counter in self._counters]


class StepListener:
    """Wraps the callback of ``collect_rollouts``, whose ``update_locals`` is the first call after the env's step."""

    def __init__(self, callback: BaseCallback, on_env_step: Callable[[], None]) -> None:
        self._callback, self._on_env_step = callback, on_env_step

    def update_locals(self, variables: dict[str, Any]) -> None:
        self._on_env_step()
        self._callback.update_locals(variables | {"callback": self._callback})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)


@contextmanager
def intercept_reset(env: Any, interceptor: Callable[..., Any]) -> Iterator[None]:
    """Within the block, ``env.reset(**kwargs)`` calls ``interceptor(original_reset, **kwargs)``."""
    previous, vars(env)["reset"] = vars(env).get("reset"), partial(interceptor, env.reset)
    try:
        yield
    finally:
        del vars(env)["reset"]
        if previous is not None:
            vars(env)["reset"] = previous


@contextmanager
def copy_terminal_observations(env: VecEnv) -> Iterator[None]:
    """``DummyVecEnv`` copies an episode's last observation only after the reset, which may reuse that array."""
    base = env.unwrapped

    def copy_and_reset(index: int, reset: Callable[..., Any], **kwargs: Any) -> Any:
        info = base.buf_infos[index]  # type: ignore[attr-defined]
        if "terminal_observation" in info:
            info["terminal_observation"] = copy.deepcopy(info["terminal_observation"])
        return reset(**kwargs)

    with ExitStack() as stack:
        for index, inner in enumerate(base.envs if isinstance(base, DummyVecEnv) else []):
            stack.enter_context(intercept_reset(inner, partial(copy_and_reset, index)))
        yield
