"""What the zoo's ``ExperimentManager`` does differently for our algorithms. For all others it runs as it is."""

import copy
import functools
import io
import shutil
from collections import OrderedDict
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gymnasium.spaces import Dict, flatten_space
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_composite.common import checks
from sb3_composite.errors import InputError
from sb3_composite.zoo import ALGORITHMS, hyperparams
from sb3_composite.zoo.scripts import BEST_STATISTICS_DIRECTORY


def _read_hyperparameters(original: Callable, manager: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if _is_zoo_default(manager):
        manager.config = str(hyperparams.FOLDER / f"{manager.algo}.yml")
    # The zoo would let a trial and -params replace policy_kwargs whole, and would ignore trial 0.
    overrides = manager.custom_hyperparams or {}
    if manager.storage and manager.study_name and manager.trial_id is not None:
        trial = manager.load_trial(manager.storage, manager.study_name, manager.trial_id)
        overrides = hyperparams.merge_entries(trial, overrides)
    if "policy_kwargs" in overrides:
        reader = copy.copy(manager)
        reader.custom_hyperparams = reader.trial_id = None
        with redirect_stdout(io.StringIO()):
            merged = hyperparams.merge_entries(original(reader)[0], overrides)
        overrides = overrides | {"policy_kwargs": merged["policy_kwargs"]}
    manager.custom_hyperparams = overrides
    entry = hyperparams.validate_hyperparams(original(manager)[0], ALGORITHMS[manager.algo])
    if "n_timesteps" not in entry and manager.n_timesteps <= 0:
        raise InputError(f"{manager.config} gives no n_timesteps for {manager.env_name}. Add it, or pass -n.")
    manager.has_default_policy = "policy" not in entry
    entry = {"policy": "MlpPolicy", "n_timesteps": manager.n_timesteps} | entry
    if manager.continue_training:  # The agent holds the values of the preset that it was started with.
        entry.pop("preset", None)
    return entry, OrderedDict(sorted(entry.items()))


def _is_zoo_default(manager: Any) -> bool:
    """Whether the file is one that the zoo chose in its own folder, and that is not there."""
    import rl_zoo3

    config, zoo = Path(manager.config), Path(rl_zoo3.__file__).parent
    return not config.exists() and config.parent in (zoo / "hyperparams", zoo.parent / "hyperparams")


class BestStatisticsCallback(CallbackList):
    """Keeps the ``VecNormalize`` statistics that the zoo saves with ``best_model.zip`` and later overwrites."""

    def __init__(self, save_statistics: BaseCallback, config_directory: str) -> None:
        super().__init__([save_statistics])
        self.config_directory = Path(config_directory)

    def _on_step(self) -> bool:
        source, should_continue = self.config_directory, super()._on_step()
        shutil.copytree(source, source.parent / BEST_STATISTICS_DIRECTORY / source.name, dirs_exist_ok=True)
        return should_continue


def _adapt_to_env(original: Callable, manager: Any, entry: Any, saved: Any, env: Any) -> dict[str, Any]:
    """Extends ``_preprocess_action_noise``, the one method that sees both the entry and the env."""
    checks.check_action_space(env.action_space)
    if entry["policy"] == "MlpPolicy" and isinstance(env.observation_space, Dict):
        entry["policy"] = saved["policy"] = "MultiInputPolicy"
    elif getattr(manager, "has_default_policy", False) and is_image_space(env.observation_space):
        entry["policy"] = saved["policy"] = "CnnPolicy"
    if not manager.normalize and (normalizer := unwrap_vec_normalize(env)) is not None and manager.continue_training:
        # -i has loaded the agent's statistics. The zoo saves them, and enjoy loads them, only if the entry says so.
        manager.normalize = True
        saved["normalize"] = repr({"norm_obs": normalizer.norm_obs, "norm_reward": normalizer.norm_reward})
    for callback in manager.callbacks:
        if manager.normalize and isinstance(getattr(callback, "callback_on_new_best", None), BaseCallback):
            callback.callback_on_new_best = BestStatisticsCallback(callback.callback_on_new_best, manager.params_path)
    # The zoo sizes the noise by the first axis of the action space alone.
    return original(manager, entry, saved, SimpleNamespace(action_space=flatten_space(env.action_space)))


def _run_trial(original: Callable, manager: Any, trial: Any) -> float:
    trial.zoo_arguments = manager._hyperparams  # The zoo does not pass them to the sampler.
    return original(manager, trial)


EXTENSIONS: dict[str, Callable] = {
    "read_hyperparameters": _read_hyperparameters,
    "_preprocess_action_noise": _adapt_to_env,
    "objective": _run_trial,
}


def extend(manager_class: type, originals: dict[str, Callable]) -> None:
    def extended(original: Callable, extension: Callable) -> Callable:
        @functools.wraps(original)
        def method(manager: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = functools.partial(extension, original) if manager.algo in ALGORITHMS else original
            return chosen(manager, *args, **kwargs)

        return method

    for name, extension in EXTENSIONS.items():
        setattr(manager_class, name, extended(originals[name], extension))
