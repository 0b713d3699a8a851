"""Bad input is refused by name, and nothing is lost or silently wrong."""

import json
import random
import threading
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from envs import Noisy, Random, box
from gymnasium import spaces
from helpers import AtStep, assert_same_weights, get_weights, make_small_model
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_composite import MVETD3, CompositeTD3, TD3Delta
from sb3_composite.errors import DivergenceError, InputError

BAD = {
    "gamma": [1.5, -0.1, float("nan"), "high", None],
    "tau": [-1, 2],
    "batch_size": [0, 2.5, True],
    "policy_delay": [0],
    "buffer_size": [0, float("inf")],
    "learning_starts": [-1],
    "learning_rate": [-1e-3, "fast", lambda left: float("nan")],
    "train_freq": [0, (1, "epoch")],
    "gradient_steps": [-2],
    "target_policy_noise": [-1],
    "target_noise_clip": [-1],
    "n_steps": [0, 1.5, 1001],
    "actor_learning_rate": [-1],
    "actor_q": ["min"],
    "target_actions": ["actor"],
    "preactivation_coef": [-1],
    "state_change_coef": [-1],
    "recency_bias": [-1],
    "compile": ["yes"],
    "preset": ["fast", 3],
    "seed": [-1],
    "stats_window_size": [0],
    "optimize_memory_usage": ["False"],
    "precision": ["half"],
    "action_noise": [
        0.1,
        NormalActionNoise(np.zeros(1), np.ones(1)),
        OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(2)),
    ],
}
OWN_BAD = {
    CompositeTD3: {
        "horizon": [0, 1.5, 1001, 10**12],
        "beta": [-1],
        "regularizer": ["l2"],
        "shifted_learning_rate": [-1],
    },
    TD3Delta: {"gammas": [[], [0.9, 0.5], [0.5, 0.5], [0, 1.5], 0.9, np.linspace(0, 0.99, 101)], "gamma": [1]},
    MVETD3: {"horizon": [0, 101], "predict_termination": ["no"], "model_learning_starts": [-1, 10**6]},
}


