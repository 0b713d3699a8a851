"""A replay buffer with one row for each transition, and operations on any of SB3's replay buffers."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite.data.batch import FIELDS, RowLayout, flatten_fields

#: Transitions that ``iterate_newest_rows`` copies at once.
CHUNK_SIZE = 2048


def _make_field_property(name: str) -> Any:
    def get_view(buffer: "PackedReplayBuffer") -> np.ndarray:
        return buffer.rows[..., buffer.row_layout.columns[name]]

    return property(get_view, lambda buffer, value: np.copyto(get_view(buffer), value))


class PackedReplayBuffer(ReplayBuffer):
    """SB3's buffer for flat observations, with each transition in one float32 row.

    SB3's arrays are views of ``rows``. Sampling is one gather, and a pickle holds only the filled rows.
    """

    observations, actions, next_observations, dones, rewards, timeouts = map(_make_field_property, FIELDS)

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
    ) -> None:
        if optimize_memory_usage or not self.supports_space(observation_space):
            raise ValueError("PackedReplayBuffer needs a flat Box of floats to observe, and no optimize_memory_usage.")
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.rows = np.zeros((self.buffer_size, n_envs, self.row_layout.width), dtype=np.float32)

    @cached_property
    def row_layout(self) -> RowLayout:
        return RowLayout(self.obs_shape[0], self.action_dim)

    @staticmethod
    def supports_space(space: spaces.Space) -> bool:
        return isinstance(space, spaces.Box) and len(space.shape) == 1 and np.issubdtype(space.dtype, np.floating)

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        timeouts = [self.handle_timeout_termination and bool(info.get("TimeLimit.truncated")) for info in infos]
        values = obs, action.reshape(self.n_envs, -1), next_obs, done, reward, timeouts
        rows = self.rows[self.pos]
        for columns, value in zip(self.row_layout.columns.values(), values, strict=True):
            rows[:, columns] = value
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def __getstate__(self) -> dict[str, Any]:
        return _drop_keys(vars(self), "row_layout") | {"rows": self.rows[: self.size()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = np.zeros((state["buffer_size"], *state["rows"].shape[1:]), dtype=np.float32)
        rows[: len(state["rows"])] = state["rows"]
        vars(self).update(state, rows=rows)


def _drop_keys(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def get_buffer_state(buffer: ReplayBuffer) -> dict[str, Any]:
    """The attributes of any SB3 buffer, with its arrays truncated to the rows in use."""

    def truncate(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: truncate(entry) for key, entry in value.items()}
        if isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs):
            return value[: buffer.size() + 1]  # optimize_memory_usage keeps the last next observation one row on.
        return value

    return truncate(_drop_keys(vars(buffer), "env", "device", "row_layout"))


def restore_buffer_state(attributes: dict[str, Any], state: dict[str, Any]) -> None:
    """Write the result of ``get_buffer_state`` into the ``vars`` of a new buffer of the same shape."""
    for name, value in state.items():
        current = attributes.get(name)
        if isinstance(current, dict):
            restore_buffer_state(current, value)
        elif isinstance(current, np.ndarray) and current.ndim >= 2 and len(value) <= len(current):
            current[: len(value)] = value
        else:
            attributes[name] = value


def iterate_newest_rows(buffer: ReplayBuffer, count: int, env: VecNormalize | None) -> Iterator[tuple[Any, np.ndarray]]:
    """The observations and rewards of the last ``count`` rows as they would be sampled, in chunks of bounded size."""
    chunk_size = max(CHUNK_SIZE // buffer.n_envs, 1)
    for start in range(buffer.pos - count, buffer.pos, chunk_size):
        rows, stored = np.arange(start, min(start + chunk_size, buffer.pos)), buffer.observations
        observations: Any = {key: stored[key][rows] for key in stored} if isinstance(stored, dict) else stored[rows]
        rewards = buffer.rewards[rows]
        yield (
            (observations, rewards) if env is None else (env.normalize_obs(observations), env.normalize_reward(rewards))
        )


def truncate_open_episodes(buffer: ReplayBuffer) -> None:
    """Mark the newest rows as the end of their episodes, because the env is about to be reset."""
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif buffer.size() == 0:
        return
    elif buffer.optimize_memory_usage:  # The next observation will be overwritten, so it must not be bootstrapped from.
        buffer.dones[buffer.pos - 1] = True
    elif buffer.handle_timeout_termination:  # Otherwise ``add`` would never clear the flag.
        buffer.timeouts[buffer.pos - 1, buffer.dones[buffer.pos - 1] == 0] = True


def repeat_previous_transition(buffer: ReplayBuffer, env_index: int) -> None:
    """Overwrite one env's newest transition, which cannot be removed alone, with the one before it. It stays the end of
    its episode."""
    newest, previous = (buffer.pos - 1, env_index), (buffer.pos - 2, env_index)
    is_terminal = buffer.dones[previous] and not buffer.timeouts[previous]
    for array in flatten_fields({name: getattr(buffer, name) for name in FIELDS}).values():
        array[newest] = array[previous]
    buffer.dones[newest], buffer.timeouts[newest] = True, not is_terminal
