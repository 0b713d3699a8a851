"""The constructor's arguments as dataclass fields, with their checks and their preset.

The same checks apply to the constructor, to ``load`` and to attributes that are assigned later.
"""

import copy
import warnings
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar

from stable_baselines3 import TD3
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_composite.bounds import Number
from sb3_composite.common import checks
from sb3_composite.common.checks import allow_none, check_bool, check_non_negative, check_positive_int
from sb3_composite.common.noise import check_action_noise
from sb3_composite.common.policies import has_fixed_features
from sb3_composite.common.standardizer import can_standardize
from sb3_composite.data.sampling import has_custom_sampling
from sb3_composite.errors import InputError, unknown_name
from sb3_composite.presets import Preset, get_preset

MAX_N_STEPS = 1000


class _FromPreset:
    def __repr__(self) -> str:
        return "<from preset>"


#: The default of each argument that a preset sets.
FROM_PRESET: Any = _FromPreset()


def checked_field(*, check: checks.Check, default: Any) -> Any:
    """An argument that is kept in the attribute of the same name."""
    return field(default=default, metadata={"check": check})


def preset_field(check: checks.Check) -> Any:
    return checked_field(check=check, default=FROM_PRESET)


@cache
def _get_checks(cls: type) -> dict[str, checks.Check]:
    return {each.name: each.metadata["check"] for each in fields(cls) if "check" in each.metadata}


@cache
def _make_argument_getter(cls: type) -> attrgetter:
    return attrgetter("action_noise", *_get_checks(cls))