def test_bad_arguments_are_refused_by_the_constructor_by_load_and_by_learn(algo, tmp_path):
    make_small_model(algo, Random()).save(tmp_path / "model")
    for name, values in [*BAD.items(), *OWN_BAD[algo].items()]:
        for value in values:
            with pytest.raises(InputError, match=name):
                make_small_model(algo, Random(), **{name: value})
            with pytest.raises(InputError, match=name):
                algo.load(tmp_path / "model", **{name: value})
    model = make_small_model(algo)
    model.tau = 2
    with pytest.raises(InputError, match="tau must be a finite number from 0 to 1, not 2"):
        model.learn(10)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"gama": 0.9}, "nearest valid name is 'gamma'"),
        ({"policy": "MLPPolicy"}, "nearest valid name is 'MlpPolicy'"),
        ({"policy": ActorCriticPolicy}, "lacks the critic"),
        ({"policy_kwargs": {"netarch": [8]}}, "nearest valid name is 'net_arch'"),
        ({"policy_kwargs": {"net_arch": [8, 0]}}, "net_arch"),
        ({"policy_kwargs": {"net_arch": {"pi": [8], "vf": [8]}}}, "'qf'"),
        ({"policy_kwargs": {"n_critics": 0}}, "n_critics"),
        ({"replay_buffer_class": NStepReplayBuffer, "n_steps": 2}, "has n_steps=3, but the model has 2"),
        ({"env": None}, "env is None"),
        ({"env": "CartPole-v1"}, "Box of floats"),
        ({"env": Random(action_space=spaces.Box(0, 5, (2,), np.int64))}, "Box of floats"),
        ({"env": Random(action_space=spaces.Box(1, 1, (2,)))}, "wider than zero"),
        ({"env": Random(action_space=spaces.Box(-np.inf, np.inf, (2,)))}, "finite range"),
        ({"env": Random(action_space=spaces.Box(-np.finfo("f").max, np.finfo("f").max, (2,)))}, "finite range"),
    ],
)
def test_other_refusals(algo, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_small_model(algo, **kwargs)


def test_gammas_and_gamma():
    assert make_small_model(TD3Delta, gammas=(0, "9e-1")).gamma == 0.9
    with pytest.raises(InputError, match=r"must end in gamma=0\.99"):
        make_small_model(TD3Delta, gammas=[0, 0.9], gamma=0.99)


def test_load_refuses_what_would_reshape_the_networks(tmp_path):
    make_small_model(CompositeTD3).save(tmp_path / "model")
    with pytest.raises(InputError, match=r"do not fit the arguments given to load \(horizon\)"):
        CompositeTD3.load(tmp_path / "model", horizon=3)
    with pytest.raises(InputError, match="nearest valid name is 'beta'"):
        CompositeTD3.load(tmp_path / "model", betta=3)


def test_numbers_are_taken_as_meant(algo):
    typed = make_small_model(
        algo, buffer_size=1e3, batch_size=1e1, tau="5e-3", learning_rate="1e-3", train_freq=[2.0, "step"], seed=0.0
    )
    assert_same_weights(
        typed.learn("4e1"), make_small_model(algo, buffer_size=1000, batch_size=10, train_freq=2).learn(40)
    )


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        (25, "reward", np.nan),
        (25, "reward", np.inf),
        (25, "observation", np.nan),
        (30, "observation", -np.inf),
        (25, "observation", 1e300),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_what_is_not_finite_is_never_stored(algo, fault, normalized):
    space = box(3, dtype=np.float64)
    env = DummyVecEnv([lambda: Random(space), lambda: Random(space, fault=fault)])
    if normalized and fault[0] == 30:
        fault = (30, "observation", np.nan)  # VecNormalize clips an episode's last observation before we see it.
        env.envs[1].fault = fault
    model = make_small_model(algo, VecNormalize(env) if normalized else env)
    with pytest.raises(InputError, match=rf"At step {2 * fault[0]}, env 1 returned the (last )?{fault[1]}"):
        model.learn(100)
    assert model.replay_buffer.size() == fault[0] - 1 and np.isfinite(get_weights(model)).all()
    assert not normalized or np.isfinite([*model.env.obs_rms.var, model.env.ret_rms.var]).all()


@pytest.mark.parametrize("policy_kwargs", [{}, {"optimizer_class": th.optim.RMSprop}])
def test_an_overflowing_loss_changes_no_weight(algo, policy_kwargs):
    model = make_small_model(algo, Random(scale=1e20), policy_kwargs=policy_kwargs)
    before = get_weights(model)
    with pytest.raises(DivergenceError, match="by step 21"):
        model.learn(100)
    np.testing.assert_array_equal(get_weights(model), before)


@pytest.mark.parametrize(("kwargs", "std"), [({}, 0.15), ({"action_noise": None}, 0)])
def test_exploration_noise(algo, kwargs, std):
    model = make_small_model(algo, Random(), learning_starts=0, gradient_steps=0, **kwargs).learn(1000)
    buffer = model.replay_buffer
    noise = buffer.actions[:1000, 0] - model.predict(buffer.observations[:1000, 0])[0]
    np.testing.assert_allclose(np.cov(noise.T), np.eye(2) * std**2, atol=0.003)


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def test_the_journal_versions_rates_survive_schedules_save_and_load(tmp_path):
    kwargs = {"truncated_learning_rate": 6e-5, "shifted_learning_rate": 5e-3, "policy_kwargs": {"net_arch": [8] * 4}}
    model = make_small_model(CompositeTD3, learning_rate=lambda left: 1e-3 * (0.5 + left / 2), **kwargs)
    before = {name: weight.clone() for name, weight in model.critic.named_parameters()}
    model.learn(21)
    # Adam's first step moves each weight by the rate, here half of the initial one.
    moved = {name: 2 * (weight - before[name]).abs().max().item() for name, weight in model.critic.named_parameters()}
    expected = {
        "layers.1": 1e-3,
        "layers.2": 6e-5,
        "heads.truncated": 6e-5,
        "layers.3": 5e-3,
        "heads.shifted": 5e-3,
        "heads.q": 1e-3,
    }
    assert {name: moved[f"q_networks.1.{name}.weight"] for name in expected} == pytest.approx(expected, rel=0.01)
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="refills"):
        loaded = CompositeTD3.load(tmp_path / "model", "Pendulum-v1", shifted_learning_rate=4e-3).learn(30)
    assert rates(loaded.critic.optimizer) == pytest.approx([5e-4, 3e-5, 2e-3])


