"""The protocol of Section 5.1: which learners run, on what data and for how long."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sb3_composite.tabular.chain import ChainEnv
from sb3_composite.tabular.data import Transitions, collect
from sb3_composite.tabular.exact import exact_values
from sb3_composite.tabular.learners import (
    CompositeQLearning,
    ModelNStepQLearning,
    NStepQLearning,
    QLearning,
    ShiftedQLearning,
)

EPISODES = 1000
EXPLORATION = 0.1
BUDGET = 20_000  # Updates per run, divided by K squared.
FIGURE_HORIZON = 20
CURVE_POINTS = 200


@dataclass(frozen=True)
class Method:
    """A learner with its rates. ``build`` takes the data, the env and the seed."""

    name: str
    label: str
    build: Callable[[Transitions, ChainEnv, int], QLearning]


def _composite(truncated: float, shifted: float) -> Method:
    return Method(
        "composite" if (truncated, shifted) == (1e-3, 1e-2) else f"composite_tr{truncated:g}_sh{shifted:g}",
        "Composite Q-learning",
        lambda data, env, seed: CompositeQLearning(data, truncated_rate=truncated, shifted_rate=shifted),
    )


def _shifted(rate: float) -> Method:
    return Method(
        "shifted" if rate == 1e-2 else f"shifted_sh{rate:g}",
        "Shifted Q-learning",
        lambda data, env, seed: ShiftedQLearning(data, shifted_rate=rate),
    )


Q_LEARNING = Method("q_learning", "Q-learning", lambda data, env, seed: QLearning(data))
# The rates of Figures 3 and 4.
COMPOSITE_BY_SHIFTED_RATE = {rate: _composite(1e-3, rate) for rate in (1e-3, 1e-2, 1e-1, 1.0)}
SHIFTED_BY_SHIFTED_RATE = {rate: _shifted(rate) for rate in COMPOSITE_BY_SHIFTED_RATE}
COMPOSITE_BY_TRUNCATED_RATE = {rate: _composite(rate, 1e-3) for rate in (1e-3, 1e-2, 1e-1)}
COMPOSITE = COMPOSITE_BY_SHIFTED_RATE[1e-2]
# The methods of Figure 2b.
COMPARED = (
    Q_LEARNING,
    COMPOSITE,
    SHIFTED_BY_SHIFTED_RATE[1e-2],
    Method("n_step", "n-step, stored episodes", lambda data, env, seed: NStepQLearning(data)),
    Method("model_n_step", "n-step, true model", lambda data, env, seed: ModelNStepQLearning(data, env, seed=seed)),
)
METHODS = {
    method.name: method
    for method in (
        *COMPARED,
        *COMPOSITE_BY_SHIFTED_RATE.values(),
        *COMPOSITE_BY_TRUNCATED_RATE.values(),
        *SHIFTED_BY_SHIFTED_RATE.values(),
    )
}


@dataclass(frozen=True, eq=False)
class Run:
    """
    One method on one data set.

    :param updates: When the greedy policy became optimal for good, or None if it did not.
    :param curves: For each table's name, its entry for the start state and action a at each of the plan's checkpoints.
    """

    horizon: int
    method: str
    seed: int
    updates: int | None
    curves: dict[str, np.ndarray]


@dataclass(frozen=True)
class Plan:
    """Q-learning and Composite Q-learning at every horizon, and all the other methods at the figures' horizon."""

    horizons: Sequence[int]
    seeds: int
    budget: int = BUDGET

    @property
    def figure_horizon(self) -> int:
        """The paper's K = 20, or the nearest on offer."""
        return min(self.horizons, key=lambda horizon: abs(horizon - FIGURE_HORIZON))

    @property
    def total_updates(self) -> int:
        return self.seeds * sum(len(self.methods(horizon)) * self.updates(horizon) for horizon in self.horizons)

    def methods(self, horizon: int) -> list[Method]:
        return list(METHODS.values()) if horizon == self.figure_horizon else [Q_LEARNING, COMPOSITE]

    def updates(self, horizon: int) -> int:
        return self.budget * horizon**2

    def checkpoints(self, horizon: int) -> np.ndarray:
        return np.linspace(0, self.updates(horizon), CURVE_POINTS + 1).astype(np.int64)


def chain_data(horizon: int, seed: int) -> Transitions:
    """The paper's batch: episodes of the optimal policy with a share of non-optimal actions."""
    env = ChainEnv(horizon)
    return collect(env, EPISODES, exact_values(env).policy, EXPLORATION, max_steps=5 * horizon, seed=seed)


def run_data_set(plan: Plan, horizon: int, seed: int, advance: Callable[[int], None]) -> list[Run]:
    """Train each of the plan's methods on the same batch, telling ``advance`` how many updates were just made."""
    env, data = ChainEnv(horizon), chain_data(horizon, seed)
    best_actions = exact_values(env).best_actions
    runs = []
    for method in plan.methods(horizon):
        learner = method.build(data, env, seed)
        tables = ("q", "truncated", "shifted") if method is COMPOSITE else ("q",)
        points: dict[str, list] = {table: [] for table in tables}
        for updates in np.diff(plan.checkpoints(horizon), prepend=0).tolist():
            learner.learn(updates)
            advance(updates)
            for table in tables:
                points[table].append(getattr(learner, table)[0, 0].copy())
        curves = {table: np.array(values) for table, values in points.items()}
        runs.append(Run(horizon, method.name, seed, learner.converged_at(best_actions), curves))
    return runs
