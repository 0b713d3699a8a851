"""A fixed batch of experience, and its collection from an env."""

from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_composite.errors import InputError
from sb3_composite.tabular.checks import discrete_spaces, finite, fraction, indices, policy_table, whole

_ROW = np.dtype(
    [
        ("states", np.int64),
        ("actions", np.int64),
        ("rewards", np.float64),
        ("next_states", np.int64),
        ("terminated", np.bool_),
        ("truncated", np.bool_),
    ]
)


@dataclass(frozen=True, eq=False)
class Transitions:
    """
    Episodes laid end to end, one entry for each step. The arrays are checked, copied and made read-only.

    States and actions count from 0. ``terminated`` and ``truncated`` mean what they do in Gymnasium: either ends an
    episode, and only ``terminated`` stops the bootstrap.
    """

    n_states: int
    n_actions: int
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def __post_init__(self) -> None:
        for name in ("n_states", "n_actions"):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1, 2**31))
        shapes = {name: np.shape(getattr(self, name)) for name in _ROW.names or ()}
        if set(shapes.values()) != {(np.size(self.states),)} or not np.size(self.states):
            raise InputError(f"Transitions must be non-empty 1-D arrays of one length, but their shapes are {shapes}.")
        columns = {
            "states": indices("states", self.states, self.n_states),
            "actions": indices("actions", self.actions, self.n_actions),
            "rewards": finite("rewards", self.rewards),
            "next_states": indices("next_states", self.next_states, self.n_states),
            "terminated": np.array(self.terminated, dtype=bool),
            "truncated": np.array(self.truncated, dtype=bool),
        }
        for name, column in columns.items():
            column.flags.writeable = False
            object.__setattr__(self, name, column)

    def __len__(self) -> int:
        return len(self.states)


def collect(
    env: gym.Env,
    episodes: int,
    policy: ArrayLike | None = None,
    exploration: float = 0.1,
    max_steps: int = 1000,
    seed: int | None = None,
) -> Transitions:
    """
    Play episodes and keep their transitions.

    :param env: An env with discrete states and actions.
    :param episodes: How many episodes to play.
    :param policy: The action in each state. By default every action is uniformly random.
    :param exploration: The probability of replacing the policy's action with a uniformly chosen *other* one.
    :param max_steps: Episodes are truncated at this length.
    :param seed: Seeds the env and the choice of actions.
    """
    states, actions = discrete_spaces(env)
    episodes, max_steps = whole("episodes", episodes, 1), whole("max_steps", max_steps, 1)
    exploration = fraction("exploration", exploration, allow_zero=True)
    table = None if policy is None else policy_table(policy, len(states), len(actions)).tolist()
    rng = np.random.default_rng(seed)
    # Given the same seed, the env would draw the very numbers that choose the actions.
    env_seed = int(rng.integers(2**63))

    def choose(state: int) -> int:
        if table is None:
            return int(rng.integers(len(actions)))
        if len(actions) > 1 and rng.random() < exploration:
            return (table[state] + int(rng.integers(1, len(actions)))) % len(actions)
        return table[state]

    def index(observation: int) -> int:
        if not states.start <= observation < states.stop:
            raise InputError(f"{env} returned the observation {observation}, outside {env.observation_space}.")
        return int(observation) - states.start

    def play() -> Iterator[tuple]:
        for episode in range(episodes):
            state = index(env.reset(seed=None if episode else env_seed)[0])
            for step in range(1, max_steps + 1):
                action = choose(state)
                observation, reward, terminated, truncated, _ = env.step(actions[action])
                next_state = index(observation)
                yield state, action, reward, next_state, terminated, truncated or step == max_steps
                if terminated or truncated:
                    break
                state = next_state

    rows = np.fromiter(play(), dtype=_ROW)
    return Transitions(len(states), len(actions), **{name: rows[name] for name in _ROW.names or ()})
