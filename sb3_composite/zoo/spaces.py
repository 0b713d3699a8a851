"""What ``-optimize`` searches: ranges around the tuned preset. A trial changes only the values that it names."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.noise import NormalActionNoise

from sb3_composite.data.sampling import has_custom_sampling
from sb3_composite.zoo.hyperparams import merge_entries

HER_KEYS = ("n_sampled_goal", "goal_selection_strategy")


def suggest_entry(trial: Any, algo: str, allows_windows: bool = True, uses_her: bool = False) -> dict[str, Any]:
    """Draw an Optuna trial's values, and return them as overrides of an entry of a hyperparameter file.

    :param allows_windows: Whether the replay buffer supports ``n_steps`` above 1.
    """
    trial.suggest_float("one_minus_gamma", 0.002, 0.05, log=True)
    trial.suggest_float("learning_rate", 2e-4, 3e-3, log=True)
    trial.suggest_float("actor_learning_rate", 1e-4, 1e-3, log=True)
    trial.suggest_float("tau", 0.005, 0.1, log=True)
    trial.suggest_float("noise_std", 0.05, 0.4)
    trial.suggest_int("log2_batch_size", 6, 9)
    trial.suggest_categorical("width", [64, 128, 256, 500])
    trial.suggest_int("critic_depth", 2, 4)
    if allows_windows:
        trial.suggest_int("n_steps", 1, 5)
    if algo == "composite_td3":
        trial.suggest_int("horizon", 4, 100, log=True)
    elif algo == "mve_td3":
        trial.suggest_int("horizon", 1, 5)
    if uses_her:
        trial.suggest_int("n_sampled_goal", 1, 5)
        trial.suggest_categorical("goal_selection_strategy", ["final", "episode", "future"])
    return make_entry(trial.params)


def make_entry(params: dict[str, Any]) -> dict[str, Any]:
    """A stored trial's values as overrides of an entry, for ``--trial-id``."""
    entry = dict(params)
    entry["gamma"] = 1 - entry.pop("one_minus_gamma")
    if "log2_batch_size" in entry:
        entry["batch_size"] = 2 ** entry.pop("log2_batch_size")
    width = entry.pop("width")
    entry["policy_kwargs"] = {"net_arch": {"pi": [width] * 2, "qf": [width] * entry.pop("critic_depth", 2)}}
    if "layer_norm" in entry:  # Trials that an earlier release stored.
        entry["policy_kwargs"]["layer_norm"] = entry.pop("layer_norm")
    if HER_KEYS[0] in entry:
        entry["replay_buffer_kwargs"] = {key: entry.pop(key) for key in HER_KEYS}
    return entry


def make_sampler(algo: str) -> Callable[..., dict[str, Any]]:
    """The function that the zoo calls for each trial of ``algo``; it returns arguments for the constructor."""

    def sample_arguments(trial: Any, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        base = getattr(trial, "zoo_arguments", {})
        buffer_class, uses_her = base.get("replay_buffer_class"), additional_args["using_her_replay_buffer"]
        allows_windows = not (base.get("optimize_memory_usage") or (buffer_class and has_custom_sampling(buffer_class)))
        arguments = merge_entries(base, suggest_entry(trial, algo, allows_windows, uses_her))
        std = arguments.pop("noise_std")
        if base.get("action_noise", "default") is not None:
            noise_class: Any = type(base["action_noise"]) if "action_noise" in base else NormalActionNoise
            arguments["action_noise"] = noise_class(np.zeros(n_actions), np.full(n_actions, std))
        if uses_her:
            arguments["replay_buffer_kwargs"] = additional_args["her_kwargs"] | arguments["replay_buffer_kwargs"]
        return arguments

    return sample_arguments
