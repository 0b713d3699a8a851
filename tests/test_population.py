"""From the same weights, batches and noise, agents trained as a population match agents trained alone."""

import numpy as np
import pytest
import torch as th
from envs import Random
from helpers import assert_same_weights, make_small_model, read_returns, run_python

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.backends.recorded import RecordedBackend
from sb3_composite.common.population import get_vectorization_error
from sb3_composite.data.batch import Sample
from sb3_composite.training.population import PopulationLearner, get_agent_state


def get_state(model):
    return get_agent_state(model.policy, model.method.losses)


def train_both_ways(algo, corrupt=lambda samples: None, by_agent=({}, {}, {}), **kwargs):
    template, *agents = (
        make_small_model(algo, Random(), seed=seed, gradient_steps=0, **kwargs | own).learn(50)
        for seed, own in enumerate([{}, *by_agent])
    )
    state = {name: th.stack([get_state(agent)[name].detach() for agent in agents]) for name in get_state(template)}
    population = PopulationLearner(template.policy, template.method.losses, RecordedBackend(template.device), state)
    optimizers = [agent.get_learner().get_optimizers().values() for agent in agents]
    rates = np.transpose([[group["lr"] for each in own for group in each.param_groups] for own in optimizers]).tolist()
    for step in range(10):
        names = tuple(name for name in template.method.losses if name != "actor" or step % 2)
        samples = [agent.sample_windows(100) for agent in agents]
        for agent, sample in zip(agents, samples, strict=True):
            agent.get_learner().train([(sample, names)], agent.get_hyperparameters())
        corrupt(samples)
        tensors = {name: th.stack([sample.tensors[name] for sample in samples]) for name in samples[0].tensors}
        hyperparameters = [agent.get_hyperparameters() for agent in agents]
        population.train_agents([(Sample(tensors, samples[0].layout), names)], hyperparameters, rates)
    population.write_back()
    return agents, [{name: stack[index] for name, stack in state.items()} for index in range(3)], population.overflow


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"policy_kwargs": {"net_arch": [130, 130], "layer_norm": True, "n_critics": 3}},
        {"preset": "tuned"},
        {"n_steps": 2, "by_agent": [{"tau": 0.5}, {"gamma": 0.988, "learning_rate": 3e-3}, {"target_noise_clip": 0.1}]},
    ],
    ids=["paper", "wide", "tuned", "different coefficients"],
)
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_together_equals_alone(algo, kwargs):
    agents, states, overflow = train_both_ways(algo, **kwargs)
    assert not overflow.any()
    for agent, state in zip(agents, states, strict=True):
        th.testing.assert_close(state, get_state(agent), atol=5e-5, rtol=1e-4)


def test_one_agents_divergence_harms_no_other(algo):
    agents, states, overflow = train_both_ways(algo, lambda samples: samples[1].tensors["rows"].fill_(th.inf))
    assert overflow.bool().tolist() == [False, True, False]
    for index in (0, 2):
        th.testing.assert_close(states[index], get_state(agents[index]), atol=5e-5, rtol=1e-4)


def test_what_cannot_be_vectorized_is_named():
    assert get_vectorization_error(make_small_model(TD3Delta, preset="tuned")) is None
    assert "train_freq" in get_vectorization_error(make_small_model(TD3Delta, train_freq=2))
    assert "optimizer" in get_vectorization_error(
        make_small_model(TD3Delta, policy_kwargs={"optimizer_class": th.optim.SGD})
    )
    assert "Dropout" in get_vectorization_error(
        make_small_model(TD3Delta, policy_kwargs={"activation_fn": th.nn.Dropout})
    )


# While the file "stop" exists, an env sends SIGTERM to the process that serves the population at its 250th step.
STUDY_MODULE = """
import multiprocessing, os, signal
import gymnasium as gym
import torch as th

class StopOnce(gym.Wrapper):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        if self.step_count == 250 and os.path.exists("stop"):
            os.remove("stop")
            os.kill(multiprocessing.parent_process().pid, signal.SIGTERM)
        return super().step(action)

hyperparams = {"default": dict(
    preset="tuned", learning_starts=50, batch_size=16, learning_rate="lin_1e-3",
    env_wrapper="stopping.StopOnce", policy_kwargs=dict(net_arch=[8] * 11, activation_fn=lambda: th.nn.ELU()),
)}
"""


def test_seeds_together_resume_after_many_updates(tmp_path):
    """With a lambda among the settings, windows of several steps and hundreds of shared tensors, in a worker."""
    (tmp_path / "stopping.py").write_text(STUDY_MODULE)
    study = "-m sb3_composite compare --algos composite_td3 --envs Pendulum-v1 --seeds 2 --n-timesteps 280 --jobs 1"
    study += " --eval-freq 280 --eval-episodes 1 --conf-file stopping.py --device cpu --together 2 --out"
    run_python(*study.split(), "uninterrupted", cwd=tmp_path)
    (tmp_path / "stop").touch()
    run_python(*study.split(), "resumed", "--cores", 2, cwd=tmp_path, status=1)
    for run in ("Pendulum-v1_1", "Pendulum-v1_2"):
        assert 190 < CompositeTD3.load(tmp_path / "resumed/composite_td3" / run / "checkpoint.zip")._n_updates < 230
    run_python(*study.split(), "resumed", cwd=tmp_path)
    assert read_returns(tmp_path / "resumed") == read_returns(tmp_path / "uninterrupted")
    models = [
        CompositeTD3.load(tmp_path / name / "composite_td3/Pendulum-v1_2/Pendulum-v1")
        for name in ("resumed", "uninterrupted")
    ]
    assert_same_weights(*models)
    assert next(iter(models[0].critic.optimizer.state.values()))["step"] == 230
