"""Composite Q-learning and its four baselines. They differ only in the target that Q moves towards."""

from typing import NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sb3_composite.errors import InputError
from sb3_composite.tabular.checks import MAX_N, fraction, whole
from sb3_composite.tabular.data import Transitions
from sb3_composite.tabular.loop import compile_loop
from sb3_composite.tabular.model import read_model

SelfLearner = TypeVar("SelfLearner", bound="QLearning")

_CHUNK = 2**20  # Compiled code cannot be interrupted, so it returns to Python after this many updates.


class _Steps(NamedTuple):
    """What the loop sweeps. The discount is 0 where the episode terminated."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    discounts: np.ndarray


class QLearning:
    """
    Q-learning on a fixed batch. Tables start at zero; an update takes the next transition, in order and cyclically.

    :param data: The batch.
    :param gamma: The discount factor.
    :param learning_rate: The step size for Q.
    """

    def __init__(self, data: Transitions, *, gamma: float = 1.0, learning_rate: float = 1e-3) -> None:
        if not isinstance(data, Transitions):
            raise InputError(f"data must be Transitions, as collect(env, ...) returns, not {type(data).__name__}.")
        self._gamma = fraction("gamma", gamma, allow_zero=True)
        self._rate = fraction("learning_rate", learning_rate)
        self._steps = _Steps(data.states, data.actions, data.rewards, data.next_states, self._gamma * ~data.terminated)
        self._q = np.zeros((data.n_states, data.n_actions))
        self._dropped_at = np.zeros(self._q.shape, dtype=np.int64)  # When each action last ceased to be greedy.
        self._context: tuple = ()
        self._updates = 0
        self._loop = compile_loop(self._target)

    @staticmethod
    def _target(q: np.ndarray, greedy: np.ndarray, s: int, a: int, r: float, s2: int, d: float, ctx: tuple) -> float:
        return r + d * q[s2, greedy[s2]]

    @property
    def q(self) -> np.ndarray:
        """The full Q, ``(states, actions)``."""
        return self._q

    @property
    def policy(self) -> np.ndarray:
        """The greedy action in each state; the first of equals."""
        return self._q.argmax(axis=1)

    @property
    def updates(self) -> int:
        """The number of updates so far."""
        return self._updates

    def learn(self: SelfLearner, updates: float) -> SelfLearner:
        """Make this many more updates, going on from where the last call stopped."""
        end = self._updates + whole("updates", updates, 0, 10**15)
        greedy = self.policy.astype(np.uint32)
        while self._updates < end:
            stop = min(self._updates + _CHUNK, end)
            self._loop(self._q, greedy, self._dropped_at, self._rate, self._steps, self._context, self._updates, stop)
            self._updates = stop
        return self

    def converged_at(self, best_actions: ArrayLike) -> int | None:
        """
        The number of updates after which the greedy policy has stayed optimal, or None if it is not optimal now.

        Only the states in which the data acts count, so terminal and unreachable ones do not.

        :param best_actions: Which actions are optimal, ``(states, actions)``; see ``ExactValues.best_actions``.
        """
        best = np.asarray(best_actions)
        if best.shape != self._q.shape or best.dtype != bool:
            raise InputError(f"best_actions must be booleans of shape {self._q.shape}, not {best.dtype} {best.shape}.")
        seen = np.unique(self._steps.states)
        if not best[seen, self.policy[seen]].all():
            return None
        return int(self._dropped_at[~best].max(initial=0))


class CompositeQLearning(QLearning):
    """
    Composite Q-learning (Equations 7 to 9): Q bootstraps from the sum of a Truncated and a Shifted table.

    :param n: The number of Truncated tables, and of Shifted ones.
    :param truncated_rate: The step size for the Truncated tables.
    :param shifted_rate: The step size for the Shifted tables.
    """

    def __init__(
        self,
        data: Transitions,
        *,
        gamma: float = 1.0,
        n: int = 4,
        learning_rate: float = 1e-3,
        truncated_rate: float = 1e-3,
        shifted_rate: float = 1e-2,
    ) -> None:
        super().__init__(data, gamma=gamma, learning_rate=learning_rate)
        self._truncated, self._shifted = np.zeros((2, *self._q.shape, whole("n", n, 1, MAX_N)))
        rates = fraction("truncated_rate", truncated_rate), fraction("shifted_rate", shifted_rate)
        self._context = (self._truncated, self._shifted, *rates)

    @staticmethod
    def _target(q: np.ndarray, greedy: np.ndarray, s: int, a: int, r: float, s2: int, d: float, ctx: tuple) -> float:
        truncated, shifted, truncated_rate, shifted_rate = ctx
        a2 = greedy[s2]
        # What the next table bootstraps from. Each entry is read before it is written, since (s2, a2) may be (s, a).
        head, tail = 0.0, q[s2, a2]
        for i in range(truncated.shape[2]):
            y_truncated, y_shifted = r + d * head, d * tail
            head, tail = truncated[s2, a2, i], shifted[s2, a2, i]
            truncated[s, a, i] += truncated_rate * (y_truncated - truncated[s, a, i])
            shifted[s, a, i] += shifted_rate * (y_shifted - shifted[s, a, i])
        return r + d * (head + tail)

    @property
    def truncated(self) -> np.ndarray:
        """``(states, actions, n)``; index i estimates the first i + 1 rewards of the greedy policy."""
        return self._truncated

    @property
    def shifted(self) -> np.ndarray:
        """``(states, actions, n)``; index i estimates all the rewards after the first i + 1."""
        return self._shifted


class ShiftedQLearning(QLearning):
    """
    Q moves towards the reward plus a one-step Shifted table. With ``shifted_rate=1`` this is Q-learning.

    :param shifted_rate: The step size for the Shifted table.
    """

    def __init__(
        self, data: Transitions, *, gamma: float = 1.0, learning_rate: float = 1e-3, shifted_rate: float = 1e-2
    ) -> None:
        super().__init__(data, gamma=gamma, learning_rate=learning_rate)
        self._shifted = np.zeros((*self._q.shape, 1))
        self._context = (self._shifted, fraction("shifted_rate", shifted_rate))

    @staticmethod
    def _target(q: np.ndarray, greedy: np.ndarray, s: int, a: int, r: float, s2: int, d: float, ctx: tuple) -> float:
        shifted, shifted_rate = ctx
        shifted[s, a, 0] += shifted_rate * (d * q[s2, greedy[s2]] - shifted[s, a, 0])
        return r + shifted[s, a, 0]

    @property
    def shifted(self) -> np.ndarray:
        """``(states, actions, 1)``; estimates all the rewards after the first."""
        return self._shifted


class NStepQLearning(QLearning):
    """
    Q-learning on n-step returns along the stored episodes. Biased: they hold the exploratory actions' rewards.

    :param n: How many rewards follow the transition's own before the bootstrap, unless the episode ends first.
    """

    def __init__(self, data: Transitions, *, gamma: float = 1.0, n: int = 4, learning_rate: float = 1e-3) -> None:
        super().__init__(data, gamma=gamma, learning_rate=learning_rate)
        ends = data.terminated | data.truncated
        ends[-1] = True
        jumps = np.flatnonzero(~ends[:-1] & (data.next_states[:-1] != data.states[1:]))
        if jumps.size:
            raise InputError(
                f"n-step returns need episodes in order, but transition {jumps[0]} neither ends one nor leads to the "
                "state of the next. Mark the last step of each episode as terminated or truncated."
            )
        last = np.arange(len(data))  # The last step in each return so far.
        returns, discounts = data.rewards.copy(), self._steps.discounts.copy()
        for _ in range(whole("n", n, 1, MAX_N)):
            going = ~ends[last]
            last[going] += 1
            returns[going] += discounts[going] * data.rewards[last[going]]
            discounts[going] *= self._steps.discounts[last[going]]
        self._steps = _Steps(data.states, data.actions, returns, data.next_states[last], discounts)


class ModelNStepQLearning(QLearning):
    """
    Q-learning on n-step returns along rollouts of the greedy policy, sampled from the true model.

    :param env: The env whose ``unwrapped.P`` lists the dynamics.
    :param n: How many imagined rewards follow the transition's own before the bootstrap.
    :param seed: Seeds the rollouts.
    """

    def __init__(
        self,
        data: Transitions,
        env: gym.Env,
        *,
        gamma: float = 1.0,
        n: int = 4,
        learning_rate: float = 1e-3,
        seed: int | None = None,
    ) -> None:
        super().__init__(data, gamma=gamma, learning_rate=learning_rate)
        model = read_model(env)
        if model.first.shape != self._q.shape:
            raise InputError(f"The env has (states, actions) = {model.first.shape}, but the data has {self._q.shape}.")
        discounts = self._gamma * ~model.terminated
        self._context = (model, discounts, whole("n", n, 1, MAX_N), np.random.default_rng(seed))

    @staticmethod
    def _target(q: np.ndarray, greedy: np.ndarray, s: int, a: int, r: float, s2: int, d: float, ctx: tuple) -> float:
        model, discounts, n, rng = ctx
        total, discount, state = r, d, s2
        for _ in range(n):
            outcome, last = model.first[state, greedy[state]], model.last[state, greedy[state]]
            if outcome < last:
                draw = rng.random()
                while outcome < last and draw >= model.probabilities[outcome]:
                    draw -= model.probabilities[outcome]
                    outcome += 1
            total += discount * model.rewards[outcome]
            discount *= discounts[outcome]
            state = model.next_states[outcome]
        return total + discount * q[state, greedy[state]]
