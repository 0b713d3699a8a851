"""The paper's equations against values worked out by hand, and as properties."""

import math

import numpy as np
import pytest
import torch as th
from envs import Random, box
from helpers import make_small_model
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_composite import MVETD3, CompositeTD3, TD3Delta, targets
from sb3_composite.data.batch import Batch

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)
reward_lists = st.lists(st.floats(-10, 10), min_size=2, max_size=12)
discounts = st.floats(0, 1)


def t(*values):
    return th.tensor(values, dtype=th.float32)


def assert_close(actual, expected):
    th.testing.assert_close(actual.detach(), th.as_tensor(expected, dtype=actual.dtype), atol=1e-5, rtol=1e-5)


# Row 1 goes on, or was cut off by a time limit; row 2 terminated.
REWARD, CONTINUES, ONE_STEP = t([1], [2]), t([1], [0]), t([1], [1])
TRUNCATED, SHIFTED, Q = t([2, 4, 6], [1, 1, 1]), t([10, 8, 4], [1, 1, 1]), t([12], [1])
CASES = [
    (targets.compute_truncated_targets, (REWARD, CONTINUES / 2, ONE_STEP, TRUNCATED), [[1, 2, 3], [2, 2, 2]]),
    (targets.compute_truncated_targets, (REWARD, CONTINUES / 2, ONE_STEP, TRUNCATED[:, :1]), [[1], [2]]),
    (targets.compute_shifted_targets, (REWARD, CONTINUES / 2, ONE_STEP, Q, SHIFTED), [[6, 5, 4], [0, 0, 0]]),
    (targets.compute_shifted_targets, (REWARD, CONTINUES / 2, ONE_STEP, Q, SHIFTED[:, :1]), [[6], [0]]),
    (targets.compute_composite_target, (REWARD, CONTINUES / 2, TRUNCATED, SHIFTED), [[6], [2]]),
    (targets.compute_pair_penalty, (Q, TRUNCATED, SHIFTED), (0 + 0 + 4 + 1 + 1 + 1) / 6),
    (targets.compute_pair_entropy, (t([1, 2]), t([0, 3])), 0.5 * math.log(2 * math.pi * math.e * 4)),
    # 1 + 0.25 * 2; 0.25 * 2 + 0.5 * 4; 0.25 * (2 + 4) + 0.75 * 6
    (
        targets.compute_delta_targets,
        (REWARD, CONTINUES * t(0.25, 0.5, 0.75), TRUNCATED.cumsum(dim=1), t(0.25, 0.5, 0.75)),
        [[1.5, 2.5, 6], [2, 0, 0]],
    ),
    # Windows of at most two steps with gamma = 0.5: one with the rewards 1 and 4, and one that ends after the reward 2.
    (targets.compute_partial_returns, (t([1, 4], [2, 0]), th.tensor(0.5)), [[1, 3], [2, 2]]),
    (
        targets.compute_truncated_targets,
        (t([1, 3], [2, 2]), t([0.25], [0.5]), t([2], [1]), TRUNCATED),
        [[1, 3, 3.5], [2, 2.5, 2.5]],
    ),
    (
        targets.compute_shifted_targets,
        (t([1, 3], [2, 2]), t([0.25], [0.5]), t([2], [1]), Q, SHIFTED),
        [[5, 3, 2.5], [0.5, 0.5, 0.5]],
    ),
    (
        lambda *heads: th.stack(targets.select_by_lowest_sum(*heads)),
        (t([1, 5], [2, 0]), t([4, 0], [1, 9])),
        [[2, 5], [1, 0]],
    ),
    (targets.compute_td_loss, (t([[1], [3]], [[0], [0]]), t([1], [1]), t([2], [0.5])), (0 + 2 + 2 + 0.5) / 2),
    # The returns are 1 + 8/2, 1 + 2/2 + 4/4 and 1 + 2/2 + 4/4 + 16/8; the second rollout ends at its second step.
    (
        targets.compute_value_expansion_target,
        (t([1, 2, 4], [1, 2, 4]), t([0.5, 0.5, 0.5], [0.5, 0, 0.5]), t([8, 4, 16], [8, 4, 16])),
        [[(5 + 3 + 5) / 3], [(5 + 2 + 2) / 3]],
    ),
    (targets.compute_td_loss, (t([[1, 2], [3, 4]], [[0, 0], [0, 0]]), t([1, 1], [1, 1])), (0 + 1 + 4 + 9) / 4 + 1),
    (
        lambda action, noise: targets.smooth_actions(action, noise, 0.5),
        (t(0, 0.8, 0.1), t(-2, 0.4, 0.2)),
        [-0.5, 1, 0.3],
    ),
]


