"""What works with stock TD3 works with ours."""

import copy
import inspect
import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from envs import Noisy, Random, box, make_goal_env
from gymnasium import spaces
from helpers import AtStep, assert_same_weights, get_weights, make_small_model, run_python
from stable_baselines3 import TD3, HerReplayBuffer, td3
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_composite import MVETD3, CompositeTD3, TD3Delta
from sb3_composite.errors import InputError

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)


def assert_trains(model, steps=40, **kwargs):
    """Every trained network moves, and the result survives save and load."""
    networks = [getattr(model.policy, name) for name in model.method.losses]
    before = copy.deepcopy([list(network.parameters()) for network in networks])
    model.learn(steps, **kwargs)
    for network, old in zip(networks, before, strict=True):
        assert not any(th.equal(now, then) for now, then in zip(list(network.parameters())[-2:], old[-2:], strict=True))
    assert np.isfinite(get_weights(model)).all()
    model.save(file := io.BytesIO())
    loaded, observation = type(model).load(file, device="cpu"), model.observation_space.sample()
    np.testing.assert_array_equal(loaded.predict(observation)[0], model.predict(observation)[0])
    np.testing.assert_array_equal(loaded.predict_values(observation).q, model.predict_values(observation).q)
    return model


def test_it_takes_every_argument_of_td3_in_its_place(algo):
    stock = list(inspect.signature(TD3).parameters)
    assert issubclass(algo, TD3) and list(inspect.signature(algo).parameters)[: len(stock)] == stock
    model = algo(td3.MlpPolicy, "Pendulum-v1", 0.5, 7, 8, 9, 0.25, 0.75)
    assert (model.learning_rate, model.buffer_size, model.batch_size, model.gamma) == (0.5, 7, 9, 0.75)


def test_importing_loads_nothing_heavy(tmp_path):
    code = "import sys; from sb3_composite import CompositeTD3, MVETD3, TD3Delta; print(*sys.modules)"
    ours = set(run_python("-c", code, cwd=tmp_path).split())
    sb3s = set(run_python("-c", "import sys, stable_baselines3; print(*sys.modules)", cwd=tmp_path).split())
    assert not (ours - sb3s) & {"rl_zoo3", "pandas", "matplotlib", "numba", "ray"}


@pytest.mark.parametrize(
    "kwargs",
    [
        {"train_freq": (1, "episode"), "gradient_steps": -1},
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))},
        {"policy_kwargs": {"n_critics": 1}},
        {"policy_kwargs": {"n_critics": 3, "net_arch": {"pi": [8], "qf": [8, 8, 8]}}},
        {"policy_kwargs": {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {"momentum": 0.5}}},
        {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}},
        {"policy_delay": 1},
    ],
    ids=str,
)
def test_options(algo, kwargs):
    model = assert_trains(make_small_model(algo, Random(), **kwargs))
    assert model._n_updates == 20
    assert type(model.critic.optimizer) is kwargs.get("policy_kwargs", {}).get("optimizer_class", th.optim.Adam)


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.AdamW])
def test_our_adam_step_is_pytorchs(optimizer):
    def trained(**kwargs):
        options = {"optimizer_class": optimizer, "optimizer_kwargs": {"weight_decay": 0.1, "eps": 1e-4, **kwargs}}
        return get_weights(make_small_model(TD3Delta, policy_kwargs=options).learn(40))

    np.testing.assert_allclose(trained(), trained(foreach=False), atol=1e-5)


def test_optimizer_hooks_are_called(algo):
    model, calls = make_small_model(algo), []
    model.critic.optimizer.register_step_pre_hook(lambda *_: calls.append(next(model.critic.parameters()).grad.norm()))
    model.learn(40)
    assert len(calls) == 20


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make_vec_env(Random, 4),
        lambda: make_vec_env("Pendulum-v1", 2, vec_env_cls=SubprocVecEnv),
        lambda: VecFrameStack(make_vec_env(Random), 3),
        lambda: VecNormalize(VecFrameStack(make_vec_env(Random), 3)),
        lambda: Random(box(2, 3, dtype=np.float64)),
    ],
    ids=["four envs", "subprocesses", "frame stack", "normalised frame stack", "matrix observations"],
)
def test_envs(algo, make_env):
    assert_trains(make_small_model(algo, make_env())).env.close()


