"""Exact Q, Truncated and Shifted values by dynamic programming."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_composite.errors import InputError
from sb3_composite.tabular.checks import MAX_N, fraction, policy_table, whole
from sb3_composite.tabular.model import read_model

MAX_ITERATIONS = 100_000
TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False)
class ExactValues:
    """
    The values of a deterministic policy.

    :param policy: The action in each state.
    :param q: The full return, ``(states, actions)``.
    :param truncated: ``(states, actions, n)``; index i holds the first i + 1 rewards.
    :param shifted: ``(states, actions, n)``; index i holds all the rewards after those.
    """

    policy: np.ndarray
    q: np.ndarray
    truncated: np.ndarray
    shifted: np.ndarray

    @property
    def best_actions(self) -> np.ndarray:
        """Which actions maximise ``q`` up to rounding, ``(states, actions)``."""
        return np.isclose(self.q, self.q.max(axis=1, keepdims=True), rtol=1e-9, atol=1e-11 * np.abs(self.q).max())


def exact_values(env: gym.Env, gamma: float = 1.0, n: int = 4, policy: ArrayLike | None = None) -> ExactValues:
    """
    Compute Q by value iteration, then its Truncated and Shifted parts by the recursions of Theorems 1 and 2.

    :param env: An env with discrete states and actions whose ``unwrapped.P`` lists its dynamics.
    :param gamma: The discount factor.
    :param n: The number of Truncated tables, and of Shifted ones.
    :param policy: The action in each state. By default an optimal policy.
    """
    gamma, n = fraction("gamma", gamma, allow_zero=True), whole("n", n, 1, MAX_N)
    model = read_model(env)
    fixed = None if policy is None else policy_table(policy, *model.first.shape)
    reward = model.expect(model.rewards)
    discounts = gamma * ~model.terminated

    def bootstrap(table: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return model.expect(discounts * table[model.next_states, actions[model.next_states]])

    q = reward
    for _ in range(MAX_ITERATIONS):
        actions = q.argmax(axis=1) if fixed is None else fixed.astype(np.intp)
        q, previous = reward + bootstrap(q, actions), q
        if np.abs(q - previous).max() <= TOLERANCE * np.abs(q).max():
            break
    else:
        raise InputError(
            f"The values did not settle in {MAX_ITERATIONS:,} iterations with gamma={gamma}: "
            "the policy collects rewards for ever, or nearly so. Use a smaller gamma."
        )

    truncated, shifted = [reward], [bootstrap(q, actions)]
    for _ in range(n - 1):
        truncated.append(reward + bootstrap(truncated[-1], actions))
        shifted.append(bootstrap(shifted[-1], actions))
    return ExactValues(actions, q, np.stack(truncated, axis=-1), np.stack(shifted, axis=-1))