@pytest.mark.parametrize(("function", "arguments", "expected"), CASES)
def test_by_hand_eagerly_mapped_and_compiled(function, arguments, expected):
    assert_close(function(*arguments), expected)
    assert_close(th.vmap(function)(*(th.stack([argument] * 2) for argument in arguments)), [expected] * 2)
    assert_close(th.compile(function, fullgraph=True, backend="aot_eager")(*arguments), expected)


def test_the_papers_discount_schedule():
    assert targets.make_discount_schedule(0.99) == [0, 0.5, 0.75, 0.875, 0.9375, 0.96875, 0.984375, 0.99]
    assert targets.make_discount_schedule(0.75) == [0, 0.5, 0.75]
    assert targets.make_discount_schedule(0) == [0]


@pytest.mark.parametrize("horizon", [1, 3])
def test_entropy_is_finite_where_the_pairs_agree(horizon):
    heads = th.ones(4, horizon, requires_grad=True)
    entropy = targets.compute_pair_entropy(heads, heads)
    assert entropy.isfinite() and th.autograd.grad(entropy, heads)[0].isfinite().all()


def sum_discounted(rewards, gamma, start=0, stop=None):
    return sum(gamma**step * reward for step, reward in list(enumerate(rewards))[start:stop])


def make_window(rewards, length, padding):
    """The rewards of a window that has ended ``padding`` steps before the longest, and its length."""
    length = min(length, len(rewards))
    return th.tensor([rewards[:length] + [0] * padding], dtype=th.float64), length


@seeded
@given(reward_lists, discounts, st.integers(1, 15), st.integers(1, 6), st.integers(0, 3))
def test_true_values_are_a_fixed_point_of_the_composite_targets(rewards, gamma, horizon, length, padding):
    def compute_heads(rewards):
        steps = range(1, horizon + 1)
        truncated = [sum_discounted(rewards, gamma, 0, n) for n in steps]
        shifted = [sum_discounted(rewards, gamma, n) for n in steps]
        return [th.tensor([part], dtype=th.float64) for part in ([sum_discounted(rewards, gamma)], truncated, shifted)]

    window, length = make_window(rewards, length, padding)
    (q, truncated, shifted), (next_q, next_truncated, next_shifted) = map(compute_heads, (rewards, rewards[length:]))
    returns, lengths = targets.compute_partial_returns(window, gamma), th.tensor([[length]], dtype=th.float64)
    discount = gamma**lengths
    assert_close(targets.compute_truncated_targets(returns, discount, lengths, next_truncated), truncated)
    assert_close(targets.compute_shifted_targets(returns, discount, lengths, next_q, next_shifted), shifted)
    assert_close(targets.compute_composite_target(returns, discount, next_truncated, next_shifted), q)
    assert_close(targets.compute_pair_penalty(q, truncated, shifted), 0)


@seeded
@given(
    reward_lists,
    st.lists(discounts, min_size=1, max_size=8, unique=True).map(sorted),
    st.integers(1, 6),
    st.integers(0, 3),
)
def test_true_differences_are_a_fixed_point_of_the_delta_targets(rewards, gammas, length, padding):
    def compute_values(rewards):
        return th.tensor([[sum_discounted(rewards, gamma) for gamma in gammas]], dtype=th.float64)

    (window, length), schedule = make_window(rewards, length, padding), th.tensor(gammas, dtype=th.float64)
    actual = targets.compute_delta_targets(window, schedule**length, compute_values(rewards[length:]), schedule)
    assert_close(actual, np.diff(compute_values(rewards), prepend=0))


@seeded
@given(reward_lists, discounts, st.integers(1, 12))
def test_value_expansion_along_a_true_model_gives_the_true_value(rewards, gamma, length):
    rollout = rewards[:length]
    values = [sum_discounted(rewards[step + 1 :], gamma) for step in range(len(rollout))]
    arguments = (th.tensor([part], dtype=th.float64) for part in (rollout, [gamma] * len(rollout), values))
    assert_close(targets.compute_value_expansion_target(*arguments), [[sum_discounted(rewards, gamma)]])


# The same through the algorithms, whose networks are set to output constants.


def set_outputs(layer, values):
    with th.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(th.as_tensor(values, dtype=th.float32).reshape(layer.bias.shape))


def make_constant_model(algo, n_critics, **kwargs):
    return make_small_model(algo, Random(box(1), box(1)), gamma=0.5, policy_kwargs={"n_critics": n_critics}, **kwargs)


def make_two_transitions(model):
    zeros = th.zeros(2, 1)
    noise = th.zeros(2, 1, model.n_target_actions)
    return Batch(zeros, zeros, REWARD, ONE_STEP, zeros + 3, CONTINUES, zeros + 3, CONTINUES, noise)


def compute_targets(model, batch):
    return model.method.compute_targets(model.policy, batch, model.get_hyperparameters())


