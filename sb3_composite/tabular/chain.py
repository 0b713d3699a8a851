"""The MDP of the paper's Figure 2a."""

from typing import Any

import gymnasium as gym

from sb3_composite.errors import InputError
from sb3_composite.tabular.checks import whole

MIN_HORIZON = 4

#: Move, reward, and reward for stepping into the trap (which b cannot do), of the actions a, b and c.
_ACTIONS = ((+1, -1.0, -100.0), (-1, -2.0, None), (+2, -3.0, -30.0))


class ChainEnv(gym.Env):
    """
    A chain of K states that starts at 0. State K-2 is a trap and K-1 the goal; both end the episode.

    Action a (0) moves one state on, b (1) one back and c (2) two on. The optimal policy takes a and jumps the trap
    with c, for a return of -K. As in Gymnasium's toy-text envs, ``P[state][action]`` lists the outcomes
    ``(probability, next_state, reward, terminated)``.

    :param horizon: The number of states, K.
    """

    def __init__(self, horizon: int = 20) -> None:
        self.horizon = whole("horizon", horizon, MIN_HORIZON)
        self.observation_space = gym.spaces.Discrete(self.horizon)
        self.action_space = gym.spaces.Discrete(len(_ACTIONS))
        self.P = {
            state: {action: [self._outcome(state, action)] for action in range(len(_ACTIONS))}
            for state in range(self.horizon)
        }
        self._state = 0

    def _outcome(self, state: int, action: int) -> tuple[float, int, float, bool]:
        trap = self.horizon - 2
        if state >= trap:
            return 1.0, state, 0.0, True
        move, reward, trap_reward = _ACTIONS[action]
        next_state = max(state + move, 0)
        if next_state == trap and trap_reward is not None:
            reward = trap_reward
        return 1.0, next_state, reward, next_state >= trap

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(len(_ACTIONS)):
            raise InputError(f"action must be 0 (a), 1 (b) or 2 (c), not {action!r}.")
        _, self._state, reward, terminated = self.P[self._state][int(action)][0]
        return self._state, reward, terminated, False, {}
