"""Exploration noise: its check, and drawing it from a model's own generator."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)

from sb3_composite.data.global_generator import seed_global_generator
from sb3_composite.errors import InputError


def make_gaussian_noise(n_actions: int, std: float) -> ActionNoise:
    return NormalActionNoise(np.zeros(n_actions), np.full(n_actions, std))


def draw_noise(noise: ActionNoise, generator: np.random.Generator) -> np.ndarray:
    """``noise()``, with ``generator`` as its source of randomness."""
    if type(noise) is NormalActionNoise and np.shape(noise._mu) == np.shape(noise._sigma):
        return np.asarray(noise._mu + noise._sigma * generator.standard_normal(np.shape(noise._mu)), noise._dtype)
    if type(noise) is VectorizedActionNoise:
        return np.array([draw_noise(each, generator) for each in noise.noises])
    with seed_global_generator(generator):
        return np.asarray(noise())


def check_action_noise(noise: Any, n_actions: int, n_envs: int, default_std: float) -> ActionNoise | None:
    """Gaussian noise for ``"default"``, or else the user's, for ``n_envs`` envs."""
    if noise is None:
        return None
    if isinstance(noise, str) and noise == "default":
        noise = make_gaussian_noise(n_actions, default_std)
    if not isinstance(noise, ActionNoise):
        raise InputError(f"action_noise must be an SB3 ActionNoise, None or 'default', not {noise!r}.")
    single = noise.base_noise if isinstance(noise, VectorizedActionNoise) else noise
    sample = draw_noise(copy.deepcopy(single), np.random.default_rng(0))
    # Ornstein-Uhlenbeck noise draws one number for each entry of its mean, whatever the shape of sigma.
    n_drawn = np.size(single._mu) if isinstance(single, OrnsteinUhlenbeckActionNoise) else sample.size
    if n_drawn != n_actions or not np.isfinite(sample).all():
        raise InputError(
            f"action_noise={single!r} must draw one finite number for each of the {n_actions} actions. "
            f"Give its mean and sigma the shape ({n_actions},)."
        )
    if isinstance(noise, VectorizedActionNoise) and noise.n_envs == n_envs:
        return noise
    return single if n_envs == 1 else VectorizedActionNoise(single, n_envs)