def compute_loss(model, name, batch):
    return model.method.losses[name](model.policy, batch, model.get_hyperparameters())


def set_heads(critic, name, values):
    for network, own_values in zip(critic.q_networks, values, strict=True):
        set_outputs(network.heads[name], own_values)


def make_composite_model(n_critics, **kwargs):
    model = make_constant_model(CompositeTD3, n_critics, horizon=2, **kwargs)
    set_heads(model.critic_target, "q", [[12], [10], [8]][:n_critics])
    set_heads(model.critic_target, "truncated", [[2, 6], [4, 4], [0, 8]][:n_critics])
    set_heads(model.critic_target, "shifted", [[8, 2], [6, 8], [8, 0]][:n_critics])
    set_heads(model.critic, "q", [[2]] * n_critics)
    set_heads(model.critic, "truncated", [[1, 2]] * n_critics)
    set_heads(model.critic, "shifted", [[0, 3]] * n_critics)
    return model


@pytest.mark.parametrize(
    ("n_critics", "first_row", "squared_errors"),
    [(1, [5, 1, 2, 6, 4], 46), (2, [4, 1, 2, 5, 3], 29), (3, [3, 1, 1, 4, 3], 18)],
)
def test_composite_takes_the_minimum_head_by_head(n_critics, first_row, squared_errors):
    model = make_composite_model(n_critics, beta=0.1)
    assert_close(compute_targets(model, make_two_transitions(model)), [first_row, [2, 2, 2, 0, 0]])
    # The second row's squared errors add up to 10. The pairs, 1 and 5, miss Q = 2 by 1 and 3.
    assert_close(
        compute_loss(model, "critic", make_two_transitions(model)), n_critics * ((squared_errors + 10) / 10 + 0.1 * 5)
    )


def test_composite_with_horizon_one():
    model = make_constant_model(CompositeTD3, 2, horizon=1)
    for head, values in (("q", [8, 6]), ("truncated", [1, 2]), ("shifted", [4, 3])):
        set_heads(model.critic_target, head, values)
    assert_close(compute_targets(model, make_two_transitions(model)), [[3, 1, 3], [2, 2, 0]])


@pytest.mark.parametrize(
    ("kwargs", "gradient"),
    [
        ({"beta": 1}, [-2, -1, 3, -1, 3]),
        # The pairs 1 and 5 have the variance 4, and the entropy's gradient is (pair - 3) / (2 * 4).
        ({"regularizer": "entropy"}, [0, -0.002 / 4, 0.002 / 4, 0.001 / 4, -0.001 / 4]),
    ],
)
def test_regularizer_gradients(kwargs, gradient):
    heads = t([[2, 1, 2, 0, 3]], [[2, 1, 2, 0, 3]]).requires_grad_()
    model = make_composite_model(2, **kwargs)
    regularization = model.method.compute_regularization(model.critic.split_values(heads), model.get_hyperparameters())
    (2 * regularization).backward()
    th.testing.assert_close(heads.grad, t([gradient], [gradient]), atol=1e-8, rtol=1e-4)


@pytest.mark.parametrize(("n_critics", "first_row"), [(1, [1, 4]), (2, [1, 3]), (3, [1, 2])])
def test_delta_takes_the_minimum_before_the_sum(n_critics, first_row):
    model = make_constant_model(TD3Delta, n_critics)
    set_heads(model.critic_target, "q", [[2, 6], [4, 4], [0, 8]][:n_critics])
    set_heads(model.critic, "q", [[1, 2]] + [[0, 0]] * (n_critics - 1))
    batch = make_two_transitions(model)
    assert_close(compute_targets(model, batch), [first_row, [2, 0]])
    assert_close(
        compute_loss(model, "critic", batch),
        ((first_row[1] - 2) ** 2 + 5 + (n_critics - 1) * (first_row[1] ** 2 + 5)) / 4,
    )
    assert_close(compute_loss(model, "actor", batch), -3)


@pytest.mark.parametrize("n_critics", [1, 2, 3])
@pytest.mark.parametrize(
    ("horizon", "predict_termination", "target"),
    # The model pays 4 a step and goes on with a probability of 1/4; Q' is 8.
    [(1, False, (5 + 5) / 2), (1, True, (5 + 3.5) / 2), (2, True, (5 + 3.5 + 3.3125) / 3)],
)
def test_mve_by_hand(n_critics, horizon, predict_termination, target):
    model = make_constant_model(MVETD3, n_critics, horizon=horizon, predict_termination=predict_termination)
    set_heads(model.critic_target, "q", [9, 10, 8][-n_critics:])
    set_heads(model.critic, "q", [2] * n_critics)
    set_outputs(model.dynamics.net[-1], [1, 4, math.log(3)])
    batch = make_two_transitions(model)
    assert_close(compute_targets(model, batch), [[target], [2]])
    assert_close(compute_loss(model, "critic", batch), n_critics * (target - 2) ** 2 / 2)
    cross_entropy = -(math.log(1 / 4) + math.log(3 / 4)) / 2
    assert_close(compute_loss(model, "dynamics", batch), (4 + 9 + 4 + 4) / 4 + predict_termination * cross_entropy)


