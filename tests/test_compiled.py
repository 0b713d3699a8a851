"""The compiled update against the eager one.

A real compilation takes most of a minute, so one test runs it. The others execute the traced graph that the compiler
would receive.
"""

import numpy as np
import pytest
import torch as th
from envs import Noisy, Random, Reach
from helpers import AtStep, assert_same_weights, get_weights, make_small_model, make_subprocess_env, run_python
from stable_baselines3 import HerReplayBuffer

from sb3_composite import CompositeTD3, ResumableCheckpointCallback, TD3Delta
from sb3_composite.backends import compiled, matmul, selection, torch_internals
from sb3_composite.errors import DivergenceError

pytestmark = pytest.mark.filterwarnings("error:The update could not be compiled")


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    """Replaces the compiler, and lists the graphs that it was given."""
    by_name = {}

    def compile_library(graph, inputs, path, options):
        by_name[path.name] = graph
        path.touch()

    def load_library(path):
        return th.no_grad()(lambda tensors: by_name[path.name](*tensors))

    monkeypatch.setattr(torch_internals, "compile_library", compile_library)
    monkeypatch.setattr(torch_internals, "load_library", load_library)
    monkeypatch.setattr(torch_internals, "get_compile_cache_directory", lambda: tmp_path)
    return by_name


def is_compiled(model):
    functions = model.get_learner().functions.values()
    return bool(functions) and all(getattr(function, "library_path", None) for function in functions)


def assert_equals_eager(make_model, steps=30, make_callback=lambda: None):
    model = make_model(compile=True)
    before = get_weights(model)
    model.learn(steps, make_callback())
    eager = make_model(capture=False).learn(steps, make_callback())
    assert is_compiled(model) and np.abs(get_weights(model) - before).max() > 1e-3
    th.testing.assert_close(model.get_parameters()["policy"], eager.get_parameters()["policy"], atol=2e-5, rtol=1e-4)
    for name, optimizer in eager.get_learner().get_optimizers().items():
        actual = model.get_learner().get_optimizers()[name]
        th.testing.assert_close(list(actual.state.values()), list(optimizer.state.values()), atol=1e-4, rtol=1e-3)
    gradients = [[parameter.grad for parameter in each.policy.parameters()] for each in (model, eager)]
    th.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    return model


@pytest.mark.skipif(not compiled.can_compile(), reason="needs a C++ compiler")
def test_compiled_code_equals_eager_code_continues_exactly_and_is_reused(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(torch_internals, "get_compile_cache_directory", lambda: tmp_path)

    def make_model(**kwargs):
        policy_kwargs = {"net_arch": {"pi": [8], "qf": [8, 8]}}
        return make_small_model(CompositeTD3, Random(), preset="tuned", policy_kwargs=policy_kwargs, **kwargs)

    uninterrupted = assert_equals_eager(make_model)
    assert "compiling" in capfd.readouterr().err
    make_model(compile=True).learn(25).save_checkpoint(tmp_path)
    assert_same_weights(
        CompositeTD3.load_checkpoint(tmp_path, Random()).learn(5, reset_num_timesteps=False), uninterrupted
    )

    changes = {
        "seed": 1,
        "learning_rate": lambda remaining: remaining / 100,
        "tau": 0.3,
        "gamma": 0.5,
        "buffer_size": 99,
    }
    model = make_model(compile=True, **changes).learn(25)
    model.state_change_coef, before = 3e38, model.critic.parameters_to_vector()
    with pytest.raises(DivergenceError):
        model.learn(5, reset_num_timesteps=False)
    np.testing.assert_array_equal(model.critic.parameters_to_vector(), before)
    assert is_compiled(model) and "compiling" not in capfd.readouterr().err

    script = (
        "from sb3_composite import CompositeTD3 as A; print(A.load('checkpoint.zip', 'Random-v0').learn(22)._n_updates)"
    )
    output = run_python("-c", f"import envs; {script}", cwd=tmp_path, env=make_subprocess_env(CXX="no-such-compiler"))
    assert "needs a C++ compiler" in output and output.split()[0] == "7"


@pytest.mark.parametrize("kwargs", [{}, {"preset": "tuned"}], ids=str)
def test_the_traced_graph_equals_eager_code(algo, kwargs, graphs):
    assert_equals_eager(lambda **options: make_small_model(algo, **kwargs, **options))
    assert len(graphs) == len(algo.method.losses) + 1  # One for each network, and acting.


@pytest.mark.parametrize(
    "kwargs",
    [
        {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1, "eps": 1e-4, "betas": (0.5, 0.9)}}},
        {
            "policy_kwargs": {
                "optimizer_class": th.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": 0.5, "maximize": True},
            }
        },
        {"regularizer": "entropy", "shifted_learning_rate": 5e-3, "learning_rate": lambda remaining: remaining / 100},
        {"env": Reach(5), "policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer},
    ],
    ids=["Adam's options", "AdamW", "rates", "HER"],
)
def test_with_other_settings(kwargs, graphs):
    assert_equals_eager(lambda **options: make_small_model(CompositeTD3, **kwargs, **options))


