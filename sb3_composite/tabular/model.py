"""The true dynamics of an env, as flat arrays."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from sb3_composite.errors import InputError
from sb3_composite.tabular.checks import discrete_spaces, finite, indices


class Model(NamedTuple):
    """Every outcome of every action. Those of ``(s, a)`` are entries ``first[s, a]`` to ``last[s, a]``."""

    first: np.ndarray
    last: np.ndarray
    probabilities: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray

    def expect(self, per_outcome: np.ndarray) -> np.ndarray:
        """The mean over outcomes for each state and action."""
        return np.add.reduceat(self.probabilities * per_outcome, self.first.ravel()).reshape(self.first.shape)


def read_model(env: gym.Env) -> Model:
    """Read and check ``env.unwrapped.P``."""
    states, actions = discrete_spaces(env)
    table = getattr(env.unwrapped, "P", None)
    layout = "env.unwrapped.P[state][action], a list of (probability, next_state, reward, terminated)"
    if table is None:
        raise InputError(f"Exact values and model rollouts need {layout}, but {env} has no P.")
    rows, counts = [], []
    for state in states:
        for action in actions:
            try:
                outcomes = [(float(p), s - states.start, float(r), bool(end)) for p, s, r, end in table[state][action]]
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"Expected {layout}, but reading P[{state}][{action}] gave {error!r}.") from error
            chances = [outcome[0] for outcome in outcomes]
            if not abs(sum(chances) - 1) <= 1e-6 or min(chances) < 0:
                raise InputError(f"The probabilities in P[{state}][{action}] must be >= 0 and sum to 1: {chances}.")
            rows += outcomes
            counts.append(len(outcomes))
    probabilities, next_states, rewards, terminated = zip(*rows, strict=True)
    ends = np.cumsum(counts)
    return Model(
        first=(ends - counts).astype(np.uint32).reshape(len(states), len(actions)),
        last=(ends - 1).astype(np.uint32).reshape(len(states), len(actions)),
        probabilities=np.array(probabilities),
        next_states=indices("The next states in P", next_states, len(states)),
        rewards=finite("The rewards in P", rewards),
        terminated=np.array(terminated),
    )
