"""Through ``learn`` and ``predict_values`` alone."""

import numpy as np
import pytest
from envs import Ring
from helpers import make_small_model
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_composite import MVETD3, CompositeTD3, TD3Delta

GAMMA = 0.8


def compute_true_values(ends, gamma, start=0, stop=200):
    """For each state, the discounted rewards of the steps from ``start`` to ``stop``."""
    return [
        sum(gamma**k * Ring.REWARDS[(state + k) % 4] for k in range(start, stop) if not ends or state + k < 4)
        for state in range(4)
    ]


def train_on_ring(algo, ends, n_steps=1, **kwargs):
    kwargs |= {
        "gamma": GAMMA,
        "tau": 0.2,
        "policy_delay": 1,
        "batch_size": 64,
        "learning_rate": lambda left: 1e-2 * left,
    }
    return make_small_model(
        algo, Ring(ends), policy_kwargs={"net_arch": {"pi": [], "qf": [32] * 2}}, n_steps=n_steps, **kwargs
    ).learn(1200)


@pytest.mark.parametrize("ends", [True, False], ids=["terminates", "time limit"])
@pytest.mark.parametrize(("n_steps", "horizon"), [(1, 5), (2, 5), (3, 5), (5, 3)])
def test_every_head_converges_to_its_true_value(algo, ends, n_steps, horizon):
    model = train_on_ring(algo, ends, n_steps=n_steps, **({"horizon": horizon} if algo is CompositeTD3 else {}))
    for critic in (0, 1):
        values = model.predict_values(np.eye(4), critic=critic)
        expected = {"q": compute_true_values(ends, GAMMA)}
        if algo is CompositeTD3:
            expected["truncated"] = [compute_true_values(ends, GAMMA, 0, n) for n in range(1, horizon + 1)]
            expected["shifted"] = [compute_true_values(ends, GAMMA, n) for n in range(1, horizon + 1)]
        if algo is TD3Delta:
            expected["by_discount"] = [compute_true_values(ends, gamma) for gamma in (0, 0.5, 0.75, GAMMA)]
        assert vars(values).keys() == expected.keys()
        for name, truth in expected.items():
            np.testing.assert_allclose(getattr(values, name), np.transpose(truth), atol=0.03, err_msg=name)


def test_the_papers_mve_collects_reward_beyond_the_end():
    model = train_on_ring(MVETD3, ends=True, predict_termination=False)
    assert np.abs(model.predict_values(np.eye(4)).q - compute_true_values(True, GAMMA)).max() > 0.2


def test_it_learns_pendulum(algo):
    depth = 3 if algo is CompositeTD3 else 2
    net_arch = {"pi": [64, 64], "qf": [64] * depth}
    kwargs = {"gamma": 0.98, "tau": 0.02, "learning_starts": 1000, "policy_kwargs": {"net_arch": net_arch}}
    kwargs |= {"horizon": 5} if algo is CompositeTD3 else {}
    model = algo("MlpPolicy", "Pendulum-v1", seed=0, device="cpu", **kwargs).learn(1.2e4)
    model.env.seed(1)
    assert evaluate_policy(model, model.env, 20)[0] > -250