def test_with_onednn(graphs, monkeypatch):
    monkeypatch.setattr(matmul, "PREFERS_ONEDNN", True)
    monkeypatch.setattr(matmul, "ONEDNN_MIN_MULTIPLICATIONS", 1)
    assert_equals_eager(lambda **options: make_small_model(TD3Delta, policy_kwargs={"net_arch": [20, 20]}, **options))
    assert any("mkldnn" in graph.code for graph in graphs.values())


def test_changed_coefficients_and_weights_apply_without_a_new_compilation(graphs):
    def change(model):
        model.gamma, model.beta, model.tau, model.learning_rate = 0.5, 1.0, 0.5, 1e-2
        model.critic.optimizer.state.clear()
        model.policy.load_from_vector(get_weights(model) / 2)

    assert_equals_eager(
        lambda **options: make_small_model(CompositeTD3, **options), make_callback=lambda: AtStep(25, change)
    )
    assert len(graphs) == 3


def test_hooks_and_custom_modules_run_eagerly(graphs):
    calls = []

    def add_hook(model):
        assert is_compiled(model)
        next(model.critic.parameters()).register_hook(lambda gradient: calls.append(1))

    assert (
        not is_compiled(make_small_model(TD3Delta, compile=True).learn(35, AtStep(26, add_hook))) and len(calls) == 10
    )
    assert not is_compiled(
        make_small_model(TD3Delta, compile=True, policy_kwargs={"features_extractor_class": Noisy}).learn(25)
    )


def test_frequent_changes_stop_the_compilations(graphs, monkeypatch):
    monkeypatch.setattr(compiled, "MAX_IMMEDIATE_FUNCTIONS", 3)

    def anneal(variables, _):
        model = variables["self"]
        model.critic.q_networks[0].activations[0].negative_slope = 1 / model.num_timesteps
        return True

    assert make_small_model(TD3Delta, compile=True).learn(40, anneal)._n_updates == 20 and len(graphs) <= 3


def test_a_long_run_compiles_by_default_and_a_checkpoint_keeps_its_back_end(graphs, monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "MIN_UPDATES_TO_COMPILE", 20)
    for total, expected in ((39, False), (40, True)):
        uninterrupted = make_small_model(TD3Delta).learn(total)
        with pytest.raises(ZeroDivisionError):
            make_small_model(TD3Delta).learn(
                total, [ResumableCheckpointCallback(tmp_path, save_freq=35), AtStep(37, lambda _: 1 / 0)]
            )
        continued = TD3Delta.load_checkpoint(tmp_path, "Pendulum-v1").learn(total - 35, reset_num_timesteps=False)
        assert is_compiled(uninterrupted) == is_compiled(continued) == expected
        assert_same_weights(continued, uninterrupted)
    assert not is_compiled(make_small_model(TD3Delta, capture=False).learn(40))
    with pytest.warns(UserWarning, match="refills"):
        assert not is_compiled(TD3Delta.load(tmp_path / "checkpoint.zip", "Pendulum-v1").learn(25))


def test_a_failed_compilation_loses_nothing(graphs, monkeypatch):
    monkeypatch.setattr(torch_internals, "compile_library", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="could not be compiled"):
        model = make_small_model(TD3Delta, compile=True).learn(30)
    np.testing.assert_allclose(get_weights(model), get_weights(make_small_model(TD3Delta).learn(30)), atol=2e-5)
