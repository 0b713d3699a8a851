"""Keeps a model and its ``VecNormalize`` consistent."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite.errors import InputError


def list_statistics(env: VecNormalize | None) -> list[RunningMeanStd]:
    """Those of the observations, if it normalizes them, and then that of the returns."""
    if env is None:
        return []
    observed = env.obs_rms if env.norm_obs else {}
    return [*(observed.values() if isinstance(observed, dict) else [observed]), env.ret_rms]


def describe_normalization(env: VecNormalize | None) -> dict[str, Any]:
    """What it normalizes, and whether it has seen more than a reset."""
    if env is None or not (env.norm_obs or env.norm_reward):
        return {}
    is_fitted = bool(list_statistics(env)[0].count > env.num_envs + 1)
    return {"norm_obs": env.norm_obs, "norm_reward": env.norm_reward, "fitted": is_fitted}


def check_normalization(env: VecNormalize | None, trained_with: dict[str, Any] | None, space: spaces.Space) -> None:
    """Refuse a ``VecNormalize`` that differs from the description ``trained_with``, or that lies inside a wrapper that
    reshapes the observations into ``space``."""
    current = describe_normalization(env)
    if trained_with is not None and current not in (trained_with, trained_with and trained_with | {"fitted": True}):
        raise InputError(
            f"The model was trained with VecNormalize set as {trained_with or 'absent'}, and this env has "
            f"{current or 'none'}. Continue with the env as it was; VecNormalize.load() restores the statistics."
        )
    if env is not None and (inner := get_obs_shape(env.observation_space)) != (outer := get_obs_shape(space)):
        raise InputError(
            f"VecNormalize sees observations of shape {inner} and the model {outer}, but the buffer stores the former. "
            "Put VecNormalize outside VecFrameStack and VecTransposeImage. In a zoo entry with frame_stack or images, "
            "remove normalize; policy_kwargs has normalize_observations and normalize_rewards in its place."
        )
