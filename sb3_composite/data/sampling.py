"""Drawing windows of transitions from a replay buffer."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite.data.batch import FIELDS, OPTIONAL_FIELDS, Sample, flatten_fields
from sb3_composite.data.buffers import PackedReplayBuffer
from sb3_composite.data.global_generator import seed_global_generator

#: The methods through which SB3's buffers sample.
_SAMPLING_METHODS = ("sample", "_get_samples", "_normalize_obs", "_normalize_reward", "to_torch")
_STOCK_METHODS = {
    getattr(cls, name) for cls in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer) for name in _SAMPLING_METHODS
}


def has_custom_sampling(buffer: Any) -> bool:
    """Whether a buffer, or a buffer class, samples by rules of its own, as HER does. Otherwise its arrays are read."""
    cls, overrides = (buffer, ()) if isinstance(buffer, type) else (type(buffer), vars(buffer))
    return any(name in overrides or getattr(cls, name) not in _STOCK_METHODS for name in _SAMPLING_METHODS)


def can_sample(buffer: ReplayBuffer) -> bool:
    """HER samples from finished episodes only."""
    return bool(buffer.ep_length.any()) if isinstance(buffer, HerReplayBuffer) else buffer.size() > 0


def draw_window_starts(
    buffer: ReplayBuffer, generator: np.random.Generator, batch_size: int, recency_bias: float = 0.0
) -> np.ndarray:
    """Transitions of all envs, counted from the oldest. The density rises as ``rank ** recency_bias``."""
    count = _count_rows(buffer) * buffer.n_envs
    if count == 0:
        raise ValueError("The replay buffer is empty, so there is nothing to sample.")
    quantiles = generator.random(batch_size)
    if recency_bias:
        quantiles **= 1 / (1 + recency_bias)
    return np.minimum((quantiles * count).astype(np.int64), count - 1)


def _count_rows(buffer: ReplayBuffer) -> int:
    """``optimize_memory_usage`` overwrites the oldest row's observation with the newest next observation."""
    return buffer.size() - (buffer.full and buffer.optimize_memory_usage)


def gather_windows(buffer: ReplayBuffer, starts: np.ndarray, n_steps: int, env: VecNormalize | None = None) -> Sample:
    """The ``n_steps`` rows from each of ``starts``. The newest row is marked as a timeout, so no window passes it."""
    n_envs, row_count = buffer.n_envs, _count_rows(buffer)
    ranks = starts[:, None] + np.arange(0, n_steps * n_envs, n_envs)
    indices = ranks + (buffer.pos - row_count) * n_envs

    def gather(array: Any, offset: int = 0) -> Any:
        if isinstance(array, dict):
            return {key: gather(entry) for key, entry in array.items()}
        return array[(indices // n_envs + offset) % buffer.buffer_size, indices % n_envs]

    if isinstance(buffer, PackedReplayBuffer) and env is None:
        layout = buffer.row_layout
        arrays = {"rows": buffer.rows.reshape(-1, buffer.rows.shape[-1]).take(indices, axis=0, mode="wrap")}
    else:
        layout, arrays = None, {name: gather(getattr(buffer, name)) for name in FIELDS if name != "next_observations"}
        is_shared = buffer.optimize_memory_usage
        arrays["next_observations"] = gather(buffer.observations, 1) if is_shared else gather(buffer.next_observations)
        if env is not None:
            arrays |= {name: env.normalize_obs(arrays[name]) for name in ("observations", "next_observations")}  # type: ignore[misc]
            arrays["rewards"] = env.normalize_reward(arrays["rewards"])
        arrays = {
            name: array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
            for name, array in flatten_fields(arrays).items()
        }
    if n_steps > 1 and (is_newest := ranks >= (row_count - 1) * n_envs).any():
        fields = arrays if layout is None else layout.split(arrays["rows"])
        fields["timeouts"][is_newest & (fields["dones"] == 0)] = 1
    return Sample({name: th.from_numpy(array) for name, array in arrays.items()}, layout)


def _sample_custom_buffer(buffer: ReplayBuffer, batch_size: int, env: VecNormalize | None) -> Sample:
    samples = buffer.sample(batch_size, env=env)
    fields = flatten_fields({name: getattr(samples, name) for name in FIELDS if name != "timeouts"})
    tensors = {name: (value.float() if value.is_floating_point() else value)[:, None] for name, value in fields.items()}
    for name in ("dones", "rewards", *OPTIONAL_FIELDS):
        if (value := getattr(samples, name, None)) is not None:
            tensors[name] = th.as_tensor(value, dtype=th.float32).reshape(-1, 1)
    return Sample(tensors | {"timeouts": th.zeros_like(tensors["dones"])})


def sample_buffer(
    buffer: ReplayBuffer,
    generator: np.random.Generator,
    batch_size: int,
    *,
    n_steps: int = 1,
    recency_bias: float = 0.0,
    n_target_actions: int = 1,
    noise_std: float = 0.0,
    env: VecNormalize | None = None,
) -> Sample:
    """Windows and the noise of their target actions, all drawn from ``generator``.

    A buffer with custom sampling supplies single steps, so ``n_steps`` and ``recency_bias`` do not apply to it.
    """
    if has_custom_sampling(buffer):
        with seed_global_generator(generator):
            sample = _sample_custom_buffer(buffer, batch_size, env)
        batch_size = len(sample.tensors["actions"])
    else:
        sample = gather_windows(buffer, draw_window_starts(buffer, generator, batch_size, recency_bias), n_steps, env)
    noise = generator.standard_normal((batch_size, buffer.action_dim, n_target_actions), dtype=np.float32)
    noise *= noise_std
    sample.tensors["noise"] = th.from_numpy(noise)
    return sample
