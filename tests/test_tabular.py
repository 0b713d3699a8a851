"""The tabular library: the paper's MDP, exact values, data collection and the learners."""

import dataclasses
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sb3_composite.errors import InputError
from sb3_composite.tabular import (
    ChainEnv,
    CompositeQLearning,
    ModelNStepQLearning,
    NStepQLearning,
    QLearning,
    ShiftedQLearning,
    Transitions,
    collect,
    exact_values,
)
from sb3_composite.tabular.experiment import chain_data

A, B, C = range(3)
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
gammas = st.sampled_from([0.0, 0.5, 0.9, 1.0])
horizons = st.integers(1, 4)


class TableEnv(gym.Env):
    """Plays the dynamics ``P`` from its lowest state."""

    def __init__(self, P):
        self.P = P
        self.observation_space = gym.spaces.Discrete(len(P), start=min(P))
        self.action_space = gym.spaces.Discrete(len(P[min(P)]), start=min(P[min(P)]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = min(self.P)
        return self.state, {}

    def step(self, action):
        outcomes = self.P[self.state][action]
        _, self.state, reward, terminated = outcomes[self.np_random.choice(len(outcomes), p=[o[0] for o in outcomes])]
        return self.state, reward, terminated, False, {}


def random_mdp(seed, n_states, n_actions):
    """Each action has three outcomes of probability 1/4, 1/4 and 1/2. One terminates, so gamma may be 1."""
    rng = np.random.default_rng(seed)

    def outcomes():
        return [
            (p, int(rng.integers(n_states)), rng.normal(), end)
            for p, end in zip([0.25, 0.25, 0.5], rng.permutation([True, False, False]), strict=True)
        ]

    return TableEnv({s: {a: outcomes() for a in range(n_actions)} for s in range(n_states)})


mdps = st.builds(random_mdp, st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 3))


def transitions(n_states, n_actions, rows):
    return Transitions(n_states, n_actions, *map(np.array, zip(*rows, strict=True)))


def every_outcome(env):
    """One-step episodes that hold each outcome of a ``random_mdp`` at exactly its probability."""
    rows = [
        (s, a, reward, s2, end, True)
        for s, by_action in env.P.items()
        for a, outcomes in by_action.items()
        for p, s2, reward, end in outcomes
        for _ in range(round(4 * p))
    ]
    return transitions(env.observation_space.n, env.action_space.n, rows)


# Oracles that follow the definitions, and share no code with the recursions under test.


def paths(env, policy, state, action, length):
    """Every trajectory of ``length`` steps: probability, rewards, and the last state or None if it ended."""
    for p, s2, reward, end in env.P[state][action]:
        if end or length == 1:
            yield p, [reward], None if end else s2
        else:
            for rest, rewards, last in paths(env, policy, s2, policy[s2], length - 1):
                yield p * rest, [reward, *rewards], last


def solve_q(env, policy, gamma):
    """The policy's Q, from its linear system."""
    shape = env.observation_space.n, env.action_space.n
    flow, rewards = np.zeros(shape + shape), np.zeros(shape)
    for s, a in np.ndindex(shape):
        for p, s2, reward, end in env.P[s][a]:
            rewards[s, a] += p * reward
            flow[s, a, s2, policy[s2]] += p * (not end)
    system = np.eye(rewards.size) - gamma * flow.reshape(rewards.size, -1)
    return np.linalg.solve(system, rewards.ravel()).reshape(shape)


@st.composite
def mdps_with_policy(draw):
    env = draw(mdps)
    return env, [draw(st.integers(0, int(env.action_space.n) - 1)) for _ in env.P]


class TestChain:
    @pytest.mark.filterwarnings("error")
    def test_passes_gymnasiums_checker(self):
        env = gym.make(EnvSpec("Chain-v0", entry_point=ChainEnv), horizon=6).unwrapped
        check_env(env)
        assert env.observation_space == gym.spaces.Discrete(6)

    @pytest.mark.parametrize(
        ("actions", "last_step"),
        [
            ([A], (1, -1, False)),
            ([B], (0, -2, False)),
            ([C], (2, -3, False)),
            ([C, B], (1, -2, False)),
            ([A, A, A, A], (4, -100, True)),
            ([A, A, C], (4, -30, True)),
            ([A, A, A, C], (5, -3, True)),
        ],
    )
    def test_dynamics(self, actions, last_step):
        env = ChainEnv(6)
        env.reset()
        assert [env.step(action) for action in actions][-1][:3] == last_step

    @pytest.mark.parametrize("horizon", [4, 20, 100])
    def test_only_optimal_policy_walks_then_jumps(self, horizon):
        exact = exact_values(ChainEnv(horizon))
        assert exact.q[0].max() == -horizon
        assert_array_equal(exact.best_actions[:-2], np.eye(3, dtype=bool)[[A] * (horizon - 3) + [C]])

    def test_parts_of_the_first_value(self):
        exact = exact_values(ChainEnv(20))
        assert_array_equal(exact.truncated[0, A], [-1, -2, -3, -4])
        assert_array_equal(exact.shifted[0, A], [-19, -18, -17, -16])


class TestExactValues:
    @quick
    @given(mdps_with_policy(), gammas, horizons)
    def test_theorem_1_truncated_is_the_sum_of_the_first_rewards(self, case, gamma, n):
        env, policy = case
        for (s, a, i), value in np.ndenumerate(exact_values(env, gamma, n, policy).truncated):
            walks = paths(env, policy, s, a, i + 1)
            expected = sum(p * gamma**t * reward for p, rewards, _ in walks for t, reward in enumerate(rewards))
            assert value == pytest.approx(expected, abs=1e-9)

    @quick
    @given(mdps_with_policy(), gammas, horizons)
    def test_theorem_2_shifted_is_the_discounted_later_value(self, case, gamma, n):
        env, policy = case
        q = solve_q(env, policy, gamma)
        for (s, a, i), value in np.ndenumerate(exact_values(env, gamma, n, policy).shifted):
            walks = paths(env, policy, s, a, i + 1)
            expected = sum(p * gamma ** (i + 1) * q[last, policy[last]] for p, _, last in walks if last is not None)
            assert value == pytest.approx(expected, abs=1e-9)

    @quick
    @given(mdps_with_policy(), gammas, horizons)
    def test_theorem_3_every_pair_sums_to_the_full_return(self, case, gamma, n):
        env, policy = case
        exact, q = exact_values(env, gamma, n, policy), solve_q(env, policy, gamma)
        assert_allclose(exact.q, q, atol=1e-9)
        assert_allclose(exact.truncated + exact.shifted, np.stack([q] * n, axis=-1), atol=1e-9)

    @quick
    @given(mdps_with_policy(), gammas)
    def test_no_policy_beats_the_default_one(self, case, gamma):
        env, other = case
        exact = exact_values(env, gamma)
        assert_allclose(exact.q, solve_q(env, exact.policy, gamma), atol=1e-9)
        assert (exact.q >= solve_q(env, other, gamma) - 1e-9).all()

    def test_cliff_walking_takes_thirteen_steps(self):
        assert exact_values(gym.make("CliffWalking-v1")).q[36].max() == -13

    def test_tied_actions_are_all_best(self):
        lake = exact_values(gym.make("FrozenLake-v1"), gamma=0.9)
        assert_array_equal(lake.best_actions[6], [True, False, True, False])  # A hole on either side.

    def test_endless_rewards_are_refused(self):
        with pytest.raises(InputError, match="smaller gamma"):
            exact_values(TableEnv({0: {0: [(1.0, 0, 1.0, False)]}}), gamma=1)


class TestCollect:
    def test_a_tenth_of_the_papers_actions_are_not_optimal_and_equally_either_other(self):
        data = chain_data(20, seed=0)
        offsets = (data.actions - exact_values(ChainEnv(20)).policy[data.states]) % 3
        assert_allclose(np.bincount(offsets) / len(data), [0.9, 0.05, 0.05], atol=0.006)
        assert (data.terminated | data.truncated).sum() == 1000

    def test_seed_decides_a_stochastic_envs_data(self):
        env = gym.make("FrozenLake-v1")
        first, again, other = (collect(env, 20, seed=seed).next_states.tolist() for seed in (1, 1, 2))
        assert first == again != other

    def test_endless_episodes_are_truncated(self):
        data = collect(ChainEnv(6), 2, [B] * 6, exploration=0, max_steps=3)
        assert data.truncated.tolist() == [False, False, True] * 2
        assert not data.terminated.any()

    def test_spaces_need_not_start_at_zero(self):
        end = [(1.0, 6, 1.0, True)]
        env = TableEnv({5: {-1: [(1.0, 5, -1.0, True)], 0: [(1.0, 6, 2.0, False)]}, 6: {-1: end, 0: end}})
        learner = QLearning(collect(env, 50, seed=0), learning_rate=1).learn(200)
        assert learner.q.tolist() == exact_values(env).q.tolist() == [[-1, 3], [1, 1]]


class TestUpdates:
    @quick
    @given(mdps, gammas, horizons)
    def test_composite_follows_equations_7_to_9(self, env, gamma, n):
        data = collect(env, 5, max_steps=3, seed=0)
        learner = CompositeQLearning(data, gamma=gamma, n=n, learning_rate=0.3, truncated_rate=0.2, shifted_rate=0.7)
        q, tr, sh = learner.q.copy(), learner.truncated.copy(), learner.shifted.copy()
        for t in np.arange(60) % len(data):
            s, a, r, s2 = data.states[t], data.actions[t], data.rewards[t], data.next_states[t]
            d, a2 = gamma * (not data.terminated[t]), q[s2].argmax()
            y_tr = r + d * np.r_[0, tr[s2, a2, :-1]]
            y_sh = d * np.r_[q[s2, a2], sh[s2, a2, :-1]]
            y_q = r + d * (tr[s2, a2, -1] + sh[s2, a2, -1])
            for table, rate, y in (q, 0.3, y_q), (tr, 0.2, y_tr), (sh, 0.7, y_sh):
                table[s, a] += rate * (y - table[s, a])
        learner.learn(23).learn(37)
        for actual, expected in (learner.q, q), (learner.truncated, tr), (learner.shifted, sh):
            assert_allclose(actual, expected, atol=1e-12)

    @quick
    @given(mdps, gammas, horizons)
    def test_the_papers_two_equivalences_to_q_learning(self, env, gamma, n):
        data, common = collect(env, 20, seed=0), {"gamma": gamma, "learning_rate": 0.1}
        expected = QLearning(data, **common).learn(300).q
        composite = CompositeQLearning(data, n=n, truncated_rate=0.1, shifted_rate=0.1, **common)
        assert_allclose(composite.learn(300).q, expected, atol=1e-9)
        assert_allclose(ShiftedQLearning(data, shifted_rate=1, **common).learn(300).q, expected, atol=1e-9)

    @pytest.mark.parametrize(
        ("terminated", "expected"),
        [(True, [1 + 1 + 1 + 12.5, 2 + 2 + 2, 4 + 4, 8, 16 + 50]), (False, [15.5, 6 + 12.5, 8 + 25, 8 + 50, 66])],
    )
    def test_stored_returns_stop_at_the_episodes_end_and_bootstrap_unless_it_terminated(self, terminated, expected):
        rows = [(s, 0, 2.0**s, s + 1, terminated and s == 3, not terminated and s == 3) for s in range(5)]
        learner = NStepQLearning(transitions(6, 1, rows), gamma=0.5, n=2, learning_rate=1)
        learner.q[:] = 100
        assert learner.learn(5).q[:5, 0].tolist() == expected

    def test_model_rollout_follows_the_greedy_policy_not_the_optimal_one(self):
        data = transitions(20, 3, [(0, A, -1.0, 1, False, False)])
        learner = ModelNStepQLearning(data, ChainEnv(20), gamma=0.5, n=2, learning_rate=1)
        learner.q[1, C], learner.q[3, B], learner.q[2, A] = 1, 1, 80
        assert learner.learn(1).q[0, A] == -1 - 3 / 2 - 2 / 4 + 80 / 8

    def test_seed_decides_the_model_rollouts(self):
        env = random_mdp(0, 4, 2)
        data = every_outcome(env)
        first, again, other = (ModelNStepQLearning(data, env, seed=s).learn(500).q.tolist() for s in (1, 1, 2))
        assert first == again != other

    def test_convergence_is_the_last_time_the_policy_became_optimal(self):
        gamble = {0: [(1.0, 1, 0.0, False)], 1: [(0.5, 1, 2.0, False), (0.5, 1, -1.0, False)]}
        env = TableEnv({0: gamble, 1: {0: [(1.0, 1, 0.0, True)], 1: [(0.5, 1, 2.0, True), (0.5, 1, -1.0, True)]}})
        best = exact_values(env).best_actions
        learner = QLearning(collect(env, 500, seed=0), learning_rate=0.3)  # Noisy enough to lose the policy again.
        optimal, reported = [], []
        for _ in range(300):
            optimal.append(best[[0, 1], learner.policy].all())
            reported.append(learner.converged_at(best))
            learner.learn(1)
        arrivals = [t for t in range(1, len(optimal)) if optimal[t] and not optimal[t - 1]]
        assert len(arrivals) > 1
        assert reported == [max(u for u in arrivals if u <= t) if now else None for t, now in enumerate(optimal)]

    def test_memory_does_not_grow_with_the_updates(self):
        learner = CompositeQLearning(chain_data(6, seed=0)).learn(1)
        tracemalloc.start()
        learner.learn(5e6)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert learner.updates == 5_000_001
        assert peak < 100_000


def assert_exact(learner, exact, atol, states=slice(None)):
    for name in ("q", "truncated", "shifted"):
        if hasattr(learner, name):
            table = getattr(learner, name)
            assert_allclose(table[states], getattr(exact, name)[states, ..., : table.shape[-1]], atol=atol, rtol=0)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda data, env, **kwargs: QLearning(data, **kwargs), id="q_learning"),
        pytest.param(lambda data, env, **kwargs: CompositeQLearning(data, shifted_rate=2e-3, **kwargs), id="composite"),
        pytest.param(lambda data, env, **kwargs: ShiftedQLearning(data, shifted_rate=2e-3, **kwargs), id="shifted"),
        pytest.param(lambda data, env, **kwargs: ModelNStepQLearning(data, env, seed=0, **kwargs), id="model_n_step"),
    ],
)
class TestEveryTableReachesItsExactValue:
    def test_on_the_chain(self, build):
        env = ChainEnv(10)
        assert_exact(build(chain_data(10, seed=0), env).learn(1e7), exact_values(env), atol=1e-6)

    @pytest.mark.parametrize("seed", range(3))
    def test_on_a_random_stochastic_mdp(self, build, seed):
        env = random_mdp(seed, 5, 3)
        learner = build(every_outcome(env), env, gamma=0.9, learning_rate=1e-4).learn(3e6)
        assert_exact(learner, exact_values(env, 0.9), atol=0.02)

    def test_on_slippery_frozen_lake(self, build, lake):
        env, data = lake
        learner = build(data, env, gamma=0.9).learn(5e6)
        optimal = exact_values(env, 0.9)
        assert_allclose(learner.q, optimal.q, atol=0.04)
        # The parts belong to the learner's own policy, which may break a near tie either way.
        assert_exact(learner, exact_values(env, 0.9, policy=learner.policy), atol=0.04)