def test_parameter_groups_of_the_users_own_keep_their_rates(algo, tmp_path):
    model = make_small_model(algo, learning_rate=lambda left: 1e-3 * (0.5 + left / 2))
    first, *rest = model.actor.parameters()
    model.actor.optimizer = th.optim.Adam([{"params": rest}, {"params": [first], "lr": 1e-5}], lr=1e-3)
    assert rates(model.learn(30).actor.optimizer) == pytest.approx([5e-4, 5e-6])
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="refills"):
        loaded = algo.load(tmp_path / "model", "Pendulum-v1", learning_rate=1e-2).learn(30)
    assert rates(loaded.actor.optimizer) == pytest.approx([1e-2, 1e-4])


def test_a_shared_extractors_target_moves_once(algo):
    kwargs = {"features_extractor_class": Noisy, "share_features_extractor": True}
    model = make_small_model(algo, tau=0.1, learning_rate=0, policy_kwargs=kwargs)
    model.actor.features_extractor.net[0].bias.data.fill_(1)
    target = model.actor_target.features_extractor.net[0].bias.data.zero_()
    model.learn(22)
    assert target.tolist() == pytest.approx([0.1] * 4)


def test_policy_kwargs_are_copied(algo, tmp_path):
    shared = {"net_arch": [8], "optimizer_kwargs": {}}
    model = algo("MlpPolicy", "Pendulum-v1", policy_kwargs=shared)
    assert shared == {"net_arch": [8], "optimizer_kwargs": {}}
    shared["net_arch"].append(4)
    model.save(tmp_path / "model")
    assert_same_weights(algo.load(tmp_path / "model", policy_kwargs={"net_arch": [8], "optimizer_kwargs": {}}), model)


def test_the_run_depends_on_its_own_seed_alone(algo):
    def disturb(_=None):
        make_small_model(TD3, seed=5).learn(30)
        make_small_model(algo, seed=None)
        return np.random.random() + random.random() + th.rand(1)

    alone, disturbed = make_small_model(algo).learn(60), make_small_model(algo)
    disturb()
    assert_same_weights(disturbed.learn(60, AtStep(30, disturb)), alone)


