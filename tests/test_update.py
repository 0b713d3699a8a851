"""The shared update, against stock TD3's and against plain PyTorch."""

import numpy as np
import pytest
import torch as th
from envs import Random, box
from helpers import get_weights, make_small_model
from stable_baselines3 import TD3
from stable_baselines3.common.buffers import ReplayBuffer
from torch import nn

from sb3_composite import MVETD3, CompositeTD3, TD3Delta
from sb3_composite.backends.base import Backend
from sb3_composite.common.policies import LeakyCriticTD3Policy
from sb3_composite.composite_td3 import MlpPolicy
from sb3_composite.composite_td3.losses import METHOD, CompositeHyperparameters
from sb3_composite.data.batch import FIELDS, RowLayout, Sample
from sb3_composite.data.buffers import PackedReplayBuffer
from sb3_composite.data.sampling import gather_windows
from sb3_composite.training.learner import Learner


def pair_weights(model, stock):
    return zip(model.policy.parameters(), stock.policy.parameters(), strict=True)


@pytest.mark.parametrize(
    ("n_critics", "width", "n_steps"), [(1, 16, 1), (2, 16, 1), (3, 16, 1), (2, 160, 1), (2, 16, 3)]
)
def test_with_one_discount_the_update_is_stock_td3s(n_critics, width, n_steps):
    kwargs = {"policy_kwargs": {"n_critics": n_critics, "net_arch": [width] * 2}, "gradient_steps": 0, "tau": 0.1}
    model = make_small_model(TD3Delta, Random(), gammas=[0.99], n_steps=n_steps, **kwargs).learn(205)
    stock = make_small_model(TD3, Random(), LeakyCriticTD3Policy, n_steps=n_steps, **kwargs).learn(205)
    for name in FIELDS:
        getattr(stock.replay_buffer, name)[:] = getattr(model.replay_buffer, name)
    stock.policy.load_from_vector(before := get_weights(model).copy())
    before = before.copy()
    for step in range(8):
        starts = np.random.default_rng(step).integers(205, size=100)
        stock.replay_buffer.sample = lambda *_, starts=starts, **__: stock.replay_buffer._get_samples(starts)
        sample = gather_windows(model.replay_buffer, starts, n_steps)
        th.manual_seed(step)
        sample.tensors["noise"] = th.empty(100, 2, 1).normal_(0, 0.2)
        model.sample_windows = lambda *_, sample=sample: sample
        model.train(1, 100)
        th.manual_seed(step)
        stock.train(1, 100)
    assert np.abs(get_weights(model) - before).max() > 5e-3
    for actual, expected in pair_weights(model, stock):
        th.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_a_learner_needs_neither_a_model_nor_an_env():
    policy = MlpPolicy(box(3), box(2), lambda _: 1e-2, net_arch=[16], horizon=2)
    learner, layout = Learner(policy, METHOD.losses, Backend(th.device("cpu"))), RowLayout(3, 2)
    rows = th.rand(32, 1, layout.width)
    layout.split(rows)["dones"][:], layout.split(rows)["timeouts"][:], layout.split(rows)["rewards"][:] = 1, 0, 2
    sample = Sample({"rows": rows, "noise": th.zeros(32, 2, 1)}, layout)
    learner.train([(sample, ("critic",))] * 300, CompositeHyperparameters())
    assert policy.critic.q1_forward(rows[:, 0, :3], rows[:, 0, 3:5]).detach().numpy() == pytest.approx(2, abs=0.1)


def test_the_actors_step_computes_no_gradient_for_the_critic(algo):
    model = make_small_model(algo, gradient_steps=0).learn(30)
    model.get_learner().train([(model.sample_windows(8), ("actor",))], model.get_hyperparameters())
    assert all(weight.grad is None for weight in model.critic.parameters())
    assert all(weight.grad.any() for weight in model.actor.parameters())


@pytest.mark.parametrize(
    ("kwargs", "depths"),
    [
        ({"net_arch": [8] * 4}, (2, 3)),
        ({"net_arch": [8] * 3}, (1, 2)),
        ({"net_arch": [8] * 2}, (1, 1)),
        ({"net_arch": [8]}, (1, 1)),
        ({"net_arch": []}, (0, 0)),
        ({"net_arch": [8] * 2, "shallow": True}, (2, 2)),
    ],
)
def test_which_layers_the_heads_read(kwargs, depths):
    critic = make_small_model(CompositeTD3, horizon=1, policy_kwargs=kwargs).critic
    hidden = [layer.weight for layer in critic.q_networks[0].layers]
    for column, depth in enumerate([len(hidden), *depths]):
        critic.zero_grad()
        critic.compute_heads(th.ones(1, 3), th.ones(1, 1)).values[..., column].sum().backward()
        assert [bool(weight.grad.any()) for weight in hidden] == [index < depth for index in range(len(hidden))]


def test_the_defaults_are_the_papers(algo):
    model = algo("MlpPolicy", "Hopper-v5")
    assert (model.learning_rate, model.tau, model.gamma, model.batch_size) == (1e-3, 0.005, 0.99, 100)
    assert (model.buffer_size, model.learning_starts, model.policy_delay) == (1_000_000, 100, 2)
    assert model.action_noise._sigma.tolist() == [0.15] * 3
    assert model.actor.net_arch == [400, 300] and isinstance(model.actor.mu[1], nn.ReLU)
    assert model.critic.widths[1:] == [500] * (4 if algo is CompositeTD3 else 2)
    assert isinstance(model.critic.q_networks[0].activations[0], nn.LeakyReLU)
    if algo is CompositeTD3:
        assert (model.horizon, model.beta) == (50, 1e-4)
        assert algo("MlpPolicy", "Hopper-v5", policy_kwargs={"shallow": True}).critic.widths[1:] == [500, 500]
    if algo is MVETD3:
        assert model.horizon == 3 and [layer.out_features for layer in model.dynamics.net[::2]] == [500, 500, 13]


def test_one_activation_sets_all_networks(algo):
    modules = {
        type(module) for module in make_small_model(algo, policy_kwargs={"activation_fn": nn.ELU}).policy.modules()
    }
    assert nn.ELU in modules and not modules & {nn.ReLU, nn.LeakyReLU}


def test_mves_model_can_start_before_the_agent():
    fresh, model = (make_small_model(MVETD3, learning_starts=50, model_learning_starts=30) for _ in range(2))
    model.learn(50)
    assert next(iter(model.dynamics.optimizer.state.values()))["step"] == 20
    assert np.array_equal(model.critic.parameters_to_vector(), fresh.critic.parameters_to_vector())


def test_the_packed_buffer_holds_what_sb3s_holds():
    def filled(buffer_class):
        model = make_small_model(
            TD3Delta, "Hopper-v5", buffer_size=1100, learning_starts=2000, replay_buffer_class=buffer_class
        )
        model.env.envs[0].env._max_episode_steps = 20
        return model.learn(1200).replay_buffer

    packed, stock = filled(None), filled(ReplayBuffer)
    assert type(packed) is PackedReplayBuffer and 0 < stock.timeouts.sum() < stock.dones.sum()
    for name in ("observations", "actions", "next_observations", "rewards", "dones", "timeouts", "pos", "full"):
        np.testing.assert_array_equal(getattr(packed, name), np.float32(getattr(stock, name)))
    for actual, expected in zip(*(each._get_samples(np.arange(1100))[:5] for each in (packed, stock)), strict=True):
        assert th.equal(actual, expected.float())