@pytest.fixture(scope="module")
def lake():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.initial_state_distrib = np.full(16, 1 / 16)  # Random play from the corner seldom sees the goal.
    return env, collect(env, 30_000, seed=0)


def test_stored_n_step_returns_are_biased_by_exploration_alone():
    env = ChainEnv(20)
    exact = exact_values(env)
    off_policy = NStepQLearning(chain_data(20, seed=0)).learn(8e6)
    settled = off_policy.q[0, A]
    assert settled < -25
    assert off_policy.learn(8e6).q[0, A] == pytest.approx(settled, abs=0.2)
    assert off_policy.converged_at(exact.best_actions) is None

    on_policy = NStepQLearning(collect(env, 1, exact.policy, exploration=0), learning_rate=1)
    on_policy.q[:] = -1000  # So that it bootstraps from the actions that the data holds.
    assert on_policy.learn(1000).q[0, A] == -20


DATA = collect(ChainEnv(6), 2, seed=0)


def with_outcomes(outcomes):
    return TableEnv({0: {0: outcomes}})


def without_model():
    env = ChainEnv(6)
    del env.P
    return env


def with_small_space():
    env = ChainEnv(6)
    env.observation_space = gym.spaces.Discrete(2)
    return env


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChainEnv(3), "horizon .* at least 4, not 3"),
        (lambda: ChainEnv(6).step(3), "action must be"),
        (lambda: collect(gym.make("CartPole-v1"), 1), "Discrete observation_space"),
        (lambda: collect(with_small_space(), 1, [C, C], exploration=0), "observation 2, outside"),
        (lambda: collect(ChainEnv(6), 0), "episodes"),
        (lambda: collect(ChainEnv(6), 1, [A] * 5), "each of 6 states"),
        (lambda: collect(ChainEnv(6), 1, [3] * 6), "policy .* holds 3"),
        (lambda: collect(ChainEnv(6), 1, exploration=1.1), "exploration"),
        (lambda: collect(with_outcomes([(1.0, 0, np.nan, True)]), 1), "rewards must be finite"),
        (lambda: exact_values(without_model()), "has no P"),
        (lambda: exact_values(with_outcomes([(0.5, 0, 0.0, True)])), r"P\[0\]\[0\] .* sum to 1"),
        (lambda: exact_values(with_outcomes([])), "sum to 1"),
        (lambda: exact_values(with_outcomes([(1.0, 0, 0.0)])), r"reading P\[0\]\[0\]"),
        (lambda: exact_values(with_outcomes([(1.0, 1, 0.0, True)])), "next states in P .* holds 1"),
        (lambda: exact_values(ChainEnv(6), gamma=1.5), "gamma"),
        (lambda: dataclasses.replace(DATA, n_states=1), "states must hold indices from 0 to 0"),
        (lambda: dataclasses.replace(DATA, actions=DATA.actions + 0.5), "actions must hold integers"),
        (lambda: dataclasses.replace(DATA, rewards=DATA.rewards[1:]), "one length"),
        (lambda: QLearning(ChainEnv(6)), "data must be Transitions"),
        (lambda: QLearning(DATA, learning_rate=0), "learning_rate"),
        (lambda: QLearning(DATA).learn(1.5), "updates"),
        (lambda: QLearning(DATA).learn(float("nan")), "updates"),
        (lambda: QLearning(DATA).converged_at([A] * 6), "best_actions"),
        (lambda: CompositeQLearning(DATA, n=10**9), "n must be .* from 1 to 1000"),
        (lambda: CompositeQLearning(DATA, shifted_rate=float("nan")), "shifted_rate"),
        (lambda: ModelNStepQLearning(DATA, ChainEnv(7)), r"\(7, 3\), but the data has \(6, 3\)"),
        (lambda: NStepQLearning(transitions(2, 1, [(0, 0, 0.0, 1, False, False)] * 2)), "episodes in order"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call()