@dataclass(eq=False, repr=False)
class ConfiguredTD3(TD3):
    """SB3's ``TD3`` with the arguments that all three algorithms add. ``docs/guide.rst`` describes them."""

    #: Names the presets' entries, and is saved with the model.
    algorithm_name: ClassVar[str]

    policy: Any
    env: Any
    learning_rate: float | Schedule = preset_field(checks.check_learning_rate)
    buffer_size: int = checked_field(check=check_positive_int, default=1_000_000)
    learning_starts: int = preset_field(checks.check_non_negative_int)
    batch_size: int = preset_field(check_positive_int)
    tau: float = preset_field(Number(0, 1))
    gamma: float = preset_field(Number(0, 1))
    train_freq: Any = checked_field(check=checks.check_train_freq, default=1)
    gradient_steps: int = preset_field(Number(-1, integer=True))
    action_noise: Any = "default"
    replay_buffer_class: type[ReplayBuffer] | None = None
    replay_buffer_kwargs: Any = None
    optimize_memory_usage: bool = checked_field(check=check_bool, default=False)
    n_steps: int = preset_field(Number(1, MAX_N_STEPS, integer=True))
    policy_delay: int = preset_field(check_positive_int)
    target_policy_noise: float = preset_field(check_non_negative)
    target_noise_clip: float = preset_field(check_non_negative)
    stats_window_size: int = 100
    tensorboard_log: str | None = None
    policy_kwargs: Any = None
    verbose: int = 0
    seed: int | None = checked_field(check=allow_none(Number(0, 2**32 - 1, integer=True)), default=None)
    device: Any = "auto"
    _init_setup_model: bool = True
    _: KW_ONLY
    preset: Preset = "paper"
    actor_learning_rate: float | None = preset_field(allow_none(check_non_negative))
    actor_q: str = preset_field(checks.make_choice_check("first", "mean"))
    target_actions: str = preset_field(checks.make_choice_check("target", "online"))
    preactivation_coef: float = preset_field(check_non_negative)
    state_change_coef: float = preset_field(check_non_negative)
    recency_bias: float = preset_field(Number(0, 100))
    capture: bool | None = checked_field(check=allow_none(check_bool), default=None)
    compile: bool | None = checked_field(check=allow_none(check_bool), default=None)
    precision: str = checked_field(check=checks.make_choice_check("float32", "tf32", "bfloat16"), default="float32")

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Python's own error for a misspelt keyword would not name the nearest valid one.
        if next(each for each in cls.__mro__ if "__init__" in vars(each)).__module__.startswith("sb3_composite."):
            checks.check_keywords("argument", kwargs, cls)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if isinstance(self.policy, str) and self.policy not in self.policy_aliases:
            raise unknown_name("policy", self.policy, self.policy_aliases)
        for alias, stock_policy in TD3.policy_aliases.items():
            if self.policy is stock_policy:
                self.policy = alias
        for name in ("policy_kwargs", "replay_buffer_kwargs"):
            if not isinstance(value := getattr(self, name), dict | None):
                raise InputError(f"{name} must be a dict, not {value!r}.")
            setattr(self, name, copy.deepcopy(value or {}))
        if self.env is not None:
            self.env = self._wrap_env(maybe_make_env(self.env, self.verbose), self.verbose)
            checks.check_action_space(self.env.action_space)
            checks.check_observation_space(self.env.observation_space)
        self._apply_preset()
        self._checked_values: tuple[Any, ...] = ()
        super().__init__(**{name: vars(self).pop(name) for name in checks.get_parameters(TD3)})

    # The preset

    def _apply_preset(self) -> None:
        values = get_preset(self.preset, self.algorithm_name)
        self._default_noise_std = check_non_negative("noise_std", values.pop("noise_std"))
        policy_values = {
            key: value for key, value in values.pop("policy_kwargs").items() if key not in self.policy_kwargs
        }
        values = {name: value for name, value in values.items() if getattr(self, name) is FROM_PRESET}
        defaults, omitted = get_preset("paper", self.algorithm_name), []
        for name, reason in ({} if self.env is None else self._find_inapplicable_settings(self.env)).items():
            if name in values and values[name] != defaults[name]:
                values[name] = defaults[name]
                omitted.append(f"{name} ({reason})")
            elif policy_values.pop(name, None):
                omitted.append(f"{name} ({reason})")
        if omitted:
            warnings.warn(f"The preset leaves out {', '.join(omitted)}.", stacklevel=1)
        vars(self).update(values, policy_kwargs=policy_values | self.policy_kwargs)

    def _find_inapplicable_settings(self, env: VecEnv) -> dict[str, str]:
        """Arguments and ``policy_kwargs`` keys that cannot apply to this task, with the reason for each."""
        reasons, buffer_class, space = {}, self.replay_buffer_class, env.observation_space
        if self.optimize_memory_usage:
            reasons["n_steps"] = "optimize_memory_usage is set"
        if isinstance(buffer_class, type) and issubclass(buffer_class, ReplayBuffer):
            if issubclass(buffer_class, NStepReplayBuffer):
                reasons["n_steps"] = f"{buffer_class.__name__} has its own"
            if has_custom_sampling(buffer_class):
                reasons |= dict.fromkeys(("n_steps", "recency_bias"), f"{buffer_class.__name__} does its own sampling")

        policy_class = self.policy_aliases[self.policy] if isinstance(self.policy, str) else self.policy
        extractor = self.policy_kwargs.get("features_extractor_class") or getattr(
            policy_class, "default_extractor", object
        )
        if not can_standardize(space, extractor):
            reasons["normalize_observations"] = f"{extractor.__name__} gets no plain vector"
        if not has_fixed_features(space, extractor):
            reasons["state_change_head"] = f"{extractor.__name__} learns its features"
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            is_normalized = {"normalize_observations": normalizer.norm_obs, "normalize_rewards": normalizer.norm_reward}
            reasons |= {name: "VecNormalize does that" for name, value in is_normalized.items() if value}
        accepted = checks.get_parameters(policy_class)
        for name in get_preset(self.preset, self.algorithm_name)["policy_kwargs"]:
            if name not in accepted and name in checks.get_parameters(self.policy_aliases["MlpPolicy"]):
                reasons[name] = f"{policy_class.__name__} does not take it"
        return reasons

    # Checks

    def _check_arguments(self) -> None:
        """Check and normalize every argument. A subclass adds the checks that involve several."""
        for name, check in _get_checks(type(self)).items():
            setattr(self, name, check(name, getattr(self, name)))
        self._stats_window_size = check_positive_int("stats_window_size", self._stats_window_size)
        n_actions = get_action_dim(self.action_space)
        self.action_noise = check_action_noise(self.action_noise, n_actions, self.n_envs, self._default_noise_std)

    def _get_policy_arguments(self) -> dict[str, Any]:
        """The algorithm's arguments that shape its policy."""
        return {}

    def _read_argument_values(self) -> tuple[Any, ...]:
        return _make_argument_getter(type(self))(self)

    def _remember_argument_values(self) -> None:
        self._checked_values = tuple(
            list(each) if type(each) is list else each for each in self._read_argument_values()
        )

    def _has_changed_arguments(self) -> bool:
        try:
            return self._read_argument_values() != self._checked_values
        except (ValueError, RuntimeError):  # An array or a tensor was assigned.
            return True

    def _apply_argument_changes(self) -> None:
        """Check the attributes that were assigned since the last call, and update what depends on them."""
        previous = dict(zip(_get_checks(type(self)), self._checked_values[1:], strict=True))
        self._check_arguments()
        for name, value in self._get_policy_arguments().items():
            if (built := getattr(self.policy, name)) != value:
                raise InputError(f"The networks were built with {name}={built}, which cannot change to {value}.")
        if self.learning_rate != previous["learning_rate"]:
            self._setup_lr_schedule()
        if (buffer := vars(self).get("replay_buffer")) is not None:
            built_values = {
                "buffer_size": buffer.buffer_size * self.n_envs,
                "optimize_memory_usage": buffer.optimize_memory_usage,
            }
            for name, built in built_values.items():
                if getattr(self, name) not in (previous[name], built):
                    raise InputError(
                        f"The replay buffer was built with {name}={built}, which cannot change to "
                        f"{getattr(self, name)}. Pass the value to load(), or assign a new replay_buffer as well."
                    )
        self._remember_argument_values()