@pytest.mark.parametrize(
    "space", [box(2, 3), box(2, dtype=np.float64), spaces.Box(np.float32([-1, 2]), np.float32([5, 3]))]
)
def test_action_spaces(algo, space):
    env = Random(action_space=space)
    model = assert_trains(make_small_model(algo, env))
    assert all(space.contains(action) for action in env.actions)
    np.testing.assert_allclose(
        model.policy.scale_action(np.array(env.actions)).reshape(40, -1), model.replay_buffer.actions[:40, 0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("CnnPolicy", IMAGE),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, vector=box(2))),
        ("MlpPolicy", spaces.Discrete(4)),
        ("MlpPolicy", spaces.MultiBinary(3)),
    ],
)
def test_observations_that_are_no_float_vectors(algo, policy, space):
    if algo is MVETD3:
        with pytest.raises(InputError, match="cannot model the observation space"):
            make_small_model(algo, Random(space), policy)
    else:
        assert_trains(make_small_model(algo, Random(space), policy), steps=24)


def test_dict_observations(algo):
    assert_trains(make_small_model(algo, Random(spaces.Dict(a=box(2), b=box(2, 2))), "MultiInputPolicy"))


def test_hindsight_replay(algo, tmp_path):
    model = assert_trains(
        make_small_model(algo, make_goal_env(), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    )
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    assert (
        isinstance(model.replay_buffer, HerReplayBuffer) and model.learn(10, reset_num_timesteps=False)._n_updates == 30
    )


def test_vec_normalize_applies_when_sampling(algo):
    model = make_small_model(algo, VecNormalize(make_vec_env(lambda: Random(spaces.Box(100, 101, (3,)))))).learn(100)
    assert model.replay_buffer.observations[:100].min() >= 100
    assert model.sample_windows(64).make_batch().observations.abs().max() < 10


@pytest.mark.parametrize("shared", [False, True])
def test_batch_norm_and_dropout_act_in_updates_only(algo, shared):
    def make():
        return make_small_model(
            algo, policy_kwargs={"features_extractor_class": Noisy, "share_features_extractor": shared}
        )

    expected, model = make().learn(40), make().learn(20)
    norms = {name: getattr(model, name).features_extractor.net[1] for name in ("actor", "critic", "critic_target")}
    assert not norms["actor"].running_mean.any()
    assert_trains(model, 20, reset_num_timesteps=False)
    assert norms["actor"].running_mean.any() and th.equal(
        norms["critic"].running_mean, norms["critic_target"].running_mean
    )
    assert not model.actor_target.training and not model.critic_target.training
    assert len({model.predict(np.ones(3))[0].item() for _ in range(5)}) == 1
    assert_same_weights(model, expected)


def test_a_seed_decides_the_run(algo):
    first, second, other = (make_small_model(algo, seed=seed).learn(60) for seed in (1, 1, 2))
    assert_same_weights(first, second)
    assert not np.array_equal(get_weights(first), get_weights(other))


def test_callbacks_leave_training_as_it_is(algo, tmp_path):
    evaluation = EvalCallback(
        make_vec_env("Pendulum-v1"), eval_freq=25, n_eval_episodes=1, best_model_save_path=tmp_path
    )
    callbacks = [
        evaluation,
        CheckpointCallback(30, tmp_path, save_replay_buffer=True),
        AtStep(40, lambda m: m.diagnostics()),
    ]
    assert_same_weights(make_small_model(algo).learn(60, callbacks), make_small_model(algo).learn(60))
    assert algo.load(tmp_path / "rl_model_30_steps").num_timesteps == 30
    assert (tmp_path / "best_model.zip").exists() and (tmp_path / "rl_model_replay_buffer_60_steps.pkl").exists()


def test_after_a_callback_has_stopped_it_no_transition_is_made_up(algo):
    model = make_small_model(algo).learn(100, AtStep(30, lambda model: False))
    assert model.num_timesteps == 30
    buffer = model.learn(5, reset_num_timesteps=False).replay_buffer
    for row in range(buffer.size()):
        pendulum, (cos, sin, speed) = gym.make("Pendulum-v1").unwrapped, buffer.observations[row, 0]
        pendulum.state = np.array([np.arctan2(sin, cos), speed])
        np.testing.assert_allclose(
            pendulum.step(2 * buffer.actions[row, 0])[0], buffer.next_observations[row, 0], atol=1e-4
        )


def test_tensorboard_and_the_progress_bar(algo, tmp_path, capsys):
    make_small_model(algo, Random(), tensorboard_log=tmp_path).learn(1e2, progress_bar=True)
    assert "100/100" in capsys.readouterr().out
    logged = set(EventAccumulator(str(tmp_path / f"{algo.__name__}_1")).Reload().Tags()["scalars"])
    own = {
        CompositeTD3: [
            "td_error_truncated_1",
            "td_error_truncated_50",
            "td_error_shifted_50",
            "penalty",
            "q_pair_spread",
        ],
        TD3Delta: ["td_error_gamma_0", "td_error_gamma_0.75"],
        MVETD3: ["model_error_state", "model_error_reward", "dynamics_loss"],
    }[algo]
    assert logged >= {f"train/{name}" for name in ["actor_loss", "critic_loss", "learning_rate", "td_error_q", *own]}


def test_a_learning_rate_schedule(algo):
    seen = []
    model = make_small_model(algo, learning_rate=lambda left: 0.01 * (left > 0.5))
    model.learn(100, AtStep(51, lambda model: seen.append(get_weights(model)[:50].copy())))
    assert not np.array_equal(seen[0], get_weights(make_small_model(algo))[:50]) and np.array_equal(
        seen[0], get_weights(model)[:50]
    )


def test_load_with_custom_objects_and_without_an_env(algo, tmp_path):
    model = make_small_model(algo).learn(40)
    model.save(tmp_path / "model")
    loaded = algo.load(tmp_path / "model", custom_objects={"learning_rate": 0.5}, batch_size=8, device="cpu")
    assert "replay_buffer" not in vars(loaded) and loaded.replay_buffer.size() == 0
    th.testing.assert_close(loaded.critic.optimizer.state_dict()["state"], model.critic.optimizer.state_dict()["state"])
    with pytest.raises(InputError, match="no env"):
        loaded.learn(10)
    loaded.set_env(gym.make("Pendulum-v1"))
    with pytest.warns(UserWarning, match="refills"):
        loaded.learn(22)
    assert loaded.batch_size == 8 and {group["lr"] for group in loaded.critic.optimizer.param_groups} == {0.5}


def test_get_and_set_parameters(algo, tmp_path):
    source, target, from_file = (
        make_small_model(algo).learn(40),
        make_small_model(algo, seed=1),
        make_small_model(algo, seed=2),
    )
    source.save(tmp_path / "model")
    target.set_parameters(source.get_parameters())
    from_file.set_parameters(tmp_path / "model")
    assert_same_weights(source, target)
    assert_same_weights(source, from_file)
    moments = copy.deepcopy(source.critic.optimizer.state_dict()["state"])
    target.learn(40)
    th.testing.assert_close(source.critic.optimizer.state_dict()["state"], moments)
    with pytest.raises(ValueError, match="do not match"):
        target.set_parameters({"policy": source.policy.state_dict()})


def test_the_policy_and_the_actor_save_alone(algo, tmp_path):
    own = {CompositeTD3: {"horizon": 3}, TD3Delta: {"gamma": 0.8}, MVETD3: {}}[algo]
    model, observations = make_small_model(algo, policy_kwargs={"layer_norm": True}, **own).learn(40), th.ones(2, 3)
    for part in (model.actor, model.policy):
        part.save(tmp_path / "part")
        loaded = type(part).load(tmp_path / "part", device="cpu")
        np.testing.assert_array_equal(loaded.predict(np.ones(3))[0], model.predict(np.ones(3))[0])
    assert th.equal(*(each.critic.compute_heads(observations, th.ones(2, 1)).values for each in (loaded, model)))


def test_the_critic_and_predict_values_agree_in_stock_shapes(algo):
    model, observations = (
        make_small_model(algo).learn(30),
        np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32),
    )
    actions = np.linspace(-2, 2, 5, dtype=np.float32)[:, None]
    scaled = th.tensor(observations), th.tensor(actions) / 2
    first, second = model.critic(*scaled)
    assert first.shape == second.shape == (5, 1)
    th.testing.assert_close(model.critic.q1_forward(*scaled), first)
    for critic, q in enumerate((first, second)):
        np.testing.assert_allclose(model.predict_values(observations, actions, critic).q, q.detach()[:, 0], atol=1e-5)
    own = model.predict_values(observations[0], model.predict(observations[0])[0])
    assert own.q.shape == (1,) and own.q == pytest.approx(model.predict_values(observations).q[0], abs=1e-5)
    with pytest.raises(InputError, match=r"shape \(4, 1\)"):
        model.predict_values(observations, actions[:4])


def test_subclasses_may_fix_arguments_that_they_do_not_take(algo):
    class Policy(algo.policy_aliases["MlpPolicy"]):
        def __init__(self, *spaces_and_schedule, net_arch, horizon=None, n_heads=None):
            heads = {name: value for name, value in (("horizon", horizon), ("n_heads", n_heads)) if value}
            super().__init__(*spaces_and_schedule, net_arch, optimizer_class=th.optim.SGD, **heads)

    class Subclass(algo):
        def __init__(self, env, **kwargs):
            super().__init__(Policy, env, learning_starts=kwargs.pop("warm_up"), policy_kwargs={"net_arch": [4]})

    model = Subclass("Pendulum-v1", warm_up=5).learn(10)
    assert model._n_updates == 5 and isinstance(model.critic.optimizer, th.optim.SGD)
