"""Env wrappers for studies."""

from typing import SupportsFloat

import gymnasium as gym

from sb3_composite.common import checks


class RewardNoise(gym.RewardWrapper):
    """Adds Gaussian noise of deviation ``std`` to each reward, from the env's own seeded generator.

    The zoo puts its ``Monitor`` inside such wrappers, so the returns that it reports are free of the noise.
    """

    def __init__(self, env: gym.Env, std: float = 1.0) -> None:
        super().__init__(env)
        self.std = checks.check_non_negative("std", std)

    def reward(self, reward: SupportsFloat) -> float:
        return float(reward) + self.np_random.normal(scale=self.std)