def test_mve_rolls_the_smoothed_target_policy_out_from_the_real_next_state():
    model = make_small_model(
        MVETD3, Random(box(1), box(1)), gamma=0.5, horizon=1, predict_termination=False, policy_kwargs={"net_arch": []}
    )
    set_outputs(model.actor_target.mu[0], [0])
    set_outputs(model.dynamics.net[0], [0, 0, 0])
    set_heads(model.critic_target, "q", [0, 0])
    model.dynamics.net[0].weight.data[:2] = t([0, 4], [1, 0])  # The state moves by 4a, and pays its old value.
    for network in model.critic_target.q_networks:
        network.heads["q"].weight.data[:] = t([1, 10])  # Q' = s + 10a
    batch = make_two_transitions(model)._replace(noise=t([[0.25, -2]], [[0, 0]]))
    # s' = 3 and a' = 0.25; then s'' = 4, and a'' is the noise, clipped to -0.5.
    assert_close(compute_targets(model, batch), [[((1 + 5.5 / 2) + (1 + 3 / 2 - 1 / 4)) / 2], [2]])


def test_composite_takes_the_minimum_by_pair():
    model = make_composite_model(3, target_minimum="sum")
    # The lowest pairs are the third critic's 0 + 8 at head 1 and the first critic's 6 + 2 at head 2.
    assert_close(compute_targets(model, make_two_transitions(model)), [[5, 1, 1, 4, 4], [2, 2, 2, 0, 0]])


def test_delta_takes_the_minimum_of_each_discounts_value():
    model = make_constant_model(TD3Delta, 2, target_minimum="sum")
    set_heads(model.critic_target, "q", [[2, 6], [4, 2]])
    assert_close(compute_targets(model, make_two_transitions(model)), [[1, 3], [2, 0]])


@pytest.mark.parametrize(
    ("kwargs", "expected"), [({}, -1), ({"actor_q": "mean"}, -3), ({"preactivation_coef": 0.5}, -1 + 0.5 * 20**2)]
)
def test_actor_loss_options(kwargs, expected):
    model = make_constant_model(TD3Delta, 2, gammas=[0.5], **kwargs)
    set_heads(model.critic, "q", [1, 5])
    set_outputs(model.actor.mu[-2], [20])  # Saturated: the pre-activation cannot be recovered from the action.
    assert_close(compute_loss(model, "actor", make_two_transitions(model)), expected)


@pytest.mark.parametrize(("source", "action"), [("target", -0.5), ("online", 0.5)])
def test_source_of_target_actions(source, action):
    model = make_small_model(
        TD3Delta, Random(box(1), box(1)), gammas=[0.5], target_actions=source, policy_kwargs={"net_arch": []}
    )
    set_outputs(model.actor.mu[0], [math.atanh(0.5)])
    set_outputs(model.actor_target.mu[0], [math.atanh(-0.5)])
    set_heads(model.critic_target, "q", [0, 0])
    for network in model.critic_target.q_networks:
        network.heads["q"].weight.data[:] = t([0, 1])  # Q' = a
    assert_close(compute_targets(model, make_two_transitions(model)), [[1 + 0.5 * action], [2]])


def test_output_scale_and_state_change_head():
    policy_kwargs = {"output_scale": 10, "state_change_head": True}
    model = make_small_model(
        TD3Delta, Random(box(1), box(1)), gammas=[0.5], state_change_coef=3, policy_kwargs=policy_kwargs
    )
    set_heads(model.critic_target, "q", [0.4, 0.6])
    set_heads(model.critic, "q", [0.2, 0.2])
    set_heads(model.critic, "state_change", [1, 3])
    # The targets are 3 and 2 against Q = 2. The state changes by 3, which the first critic misses by 2.
    assert_close(compute_loss(model, "critic", make_two_transitions(model)), 2 * 0.5 + 3 * 2**2)


def test_residual_critic():
    policy_kwargs = {"net_arch": [4, 4, 4], "residual": True, "layer_norm": True}
    critic = make_small_model(TD3Delta, gammas=[0.5], policy_kwargs=policy_kwargs).critic
    inputs, network = th.randn(5, 4), critic.q_networks[0]
    hidden, total = inputs, 0
    for layer in network.layers:
        total = total + layer(hidden)
        hidden = th.nn.functional.leaky_relu(th.layer_norm(total, [4]))
    assert_close(critic.q1_forward(inputs[:, :3], inputs[:, 3:]), network.heads["q"](hidden).detach())
