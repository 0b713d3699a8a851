"""Exploration, and storing only transitions that are finite and really happened."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.td3.policies import TD3Policy

from sb3_composite.backends.torch_internals import unwrap_compiled
from sb3_composite.common import checks, vec_normalize
from sb3_composite.common.env_monitor import EnvMonitor, StepListener, copy_terminal_observations
from sb3_composite.common.episode import EpisodeRecord
from sb3_composite.common.noise import draw_noise
from sb3_composite.common.persistence import PersistentTD3
from sb3_composite.common.randomness import GlobalState, derive_seed
from sb3_composite.data.buffers import iterate_newest_rows, repeat_previous_transition, truncate_open_episodes
from sb3_composite.errors import InputError

#: The methods of a policy between ``predict`` and the actor.
_PREDICT_METHODS = {
    name: getattr(TD3Policy, name)
    for name in ("predict", "_predict", "obs_to_tensor", "scale_action", "unscale_action")
}


def _copy_observations(observations: Any) -> Any:
    return observations.copy() if isinstance(observations, np.ndarray) else copy.deepcopy(observations)


class RolloutTD3(PersistentTD3):
    def __post_init__(self) -> None:
        self._generator: np.random.Generator | None = None
        #: From a checkpoint, to be restored when ``learn`` starts.
        self._pending_globals: GlobalState | None = None
        self._episode = EpisodeRecord()
        self._env_monitor: EnvMonitor | None = None
        #: The action that the env has been given and whose transition is not stored yet.
        self._unstored_action: np.ndarray | None = None
        #: The buffer, its position and whether it was full, when the policy's statistics last covered all its rows.
        self._statistics_position: tuple[Any, int, bool] = (None, 0, False)
        super().__post_init__()

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            *("_generator", "_pending_globals", "_episode", "_env_monitor", "_unstored_action"),
            *("_statistics_position", "_last_valid_statistics"),
        ]

    # Random state

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the model and, as SB3 does, its env and the global generators. A trained model gets new streams from the
        seed and its step count, so that it does not repeat its first steps."""
        super().set_random_seed(seed)
        if seed is not None:
            own_seed = derive_seed(seed, self.num_timesteps)
            self._generator, self._pending_globals = np.random.default_rng(own_seed), None
            if self.env is not None and self.num_timesteps:
                self.env.seed(own_seed)

    def _on_load(self) -> None:
        self._generator = None

    def get_generator(self) -> np.random.Generator:
        """The source of exploration, batches and target noise. In a model without a seed, and in a loaded one, it
        starts from the global generators at its first use, so that seeding those before ``learn`` decides the run."""
        if self._generator is None:
            state = np.random.get_state(legacy=False)
            entropy = [np.random.randint(2**31), self.num_timesteps]
            if self.seed is not None:
                np.random.set_state(state)
                entropy += [self.seed, th.initial_seed()]
            self._generator = np.random.default_rng(entropy)
        return self._generator

    # What a checkpoint holds besides the model's file

    def get_run_state(self) -> dict[str, Any]:
        return {"generator": self.get_generator()}

    def set_run_state(self, state: dict[str, Any], global_state: GlobalState) -> None:
        """Call this after the buffer and the env have been restored."""
        self._generator, self._pending_globals = state["generator"], global_state
        self._record_statistics_position(self.replay_buffer)
        self._env_monitor = EnvMonitor(self.env)

    # Starting

    @contextmanager
    def _monitor_env(self) -> Iterator[None]:
        """Validate the env, and observe its resets for the duration of ``learn``."""
        if self.env is None:
            raise InputError("The model has no env to learn in. Pass env to load(), or call set_env().")
        vec_normalize.check_normalization(self._vec_normalize_env, self._normalization, self.observation_space)
        if self._pending_globals is not None:
            self._pending_globals.write(self.device)
            self._pending_globals = None
        self._get_env_monitor()
        with self._episode.record_resets(self.env), copy_terminal_observations(self.env):
            yield

    def _get_env_monitor(self) -> EnvMonitor:
        if self._env_monitor is None or self._env_monitor.env is not self.env:
            self._env_monitor = EnvMonitor(self.env)
        return self._env_monitor

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._apply_argument_changes()
        if self.n_envs > 1 and self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            raise InputError(f"A train_freq in episodes needs one env, not {self.n_envs}. Count it in steps.")
        self.get_generator()
        self._add_foreign_rows_to_statistics(self.replay_buffer)
        # A callback that stops learn() does so after the env has stepped and before the model has seen the result.
        if self._unstored_action is not None or self._get_env_monitor().has_foreign_calls():
            self._last_obs = None
        noise, resets_env = self.action_noise, reset_num_timesteps or self._last_obs is None
        if resets_env:
            truncate_open_episodes(self.replay_buffer)
        else:
            self.action_noise = None  # The episode goes on, so SB3 must not reset its noise.
        try:
            # The callback is initialized last, when the noise is back and the reset is accounted for.
            total_timesteps, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        finally:
            self.action_noise = noise
        if resets_env:
            self._start_episodes(self._last_obs)
        self._snapshot_statistics()
        return total_timesteps, self._init_callback(callback, progress_bar)

    def _start_episodes(self, observations: Any) -> None:
        """Take over the result of a reset of the env."""
        self._get_env_monitor().acknowledge_calls()
        normalizer = self._vec_normalize_env
        self._last_obs, self._unstored_action = _copy_observations(observations), None
        self._last_original_obs = self._last_obs if normalizer is None else normalizer.get_original_obs()
        checks.check_finite("first observation", self._last_original_obs, self.num_timesteps)
        self.policy.update_statistics(observations)

    # Acting

    def _compute_actions(self, observations: Any) -> np.ndarray:
        """The actor's actions, scaled to [-1, 1]."""
        raise NotImplementedError

    def _has_predict_override(self) -> bool:
        policy = unwrap_compiled(self.policy)
        if type(self).predict is not TD3.predict or "predict" in vars(self):
            return True
        cls, attributes = type(policy), vars(policy)
        return any(name in attributes or getattr(cls, name) is not method for name, method in _PREDICT_METHODS.items())

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._get_env_monitor().has_foreign_calls():
            truncate_open_episodes(self.replay_buffer)
            self._start_episodes(self.env.reset())
            if action_noise is not None:
                action_noise.reset()
        generator, space = self.get_generator(), self.action_space
        shape = (n_envs, *space.shape)  # type: ignore[misc]
        if self.num_timesteps >= learning_starts:
            if self._has_predict_override():
                scaled = self.policy.scale_action(self.predict(self._last_obs, deterministic=False)[0])  # type: ignore[arg-type]
            else:
                if self.policy.training:  # As predict would do.
                    self.policy.set_training_mode(False)
                scaled = self._compute_actions(self._last_obs).reshape(shape)
        elif type(space).sample is spaces.Box.sample and "sample" not in vars(space):
            scaled = generator.uniform(-1, 1, shape).astype(np.float32)
        else:
            scaled = self.policy.scale_action(np.array([space.sample() for _ in range(n_envs)]))
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + draw_noise(action_noise, generator).reshape(shape), -1), 1)
        self._unstored_action = self.policy.unscale_action(scaled)
        return self._unstored_action.copy(), scaled

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        listener: Any = StepListener(callback, self._get_env_monitor().acknowledge_calls)
        return super().collect_rollouts(env, listener, *args, **kwargs)

    # Storing

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._get_env_monitor().has_foreign_calls():
            return  # A callback has used the env, which may have overwritten the step's results.
        ended = np.flatnonzero(dones).tolist() if np.count_nonzero(dones) else []
        self._check_step(new_obs, reward, {index: infos[index].get("terminal_observation") for index in ended})
        unknown_successors = [
            index
            for index in ended
            if infos[index].get("terminal_observation") is None
            and infos[index].get("TimeLimit.truncated")
            and replay_buffer.handle_timeout_termination
        ]
        if unknown_successors and replay_buffer.size() == 0:
            raise InputError(
                f"Env {unknown_successors[0]} timed out at its first step without a terminal_observation in its info. "
                "Make the VecEnv provide it."
            )
        if not ended and self._unstored_action is not None:
            self._episode.add_action(self._unstored_action)
        self._add_foreign_rows_to_statistics(replay_buffer)
        # The env may write its next observation into the same array.
        super()._store_transition(replay_buffer, buffer_action, _copy_observations(new_obs), reward, dones, infos)
        for index in unknown_successors:
            repeat_previous_transition(replay_buffer, index)
        self._unstored_action = None
        self.policy.update_statistics(new_obs, reward)
        self._record_statistics_position(replay_buffer)

    def _check_step(self, observations: Any, rewards: np.ndarray, last_observations: dict[int, Any]) -> None:
        normalizer, step = self._vec_normalize_env, self.num_timesteps
        try:
            checks.check_finite("reward", rewards if normalizer is None else normalizer.old_reward, step)
            checks.check_finite("observation", observations if normalizer is None else normalizer.old_obs, step)
            for index, observation in last_observations.items():
                checks.check_finite("last observation", observation, step, index)
        except InputError:
            for statistics, values in self._last_valid_statistics:  # VecNormalize has already counted the step.
                vars(statistics).update(values)
            raise
        if normalizer is not None:
            self._snapshot_statistics()

    def _snapshot_statistics(self) -> None:
        all_statistics = vec_normalize.list_statistics(self._vec_normalize_env)
        self._last_valid_statistics = [(each, dict(vars(each))) for each in all_statistics]

    # The policy's statistics

    def _record_statistics_position(self, buffer: ReplayBuffer) -> None:
        self._statistics_position = buffer, buffer.pos, buffer.full

    def _add_foreign_rows_to_statistics(self, buffer: ReplayBuffer) -> None:
        """Cover the transitions that were loaded or added by other code."""
        if (buffer, buffer.pos, buffer.full) == self._statistics_position:
            return
        known_buffer, position, was_full = self._statistics_position
        new_rows = buffer.size()
        if known_buffer is buffer and buffer.full == was_full and (buffer.full or buffer.pos > position):
            new_rows = (buffer.pos - position) % buffer.buffer_size
        if self.policy.normalize_observations or self.policy.normalize_rewards:
            for observations, rewards in iterate_newest_rows(buffer, new_rows, self._vec_normalize_env):
                self.policy.update_statistics(observations, rewards)
        self._record_statistics_position(buffer)
