"""A recorded update is the eager update: from a kernel trace on the CPU, and as a CUDA graph where there is a GPU."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from envs import Noisy, Random, box
from gymnasium import spaces
from helpers import AtStep, assert_same_weights, get_weights, make_small_model, read_returns, run_python
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.nn import functional as F
from torch.nn.modules import module as global_modules
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.backends import matmul
from sb3_composite.backends.kernel_trace import KernelTrace
from sb3_composite.errors import DivergenceError

gpu = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    return request.param


def assert_paths_agree(make, steps=80, callbacks=list, n_recordings=2):
    found = []

    def count(model):
        found.extend(each for each in model.get_learner().functions.values() if getattr(each, "recording", None))

    recorded = make(None)
    before = get_weights(recorded)
    recorded.learn(steps, [*callbacks(), AtStep(steps, count)])
    eager = make(False).learn(steps, callbacks())
    assert len(found) == n_recordings
    assert np.abs(get_weights(recorded) - before).max() > 1e-3
    # In a CUDA graph, libraries may choose other kernels.
    np.testing.assert_allclose(
        get_weights(recorded), get_weights(eager), rtol=0, atol=0 if recorded.device.type == "cpu" else 2e-5
    )


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"learning_rate": lambda left: 2e-3 * left},
        {"buffer_size": 30, "train_freq": 4, "gradient_steps": 3},
        {"replay_buffer_class": ReplayBuffer},
        {"policy_kwargs": {"layer_norm": True, "n_critics": 3, "activation_fn": th.nn.ELU}},
        {"policy_kwargs": {"normalize_observations": True}},
        {"preset": "tuned", "policy_delay": 2},
    ],
    ids=["default", "schedule", "wrapping buffer", "stock buffer", "other layers", "running statistics", "tuned"],
)
def test_recorded_training_equals_eager_training(algo, device, kwargs):
    assert_paths_agree(lambda capture: make_small_model(algo, device=device, capture=capture, **kwargs))


def test_with_the_journal_versions_options_and_wide_layers(device):
    options = {"regularizer": "entropy", "truncated_learning_rate": 6e-5, "shifted_learning_rate": 5e-3}
    options |= {"batch_size": 100, "policy_kwargs": {"net_arch": [160] * 3}}
    assert_paths_agree(
        lambda capture: make_small_model(CompositeTD3, device=device, capture=capture, **options), steps=32
    )


@pytest.mark.parametrize(
    ("policy", "make_env"),
    [
        ("MlpPolicy", lambda: VecNormalize(make_vec_env("Pendulum-v1", 2))),
        ("MultiInputPolicy", lambda: Random(spaces.Dict(a=box(2), b=box(3)))),
    ],
)
def test_with_batches_from_the_host(algo, device, policy, make_env):
    assert_paths_agree(lambda capture: make_small_model(algo, make_env(), policy, device=device, capture=capture))


def test_a_kernel_trace_follows_random_layers_and_running_statistics():
    policy_kwargs = {"features_extractor_class": Noisy, "activation_fn": th.nn.RReLU}
    assert_paths_agree(lambda capture: make_small_model(TD3Delta, capture=capture is None, policy_kwargs=policy_kwargs))


def test_images_and_categories_train(device):
    space = spaces.Dict(image=spaces.Box(0, 255, (36, 36, 1), np.uint8), kind=spaces.Discrete(3))
    model = make_small_model(TD3Delta, Random(space), "MultiInputPolicy", device=device)
    before = get_weights(model)
    assert 0 < np.abs(get_weights(model.learn(40)) - before).max() < 1


def replace_last_layer(model):
    model.actor.mu[-2] = nn.Linear(16, 1, device=model.device)
    model.actor.optimizer = th.optim.Adam(model.actor.parameters(), fused=True)


def replace_forward(model):
    layer = model.critic.q_networks[0].layers[1]
    layer.forward = lambda inputs: F.linear(inputs, layer.weight) / 2


def get_first_weight(model):
    return next(model.critic.parameters())


def halve_gradient(parameter):
    parameter.grad[0] /= 2


CHANGES = {
    "gamma": lambda model: setattr(model, "gamma", 0.5),
    "beta": lambda model: setattr(model, "beta", 1.0),
    "tau": lambda model: setattr(model, "tau", 0.5),
    "n_steps": lambda model: setattr(model, "n_steps", 3),
    "batch_size": lambda model: setattr(model, "batch_size", 5),
    "learning_rate": lambda model: setattr(model, "learning_rate", 1e-2),
    "new storage": lambda model: model.policy.load_from_vector(get_weights(model) * 0.5),
    "set_parameters": lambda model: model.set_parameters(make_small_model(CompositeTD3, seed=1).get_parameters()),
    "frozen layer": lambda model: model.critic.q_networks[0].layers[0].requires_grad_(False),
    "betas": lambda model: model.critic.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    "cleared state": lambda model: model.critic.optimizer.state.clear(),
    "cleared state of one parameter": lambda model: model.critic.optimizer.state[get_first_weight(model)].clear(),
    "layer attribute": lambda model: setattr(model.critic.q_networks[1].activations[0], "negative_slope", 0.5),
    "new layer": replace_last_layer,
    "new method": replace_forward,
    "gradient hook": lambda model: get_first_weight(model).register_hook(lambda gradient: gradient.clamp(max=0)),
    "accumulation hook": lambda model: get_first_weight(model).register_post_accumulate_grad_hook(halve_gradient),
    "forward hook": lambda model: model.actor.mu.register_forward_hook(lambda module, inputs, output: output / 2),
    "backward pre-hook": lambda model: model.actor.mu[2].register_full_backward_pre_hook(lambda _, grads: (-grads[0],)),
    "global module hook": lambda model: global_modules.register_module_forward_hook(
        lambda module, inputs, output: output / 2 if isinstance(module, nn.ReLU) else None
    ),
    "global optimizer hook": lambda model: register_optimizer_step_post_hook(
        lambda *_: get_first_weight(model).data.mul_(0.99)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_from_a_callback_takes_effect_as_without_capture(device, change):
    def train(capture, step):
        with contextlib.ExitStack() as stack:

            def apply_change(model):
                if isinstance(result := CHANGES[change](model), th.utils.hooks.RemovableHandle):
                    stack.enter_context(result)

            return get_weights(
                make_small_model(CompositeTD3, device=device, capture=capture).learn(50, AtStep(step, apply_change))
            )

    default, eager, unchanged = train(None, 35), train(False, 35), train(None, None)
    np.testing.assert_allclose(default, eager, rtol=0, atol=0 if device == "cpu" else 2e-5)
    assert np.abs(default - unchanged).max() > 1e-4


def test_recording_resumes_when_a_hook_is_removed(device):
    model, calls = make_small_model(TD3Delta, device=device), []
    with model.critic.q_networks[0].register_forward_hook(lambda *_: calls.append(1)):
        assert not model.learn(40).get_learner().active_backend.skips_python
    assert model.learn(20, reset_num_timesteps=False).get_learner().active_backend.skips_python
    assert len(calls) == 20 + 10 + 1  # Critic updates, actor updates and the diagnostics.


def test_grad_holds_the_latest_gradient(algo, device):
    def read_gradients(capture):
        gradients = []

        def record(variables, _):
            model = variables["self"]
            if model.num_timesteps > 23:
                gradients.append([next(each.parameters()).grad.sum().item() for each in (model.critic, model.actor)])
                model.critic.optimizer.zero_grad()
            return True

        make_small_model(algo, device=device, capture=capture).learn(50, record)
        return gradients

    np.testing.assert_allclose(
        read_gradients(None), read_gradients(False), rtol=0 if device == "cpu" else 1e-2, atol=1e-6
    )


@pytest.fixture
def onednn_calls(monkeypatch):
    """oneDNN runs on every processor. It is only faster on some."""
    calls, apply_linear = [], matmul.apply_onednn_linear
    monkeypatch.setattr(matmul, "PREFERS_ONEDNN", True)
    monkeypatch.setattr(matmul, "supports_bfloat16", lambda: True)
    monkeypatch.setattr(matmul, "apply_onednn_linear", lambda *tensors: calls.append(1) or apply_linear(*tensors))
    return calls


@pytest.mark.parametrize("stack", [(), (2,)])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_large_products_and_their_gradients(stack, precision, tolerance, onednn_calls):
    th.manual_seed(0)
    tensors = [th.randn(*stack, *shape, requires_grad=True) for shape in ((100, 200), (150, 200), (150,))]
    linear = th.vmap(F.linear) if stack else F.linear
    with matmul.route_products(th.device("cpu"), precision, tensors, tensors[1:2], bool(stack)):
        results = linear(*tensors), linear(*(tensor.double() for tensor in tensors))
    for actual, expected in zip(
        *([each, *th.autograd.grad(each.square().sum(), tensors)] for each in results), strict=True
    ):
        assert (actual - expected).norm() / expected.norm() < tolerance
    assert onednn_calls or precision == "bfloat16"


def test_training_through_onednn_and_bfloat16(onednn_calls, monkeypatch, tmp_path):
    def train(**kwargs):
        return make_small_model(TD3Delta, batch_size=100, policy_kwargs={"net_arch": [160, 160]}, **kwargs).learn(32)

    exact, rounded = train(), train(precision="bfloat16")
    assert onednn_calls and 0 < np.abs(get_weights(exact) - get_weights(rounded)).mean() < 1e-3
    assert_same_weights(exact, train(capture=False))
    rounded.save(tmp_path / "model")
    assert_same_weights(TD3Delta.load(tmp_path / "model", precision="float32"), rounded)
    monkeypatch.setattr(matmul, "PREFERS_ONEDNN", False)
    assert np.abs(get_weights(exact) - get_weights(train())).mean() < 1e-6


@pytest.mark.parametrize(
    "setup", ["pass", "matmul.fp32_precision = 'tf32'", "th.set_float32_matmul_precision('high')"], ids=str
)
def test_tf32_restores_the_users_setting(setup):
    variables = {"th": th, "matmul": th.backends.cuda.matmul}
    original = th.backends.cuda.matmul.fp32_precision, th.backends.mkldnn.matmul.fp32_precision
    try:
        exec(setup, variables)
        expected = th.backends.cuda.matmul.fp32_precision
        with matmul.route_products(th.device("cuda"), "tf32", (), ()):
            assert th.backends.cuda.matmul.fp32_precision == "tf32"
        assert th.backends.cuda.matmul.fp32_precision == expected
        assert "fp32" in setup or th.get_float32_matmul_precision() == ("high" if "high" in setup else "highest")
    finally:
        th.set_float32_matmul_precision("highest")
        th.backends.cuda.matmul.fp32_precision, th.backends.mkldnn.matmul.fp32_precision = original


def test_code_of_the_users_runs_at_every_update(device):
    calls = []

    class Counting(FlattenExtractor):
        def forward(self, observations):
            calls.append(len(observations))
            return super().forward(observations)

    make_small_model(TD3Delta, device=device, policy_kwargs={"features_extractor_class": Counting}).learn(60)
    assert calls.count(16) >= 3 * 40


def test_a_kernel_trace_refuses_code_that_reads_values():
    numbers = th.ones(3)
    with KernelTrace() as trace:
        numbers * numbers.sum().item()
    assert not trace.is_replayable


def test_an_overflow_is_an_error_and_leaves_finite_weights(algo, device, tmp_path):
    model = make_small_model(algo, Random(fault=(50, "reward", 1e25)), device=device)
    with pytest.raises(DivergenceError, match="overflowed by step"):
        model.learn(200)
    model.save(tmp_path / "model")
    assert np.isfinite(get_weights(algo.load(tmp_path / "model", device=device))).all()


def test_a_checkpoint_continues_exactly(algo, device, tmp_path):
    unbroken = make_small_model(algo, device=device).learn(100)
    make_small_model(algo, device=device).learn(60).save_checkpoint(tmp_path)
    continued = algo.load_checkpoint(tmp_path, gym.make("Pendulum-v1"), device=device).learn(
        40, reset_num_timesteps=False
    )
    np.testing.assert_allclose(
        get_weights(continued), get_weights(unbroken), rtol=0, atol=0 if device == "cpu" else 1e-6
    )


@gpu
def test_a_seed_gives_the_same_run_on_a_gpu_and_nearly_so_on_the_cpu(algo):
    first, second, on_cpu = (make_small_model(algo, device=device).learn(60) for device in ("cuda", "cuda", "cpu"))
    assert_same_weights(first, second)
    np.testing.assert_allclose(get_weights(first), get_weights(on_cpu), atol=1e-4)


@gpu
@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_models_and_checkpoints_move_between_devices(algo, saved_on, loaded_on, tmp_path):
    model = make_small_model(algo, device=saved_on, precision="tf32").learn(40)
    model.save_checkpoint(tmp_path)
    loaded = algo.load_checkpoint(tmp_path, "Pendulum-v1", device=loaded_on)
    assert loaded.policy.device.type == loaded_on
    assert_same_weights(loaded, model)
    np.testing.assert_allclose(loaded.predict_values(np.ones(3)).q, model.predict_values(np.ones(3)).q, atol=1e-5)
    assert not np.array_equal(get_weights(loaded.learn(20, reset_num_timesteps=False)), get_weights(model))


@gpu
def test_tf32_rounds_only_where_asked():
    kwargs = {"device": "cuda", "batch_size": 128, "policy_kwargs": {"net_arch": [256, 256]}}
    exact, rounded = (
        get_weights(make_small_model(TD3Delta, precision=name, **kwargs).learn(30)) for name in ("float32", "tf32")
    )
    assert 0 < np.abs(exact - rounded).mean() < 1e-3
    assert th.get_float32_matmul_precision() == "highest"


@gpu
def test_updates_do_not_wait_for_the_gpu():
    def train(model):
        th.cuda.set_sync_debug_mode("error")
        try:
            model.train(10, model.batch_size)
        finally:
            th.cuda.set_sync_debug_mode("default")

    assert make_small_model(CompositeTD3, device="cuda").learn(60, AtStep(50, train))._n_updates == 50


@gpu
@pytest.mark.parametrize("normalized", [False, True])
def test_seeds_together_on_a_gpu_follow_seeds_alone_on_the_cpu(normalized, tmp_path):
    study = "-m sb3_composite compare --algos composite_td3 td3_delta mve_td3 --envs Pendulum-v1 --seeds 3 --jobs 3"
    study += " --n-timesteps 200 --eval-freq 100 --conf-file paper --hyperparams"
    study += f" policy_kwargs:dict(net_arch=[32,32],normalize_observations={normalized})"
    run_python(*study.split(), "--out", "gpu", "--device", "cuda", "--together", 3, "--cores", 3, cwd=tmp_path)
    run_python(*study.split(), "--out", "cpu", "--device", "cpu", cwd=tmp_path)
    on_gpu, on_cpu = read_returns(tmp_path / "gpu"), read_returns(tmp_path / "cpu")
    # The GPU's actor is one update old, which moves a return by up to 1.5%. Normalising moves it by up to 43%.
    assert on_gpu == pytest.approx(on_cpu, rel=0.03)
    assert on_gpu["td3_delta", 0, 100] != on_gpu["td3_delta", 0, 200]
