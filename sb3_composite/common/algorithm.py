"""The base of the three algorithms: it feeds a learner from SB3's training loop and logs the results."""

import warnings
from collections.abc import Generator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import Tensor

from sb3_composite.backends.selection import select_backend
from sb3_composite.backends.torch_internals import unwrap_compiled
from sb3_composite.bounds import Number
from sb3_composite.common import checks
from sb3_composite.common.randomness import GlobalState
from sb3_composite.common.rollouts import RolloutTD3
from sb3_composite.common.vec_normalize import describe_normalization
from sb3_composite.data.batch import Sample
from sb3_composite.data.sampling import can_sample, sample_buffer
from sb3_composite.errors import InputError
from sb3_composite.training.learner import Learner
from sb3_composite.training.losses import Hyperparameters, Method, compute_diagnostics
from sb3_composite.training.optimizers import apply_scheduled_rate

Self = TypeVar("Self", bound="MultiStepTD3")

#: Updates from one refresh of the logged diagnostics to the next. Each costs a forward pass.
DIAGNOSTICS_INTERVAL = 250


@dataclass(frozen=True)
class Values:
    """What ``predict_values`` returns. ``q`` has the shape (batch,)."""

    q: np.ndarray


class MultiStepTD3(RolloutTD3):
    """TD3 whose critic has several heads. A subclass names its method, its policies and its own arguments."""

    critic: Any
    method: ClassVar[Method]
    #: Each field takes the value of the model's attribute of the same name.
    hyperparameter_class: ClassVar[type[Hyperparameters]] = Hyperparameters
    #: How many smoothed target actions one window needs.
    n_target_actions = 1

    def __post_init__(self) -> None:
        self._refill_until = 0
        #: ``_n_updates`` when the model was loaded, and the most updates since then that ``learn`` has been asked for.
        self._initial_updates = self._planned_updates = 0
        self._learner: Any = None
        self._learner_options: Any = None
        self._external_learner: Any = None
        self._metrics: dict[str, float] | None = None
        super().__post_init__()

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            *("_initial_updates", "_planned_updates", "_hyperparameters", "_metrics"),
            *("_learner", "_learner_options", "_external_learner"),
        ]

    def __getstate__(self) -> dict[str, Any]:
        """A learner holds recordings of this model's tensors, which a copy must not share."""
        return vars(self) | {"_learner": None, "_learner_options": None}

    def _on_load(self) -> None:
        super()._on_load()
        self._initial_updates = self._n_updates

    def get_run_state(self) -> dict[str, Any]:
        return super().get_run_state() | {"updates": (self._initial_updates, self._planned_updates)}

    def set_run_state(self, state: dict[str, Any], global_state: GlobalState) -> None:
        super().set_run_state(state, global_state)
        self._initial_updates, self._planned_updates = state["updates"]

    # The learner and its inputs

    def _setup_model(self) -> None:
        super()._setup_model()
        self._hyperparameters = self._make_hyperparameters()
        self._apply_learning_rate(self.lr_schedule(1.0))

    def _apply_argument_changes(self) -> None:
        super()._apply_argument_changes()
        self._check_buffer(self.replay_buffer)
        self._hyperparameters = self._make_hyperparameters()

    def _make_hyperparameters(self) -> Any:
        values: dict[str, Any] = {}
        for field in fields(self.hyperparameter_class):
            value = getattr(self, field.name)
            is_switched_off = field.default is None and value == 0
            values[field.name] = None if is_switched_off else tuple(value) if isinstance(value, list) else value
        return self.hyperparameter_class(**values)

    def get_hyperparameters(self) -> Any:
        """What the losses read, from the model's current attributes."""
        if self._has_changed_arguments():
            self._apply_argument_changes()
        return self._hyperparameters

    def get_learner(self) -> Learner:
        """The learner for the current policy, device and execution arguments."""
        if self._external_learner is not None:
            return self._external_learner
        options = self.policy, self.device, self.capture, self.compile, self.precision, self._planned_updates
        if options != self._learner_options:
            policy, learner = unwrap_compiled(self.policy), self._learner
            backend = select_backend(policy, self.device, self.capture, self.compile, self._planned_updates)
            if (
                learner is None
                or options[:-1] != self._learner_options[:-1]
                or type(learner.backend) is not type(backend)
            ):
                self._learner = Learner(policy, self.method.losses, backend, self.precision, self.capture is True)
            self._learner_options = options
        return self._learner

    def _compute_actions(self, observations: Any) -> np.ndarray:
        return self.get_learner().act(observations)

    def get_window_length(self) -> int:
        """``n_steps``, which SB3's ``NStepReplayBuffer`` may set in the model's place."""
        return getattr(self.replay_buffer, "n_steps", self.n_steps)

    def sample_windows(self, batch_size: int, generator: np.random.Generator | None = None) -> Sample:
        """Draw the data of one update, by default from the model's own generator."""
        sample = sample_buffer(
            self.replay_buffer,
            generator or self.get_generator(),
            batch_size,
            n_steps=self.get_window_length(),
            recency_bias=self.recency_bias,
            n_target_actions=self.n_target_actions,
            noise_std=self.target_policy_noise,
            env=self._vec_normalize_env,
        )
        if "discounts" in sample.tensors and not self._supports_sample_discounts():
            raise InputError(
                f"{type(self.replay_buffer).__name__} returns per-sample discounts, but {self.algorithm_name} needs "
                "each step's own reward and discount. Return single steps without discounts, or drop the custom "
                "sampling and pass n_steps to the model."
            )
        return sample

    def _supports_sample_discounts(self) -> bool:
        return False

    # Learning rates

    def _get_group_rates(self) -> dict[str, float | None]:
        """Initial learning rates, by the name of a parameter group or of a network."""
        return {"actor": self.actor_learning_rate}

    def _apply_learning_rate(self, rate: float) -> None:
        initial_rate, named_rates = self.lr_schedule(1.0), self._get_group_rates()
        for name in self.method.losses:
            apply_scheduled_rate(getattr(self.policy, name).optimizer, rate, initial_rate, named_rates, name)

    def _update_learning_rate(self, optimizers: Any) -> None:
        rate = self.lr_schedule(self._current_progress_remaining)
        if not 0 <= rate < np.inf:
            if self._current_progress_remaining >= 0:
                raise InputError(f"The learning_rate schedule gave {rate} at step {self.num_timesteps}.")
            rate = 0.0  # The last rollout can overshoot the budget, and a linear schedule its zero.
        self._apply_learning_rate(rate)
        critic_rate, actor_rate = (network.optimizer.param_groups[0]["lr"] for network in (self.critic, self.actor))
        self.logger.record("train/learning_rate", critic_rate)
        if actor_rate != critic_rate or self.actor_learning_rate is not None:
            self.logger.record("train/actor_learning_rate", actor_rate)

    # Training

    def learn(
        self: Self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As SB3's ``learn``; ``total_timesteps`` may be a float such as ``4e5``."""
        for _ in self.iterate_rollouts(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        ):
            pass
        return self

    def iterate_rollouts(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        learner: Any = None,
    ) -> Generator[Any, None, None]:
        """``learn`` as a generator. It yields the current observations before each rollout and after the last update.

        :param learner: Acts and trains in place of the model's own, as one agent's client of a population does.
        """
        total_timesteps = int(checks.check_non_negative("total_timesteps", total_timesteps))
        log_interval = checks.allow_none(checks.check_positive_int)("log_interval", log_interval)
        tb_log_name = tb_log_name or type(self).__name__
        self._external_learner, self._metrics = learner, None
        try:
            with self._monitor_env():
                total_timesteps, callback = self._setup_learn(
                    total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
                )
                callback.on_training_start(locals(), globals())
                while self.num_timesteps < total_timesteps:
                    yield self._last_obs
                    if not self._collect_and_train(callback, log_interval):
                        break
                yield self._last_obs
                self.get_learner().raise_if_diverged(self.num_timesteps)
                callback.on_training_end()
        finally:
            self._external_learner = self._metrics = None

    def _collect_and_train(self, callback: BaseCallback, log_interval: int | None) -> bool:
        """One iteration of SB3's training loop. Returns whether training goes on."""
        self.get_hyperparameters()
        rollout = self.collect_rollouts(
            self.env,
            train_freq=self.train_freq,
            action_noise=self.action_noise,
            callback=callback,
            learning_starts=self.learning_starts,
            replay_buffer=self.replay_buffer,
            log_interval=log_interval,
        )
        gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
        if rollout.continue_training and self.num_timesteps > self.learning_starts and gradient_steps > 0:
            self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)
        return rollout.continue_training

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        end, callback = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if reset_num_timesteps:
            self._refill_until = 0
        if self._n_updates > 0 and self.replay_buffer.size() == 0:
            refill_steps = max(self.learning_starts, self.batch_size)
            self._refill_until = self.num_timesteps + refill_steps
            warnings.warn(
                f"The replay buffer is empty, so the model refills it for {refill_steps} steps before it trains again. "
                "load_replay_buffer() or load_checkpoint() continue with the old one.",
                stacklevel=2,
            )
        updates = self._estimate_updates(max(end - max(self.num_timesteps, self.learning_starts), 0))
        self._planned_updates = max(self._planned_updates, self._n_updates - self._initial_updates + updates)
        return end, callback

    def _estimate_updates(self, steps: int) -> int:
        if self.gradient_steps < 0:
            return steps
        frequency, unit = self.train_freq
        return steps * self.gradient_steps // (frequency * self.n_envs) if unit.value == "step" else 0

    def _get_scheduled_losses(self) -> tuple[str, ...]:
        """The networks that update number ``_n_updates`` steps."""
        is_actor_due = self._n_updates % self.policy_delay == 0
        return (*(("critic", "actor") if is_actor_due else ("critic",)), *self.method.extra_losses)

    def _apply_updates(self, schedule: list[tuple[str, ...]], batch_size: int) -> None:
        learner, hyperparameters = self.get_learner(), self.get_hyperparameters()
        self._add_foreign_rows_to_statistics(self.replay_buffer)
        self._update_learning_rate([getattr(self.policy, name).optimizer for name in learner.losses])
        learner.train(((self.sample_windows(batch_size), names) for names in schedule), hyperparameters)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self.num_timesteps < self._refill_until or not can_sample(self.replay_buffer):
            return
        if not (self._normalization or {}).get("fitted"):
            self._normalization = describe_normalization(self._vec_normalize_env)
        self.get_hyperparameters()
        learner, first_update, schedule = self.get_learner(), self._n_updates, []
        for _ in range(gradient_steps):
            self._n_updates += 1
            schedule.append(self._get_scheduled_losses())
        if self.device.type == "cuda" and not any("actor" in names for names in schedule):
            self.policy.set_training_mode(False)
            learner.prefetch_actions(self._last_obs)  # The env can then step while the updates run.
        self.policy.set_training_mode(True)
        self._apply_updates(schedule, batch_size)
        if self._external_learner is None:
            self._record_metrics(
                first_update // DIAGNOSTICS_INTERVAL < self._n_updates // DIAGNOSTICS_INTERVAL, batch_size
            )

    # Reading the critic

    def _record_metrics(self, is_refresh_due: bool, batch_size: int) -> None:
        """Reading a value waits for the device, so on a GPU the losses are read with the diagnostics only."""
        learner, metrics = self._learner, self._metrics
        if is_refresh_due or metrics is None or self.device.type == "cpu":
            learner.raise_if_diverged(self.num_timesteps)
            if is_refresh_due or metrics is None:
                metrics = {f"train/{name}": value for name, value in self.diagnostics(batch_size).items()}
            for name, loss in learner.last_losses.items():
                metrics[f"train/{name}_loss"] = loss.item()
        self._metrics, logger = metrics, self.logger
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, value in metrics.items():
            logger.record(name, value)

    def dump_logs(self) -> None:
        if self._learner is not None:
            self._learner.raise_if_diverged(self.num_timesteps)
        super().dump_logs()

    def diagnostics(self, batch_size: int = 1024) -> dict[str, float]:
        """TD errors and the method's other logged figures, on a batch from the buffer. Training is not disturbed."""
        hyperparameters, was_training = self.get_hyperparameters(), self.policy.training
        batch = self.sample_windows(batch_size, np.random.default_rng(self._n_updates)).to(self.device).make_batch()
        self.policy.set_training_mode(False)
        metrics = compute_diagnostics(self.method, self.policy, batch, hyperparameters)
        self.policy.set_training_mode(was_training)
        return dict(zip(metrics, th.stack(list(metrics.values())).tolist(), strict=True))

    def _make_values(self, heads: dict[str, Tensor]) -> Values:
        """Name one critic's value heads, which are given by family and on the CPU."""
        return Values(heads["q"].numpy()[:, 0])

    def predict_values(self, observation: Any, action: np.ndarray | None = None, critic: int = 0) -> Any:
        """The critic's heads, as NumPy arrays with a batch axis first, also for a single observation.

        :param observation: As ``predict`` takes it.
        :param action: As ``predict`` returns it, in the env's units. By default the policy's own.
        :param critic: Which of the twin critics to read.
        """
        critic = Number(0, self.critic.n_critics - 1, integer=True)("critic", critic)
        self.policy.set_training_mode(False)
        observations, _ = self.policy.obs_to_tensor(observation)
        with th.no_grad():
            actions = self.actor(observations)
            if action is not None:
                shape = (len(actions), *self.action_space.shape)  # type: ignore[misc]
                if np.shape(action) not in ([shape, shape[1:]] if len(actions) == 1 else [shape]):
                    raise InputError(f"action has the shape {np.shape(action)}; these observations need {shape}.")
                scaled = self.policy.scale_action(np.reshape(action, shape))
                actions = th.as_tensor(scaled, dtype=actions.dtype).to(actions.device).reshape(actions.shape)
            values = self.critic.denormalize_values(self.critic.compute_heads(observations, actions).values[critic])
        return self._make_values(self.critic.split_values(values.cpu()))
