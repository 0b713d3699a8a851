"""Building a model's policy and buffer, and saves that survive a crash."""

import copy
import pickle
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device

from sb3_composite.backends.torch_internals import COMPILED_PREFIX, unwrap_compiled
from sb3_composite.common import checkpoint, checks, migrations, storage
from sb3_composite.common.arguments import ConfiguredTD3
from sb3_composite.data.buffers import PackedReplayBuffer
from sb3_composite.data.sampling import has_custom_sampling
from sb3_composite.errors import InputError
from sb3_composite.training import optimizers

Self = TypeVar("Self", bound="PersistentTD3")


class PersistentTD3(ConfiguredTD3):
    def __post_init__(self) -> None:
        self._algorithm, self._format_version = self.algorithm_name, storage.MODEL_FORMAT
        #: What ``VecNormalize`` did when the model last trained.
        self._normalization: dict[str, Any] | None = None
        self._optimizer_groups: dict[str, list[list[str]]] = {}
        super().__post_init__()

    # Set-up

    def _setup_model(self) -> None:
        if not hasattr(self, "observation_space"):
            raise InputError("env is None. Pass an env or its id, or open a saved model with load().")
        self.device = vars(self).pop("_load_device", self.device)
        self._check_arguments()
        if not issubclass(self.policy_class, base := self.policy_aliases["MlpPolicy"]):
            raise InputError(
                f"policy {self.policy_class.__name__} lacks the critic that {self.algorithm_name} needs. "
                f"Use one of {list(self.policy_aliases)}, or derive it from {base.__module__}.{base.__name__}."
            )
        shape_arguments = self._get_policy_arguments()
        if misplaced := sorted(shape_arguments.keys() & self.policy_kwargs.keys()):
            raise InputError(f"Pass {misplaced[0]} to {self.algorithm_name} itself, not in policy_kwargs.")

        # SB3 builds no buffer where it finds one, and passes policy_kwargs alone to the policy, which edits them.
        buffer = vars(self).get("replay_buffer")
        kept = {name: getattr(self, name) for name in ("policy_kwargs", "replay_buffer_class", "n_steps")}
        policy_kwargs = copy.deepcopy(self.policy_kwargs) | shape_arguments
        vars(self).update(replay_buffer=NotImplemented, policy_kwargs=policy_kwargs, n_steps=1)
        super()._setup_model()
        vars(self).update(kept, replay_buffer=buffer)
        if buffer is None:
            del self.replay_buffer
            if self.num_timesteps == 0 and self.env is not None:
                self._check_buffer(self.replay_buffer)
        for name, members in self._optimizer_groups.items():
            optimizers.restore_groups(recursive_getattr(self, name), self.policy, members)
        self._remember_argument_values()

    @cached_property
    def replay_buffer(self) -> ReplayBuffer:  # type: ignore[override]
        """Created on first use, so that a model loaded only to act allocates none."""
        buffer_class, kwargs = self.replay_buffer_class, dict(self.replay_buffer_kwargs)
        if buffer_class is None:
            # VecNormalize subtracts the mean when sampling, which float32 rows would do with less precision.
            can_pack = not self.optimize_memory_usage and self._vec_normalize_env is None and not self._normalization
            buffer_class = DictReplayBuffer if isinstance(self.observation_space, spaces.Dict) else ReplayBuffer
            if can_pack and PackedReplayBuffer.supports_space(self.observation_space):
                buffer_class = PackedReplayBuffer
        if issubclass(buffer_class, HerReplayBuffer):
            kwargs["env"] = self.env
        checks.check_keywords("replay_buffer_kwargs key", kwargs, buffer_class)
        kwargs.update(device=self.device, n_envs=self.n_envs, optimize_memory_usage=self.optimize_memory_usage)
        return buffer_class(self.buffer_size, self.observation_space, self.action_space, **kwargs)

    def _check_buffer(self, buffer: Any, name: str = "The replay buffer") -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise InputError(f"{name} holds a {type(buffer).__name__}, not a replay buffer.")
        for attribute in ("n_envs", "observation_space", "action_space"):
            if getattr(buffer, attribute) != getattr(self, attribute):
                raise InputError(
                    f"{name} has {attribute}={getattr(buffer, attribute)}, but the model has "
                    f"{getattr(self, attribute)}. Continue with the same envs, or without this buffer."
                )
        if has_custom_sampling(buffer):
            for argument, neutral in (("n_steps", 1), ("recency_bias", 0)):
                if (value := getattr(self, argument)) != neutral:
                    raise InputError(
                        f"{argument}={value} cannot be used with {type(buffer).__name__}, which does its own sampling. "
                        f"Set {argument}={neutral}."
                    )
        elif self.n_steps > 1 and buffer.optimize_memory_usage:
            raise InputError(f"n_steps={self.n_steps} cannot be used with optimize_memory_usage. Drop one of them.")
        elif self.n_steps not in (1, own := getattr(buffer, "n_steps", self.n_steps)):
            raise InputError(f"{name} has n_steps={own}, but the model has {self.n_steps}. Make them equal.")

    # Models

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_checked_values"]

    def get_parameters(self) -> dict[str, dict]:
        """As SB3's, with the names that the parameters have without ``torch.compile``."""
        parameters = super().get_parameters()
        parameters["policy"] = {key.replace(COMPILED_PREFIX, ""): value for key, value in parameters["policy"].items()}
        return parameters

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        source = load_path_or_dict
        if not isinstance(source, dict):
            path = storage.resolve_input_path(source, ".zip")
            path = migrations.upgrade_model(path, storage.check_model(path, self.algorithm_name))
            source = load_from_zip_file(path, load_data=False, device="cpu")[1]
        # Adam keeps the tensors that it is given, and would share its moments with the model that they came from.
        source = copy.deepcopy(source)
        if "policy" in source:
            names = {key.replace(COMPILED_PREFIX, ""): key for key in self.policy.state_dict()}
            source["policy"] = {names.get(key, key): value for key, value in source["policy"].items()}
        super().set_parameters(source, exact_match, device)

    def save(
        self, path: storage.PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """As SB3's ``save``, but an earlier file stays whole until the new one is."""
        self._optimizer_groups = {
            name: optimizers.get_group_members(recursive_getattr(self, name), unwrap_compiled(self.policy))
            for name in self._get_torch_save_params()[0]
            if name.endswith(".optimizer")
        }
        with storage.open_for_atomic_write(path, ".zip") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls: type[Self],
        path: storage.PathOrFile,
        env: GymEnv | str | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As SB3's ``load``. The file holds pickles: load only what you trust."""
        path = storage.resolve_input_path(path, ".zip")
        header = storage.check_model(path, cls.algorithm_name)
        checks.check_keywords("argument", kwargs.keys() - header.keys(), cls)
        if (preset := kwargs.pop("preset", None)) not in (None, header.get("preset", "paper")):
            raise InputError(
                f"preset={preset!r} cannot apply to {path}, which holds its own values. Pass single arguments."
            )
        changed_names = sorted({*kwargs, *(custom_objects or ())})
        policy_kwargs = kwargs.pop("policy_kwargs", None) or {}
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        env = None if env is None else maybe_make_env(env, verbose=0)
        force_reset = force_reset or getattr(env, "num_envs", 1) != header["n_envs"]
        # The file is read on the CPU, since some devices cannot hold the float64 statistics in it.
        options = custom_objects, print_system_info, force_reset
        try:
            archive = migrations.upgrade_model(path, header)
            model = super().load(archive, env, "cpu", *options, _load_device=get_device(device), **kwargs)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            raise InputError(
                f"The networks in {path} do not fit the arguments given to load ({', '.join(changed_names)}). "
                "What shapes a network, such as horizon or the number of discounts, cannot change."
            ) from error
        if model.policy_kwargs | policy_kwargs != model.policy_kwargs:
            raise InputError(f"policy_kwargs={policy_kwargs} differ from those in {path}: {model.policy_kwargs}.")
        model._on_load()
        return model

    def _on_load(self) -> None:
        """Called when ``load`` has restored the attributes and the weights."""

    # Buffers and checkpoints

    def save_replay_buffer(self, path: storage.PathOrFile) -> None:
        with storage.open_for_atomic_write(path, ".pkl") as file:
            super().save_replay_buffer(file)

    def load_replay_buffer(self, path: storage.PathOrFile, truncate_last_traj: bool = True) -> None:
        """As SB3's, but a buffer that cannot be used leaves the model's own in place."""
        path = storage.resolve_input_path(path, ".pkl")
        try:
            with path.open("rb") if isinstance(path, Path) else nullcontext(path) as file:
                buffer = migrations.load(file)  # type: ignore[arg-type]
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{path} is truncated or not a replay buffer ({error}). Use another copy.") from error
        self._check_buffer(buffer, str(path))
        if isinstance(buffer, HerReplayBuffer):
            if self.env is None:
                raise InputError(f"{path} is a HER buffer, which needs an env. Pass env to load().")
            buffer.set_env(self.env)
            if truncate_last_traj:
                buffer.truncate_last_trajectory()
        buffer.device = self.device
        self.replay_buffer = buffer

    def save_checkpoint(self, folder: str | Path) -> None:
        """Write all that an exact continuation needs to ``folder/checkpoint.zip``, atomically."""
        checkpoint.save_checkpoint(self, folder)

    @classmethod
    def load_checkpoint(cls: type[Self], folder: str | Path, env: GymEnv | str, **kwargs: Any) -> Self:
        """Restore a run in a new env. Continue it with ``learn(remaining_steps, reset_num_timesteps=False)``."""
        return checkpoint.load_checkpoint(cls, folder, env, **kwargs)