def test_a_failed_save_keeps_the_earlier_file(algo, tmp_path):
    model = make_small_model(algo).learn(30)
    saves = {"model.zip": model.save, "buffer.pkl": model.save_replay_buffer, "run": model.save_checkpoint}
    for name, save in saves.items():
        save(tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    model.lock = model.replay_buffer.lock = threading.Lock()
    for name, save in saves.items():
        with pytest.raises(TypeError, match="pickle"):
            save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("name", ["run_0.99", "run", "run.final", "lr_1.5e-3", "new/folder/run.zip"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_model_and_a_buffer_under_one_name_both_survive(tmp_path, name, order):
    model = make_small_model(TD3Delta).learn(30)
    for save in [model.save, model.save_replay_buffer][::order] * 2:
        save(tmp_path / name)
    loaded = TD3Delta.load(str(tmp_path / name))
    loaded.load_replay_buffer(str(tmp_path / name))
    assert_same_weights(loaded, model)
    np.testing.assert_array_equal(loaded.replay_buffer.rows, model.replay_buffer.rows)


def test_files_that_cannot_be_loaded_are_named(algo, tmp_path):
    model = make_small_model(algo).learn(30)
    model.save(tmp_path / "whole")
    model.save_replay_buffer(tmp_path / "whole")
    for suffix in ("zip", "pkl"):
        (tmp_path / f"cut.{suffix}").write_bytes((tmp_path / f"whole.{suffix}").read_bytes()[:-200])
    make_small_model(SAC).save(tmp_path / "sac")
    make_small_model(MVETD3 if algo is TD3Delta else TD3Delta).save(tmp_path / "sibling")
    with zipfile.ZipFile(tmp_path / "whole.zip") as old, zipfile.ZipFile(tmp_path / "later.zip", "w") as new:
        new.writestr("data", json.dumps(json.loads(old.read("data")) | {"_format_version": 99}))
    causes = {
        "cut": "truncated",
        "sac": r"stable_baselines3\.sac",
        "sibling": "saved by (MVETD3|TD3Delta)",
        "later": "version 99",
    }
    for name, cause in causes.items():
        for load in (algo.load, model.set_parameters):
            with pytest.raises(InputError, match=rf"{name}\.zip.*{cause}"):
                load(tmp_path / name)
    for name in ("cut.pkl", "whole.zip"):
        with pytest.raises(InputError, match=f"{name} is truncated or not a replay buffer"):
            model.load_replay_buffer(tmp_path / name)
    assert model.replay_buffer.size() == 30
    with pytest.raises(FileNotFoundError, match="absent"):
        algo.load(tmp_path / "absent")


def test_an_n_step_buffer_from_a_file_sets_the_window_length(algo, tmp_path):
    make_small_model(TD3, n_steps=3, learning_starts=50).learn(30).save_replay_buffer(tmp_path / "buffer")
    model = make_small_model(algo)
    model.load_replay_buffer(tmp_path / "buffer")
    assert model.sample_windows(50).make_batch().lengths.max() == 3
    with pytest.raises(InputError, match="n_steps=3, but the model has 5"):
        make_small_model(algo, n_steps=5).load_replay_buffer(tmp_path / "buffer")


@pytest.mark.parametrize("n_envs", [1, 2])
def test_continuing_with_fewer_envs(algo, n_envs, tmp_path):
    model = make_small_model(algo, make_vec_env(Random, 4)).learn(40)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.save_checkpoint(tmp_path)
    loaded = algo.load(tmp_path / "model", make_vec_env(Random, n_envs), force_reset=False)
    with pytest.raises(InputError, match="n_envs=4"):
        loaded.load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(InputError, match="n_envs=4"):
        algo.load_checkpoint(tmp_path, make_vec_env(Random, n_envs))
    with pytest.warns(UserWarning, match="refills"):
        loaded.learn(40, reset_num_timesteps=False)
    assert loaded._n_updates > model._n_updates and loaded.replay_buffer.size() * n_envs == 40


def test_without_its_buffer_a_model_refills_it_first_and_replays_nothing(algo, tmp_path):
    model = make_small_model(algo).learn(40)
    model.save(tmp_path / "model")
    loaded = algo.load(tmp_path / "model", gym.make("Pendulum-v1"))
    with pytest.warns(UserWarning, match="refills it for 20 steps"):
        assert_same_weights(loaded.learn(19, reset_num_timesteps=False), model)
    assert loaded.learn(5, reset_num_timesteps=False)._n_updates == model._n_updates + 5
    assert not np.array_equal(loaded.replay_buffer.observations[0], model.replay_buffer.observations[0])


@pytest.mark.filterwarnings("ignore:The replay buffer is empty")
def test_continuing_needs_the_same_normalisation(algo, tmp_path):
    def env():
        return make_vec_env("Pendulum-v1")

    make_small_model(algo).learn(30).save(tmp_path / "raw")
    model = make_small_model(algo, VecNormalize(env())).learn(30)
    model.save(tmp_path / "normalized")
    model.env.save(tmp_path / "statistics")
    for name, wrong in (("normalized", env()), ("normalized", VecNormalize(env())), ("raw", VecNormalize(env()))):
        with pytest.raises(InputError, match="VecNormalize"):
            algo.load(tmp_path / name, wrong).learn(30)
    assert (
        algo.load(tmp_path / "normalized", VecNormalize.load(tmp_path / "statistics", env())).learn(30)._n_updates == 20
    )
    with pytest.raises(InputError, match="VecNormalize outside VecFrameStack"):
        make_small_model(algo, VecFrameStack(VecNormalize(env()), 2)).learn(30)


def test_a_discount_set_by_a_callback_reaches_the_heads_or_is_refused():
    def setting(gamma):
        return make_small_model(TD3Delta, gamma=0.9).learn(60, AtStep(21, lambda model: setattr(model, "gamma", gamma)))

    assert_same_weights(setting(0.92), make_small_model(TD3Delta, gamma=0.92).learn(60))
    with pytest.raises(InputError, match="n_heads=5, which cannot change to 8"):
        setting(0.99)
