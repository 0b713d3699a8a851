import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from envs import Noisy, Random, make_goal_env
from helpers import AtStep, assert_same_weights, make_small_model, make_subprocess_env
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_composite import CompositeTD3, ResumableCheckpointCallback, TD3Delta
from sb3_composite.common.checkpoint import load_checkpoint
from sb3_composite.errors import InputError
from sb3_composite.wrappers import RewardNoise


class GlobalRandom(gym.RewardWrapper):
    def reward(self, reward):
        return reward + np.random.normal() + random.random()


SETUPS = {
    "mujoco": (lambda: gym.make("Hopper-v5"), {}),
    "schedule and noise with memory": (
        Random,
        {
            "learning_rate": lambda left: 1e-3 * left,
            "action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2)),
        },
    ),
    "normalised frame stack": (lambda: VecNormalize(VecFrameStack(make_vec_env(Random), 2)), {}),
    "statistics in the policy": (Random, {"policy_kwargs": {"normalize_observations": True}}),
    "tuned, with a wrapping buffer": (Random, {"preset": "tuned", "buffer_size": 25}),
    "noisy rewards": (lambda: RewardNoise(GlobalRandom(Monitor(Random()))), {"buffer_size": 25}),
    "dropout": (Random, {"policy_kwargs": {"features_extractor_class": Noisy}}),
    "linked rows": (
        Random,
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
    ),
    "hindsight": (make_goal_env, {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}),
}


@pytest.mark.parametrize("step", [5, 50, 57], ids=["in the warm-up", "at an episode's end", "within an episode"])
@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_continued_run_is_the_unbroken_one(algo, setup, step, tmp_path):
    make_env, kwargs = SETUPS[setup]
    unbroken = make_small_model(algo, make_env(), **kwargs).learn(90)
    saving = ResumableCheckpointCallback(tmp_path, save_freq=step)
    with pytest.raises(ZeroDivisionError):
        make_small_model(algo, make_env(), **kwargs).learn(90, [saving, AtStep(step + 2, lambda model: 1 / 0)])
    saving.on_training_end()
    continued = algo.load_checkpoint(tmp_path, make_env(), device="cpu")
    assert continued.num_timesteps == step
    assert_same_weights(continued.learn(90 - step, reset_num_timesteps=False), unbroken)
    assert [episode["r"] for episode in continued.ep_info_buffer] == [
        episode["r"] for episode in unbroken.ep_info_buffer
    ]


def test_a_checkpoint_of_a_continued_run_and_one_that_brings_its_normalisation(tmp_path):
    unbroken = make_small_model(TD3Delta, VecNormalize(make_vec_env("Pendulum-v1"))).learn(90)
    model = make_small_model(TD3Delta, VecNormalize(make_vec_env("Pendulum-v1"))).learn(30)
    for _ in range(2):
        model.save_checkpoint(tmp_path)
        model = TD3Delta.load_checkpoint(tmp_path, "Pendulum-v1", device="cpu").learn(30, reset_num_timesteps=False)
    assert_same_weights(model, unbroken)


def test_an_env_that_does_not_repeat_its_reset_gets_no_replayed_action(tmp_path):
    def robot():
        env = Random()
        return gym.wrappers.TransformObservation(
            env, lambda obs: obs * np.random.default_rng().random(), env.observation_space
        )

    make_small_model(TD3Delta, robot()).learn(35).save_checkpoint(tmp_path)
    env = robot()
    with pytest.warns(UserWarning, match="goes on with a new one"):
        model = TD3Delta.load_checkpoint(tmp_path, env)
    assert env.unwrapped.actions == [] and model.learn(5, reset_num_timesteps=False).replay_buffer.size() == 40


@pytest.mark.parametrize("algorithm", [SAC, PPO])
def test_other_algorithms_continue(algorithm, tmp_path):
    model = (
        make_small_model(SAC)
        if algorithm is SAC
        else PPO("MlpPolicy", "Pendulum-v1", n_steps=32, batch_size=32, seed=0)
    )
    model.learn(64, ResumableCheckpointCallback(tmp_path))
    continued = load_checkpoint(algorithm, tmp_path, "Pendulum-v1")
    assert_same_weights(continued, model)
    assert continued.learn(32, reset_num_timesteps=False).num_timesteps == 96
    if algorithm is SAC:
        np.testing.assert_array_equal(continued.replay_buffer.rewards[:64], model.replay_buffer.rewards[:64])


@pytest.mark.parametrize("normalized", [False, True])
def test_the_size_follows_what_is_stored(normalized, tmp_path):
    env = make_vec_env("Hopper-v5")
    make_small_model(TD3Delta, VecNormalize(env) if normalized else env, buffer_size=1e6).learn(30).save_checkpoint(
        tmp_path
    )
    assert (tmp_path / "checkpoint.zip").stat().st_size < 200_000


def test_what_is_no_checkpoint_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint in"):
        TD3Delta.load_checkpoint(tmp_path, "Pendulum-v1")
    make_small_model(TD3Delta).save(tmp_path / "checkpoint")
    with pytest.raises(InputError, match="a saved model, not a checkpoint"):
        TD3Delta.load_checkpoint(tmp_path, "Pendulum-v1")


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_leaves_a_checkpoint_and_learn_does_not_return(number, error, tmp_path):
    handler = signal.getsignal(number)
    with pytest.raises(error):
        make_small_model(TD3Delta).learn(
            90, [ResumableCheckpointCallback(tmp_path), AtStep(33, lambda _: signal.raise_signal(number))]
        )
    assert signal.getsignal(number) is handler
    continued = TD3Delta.load_checkpoint(tmp_path, "Pendulum-v1", device="cpu")
    assert_same_weights(continued.learn(57, reset_num_timesteps=False), make_small_model(TD3Delta).learn(90))


def test_ctrl_c_still_works_after_learn_has_failed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        make_small_model(TD3Delta).learn(90, [ResumableCheckpointCallback(tmp_path), AtStep(3, lambda _: 1 / 0)])
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_that_also_ends_the_envs_processes_leaves_a_checkpoint(tmp_path):
    script = f"""
from helpers import *
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from sb3_composite import ResumableCheckpointCallback, TD3Delta
env = make_vec_env("Pendulum-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs=dict(start_method="fork"))
callbacks = [ResumableCheckpointCallback({str(tmp_path)!r}), AtStep(50, lambda _: print(flush=True))]
make_small_model(TD3Delta, env, compile=False).learn(1e5, callbacks)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], env=make_subprocess_env(), stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
    with pytest.warns(UserWarning, match="new one"):
        assert TD3Delta.load_checkpoint(tmp_path, make_vec_env("Pendulum-v1", 2)).num_timesteps >= 50


def save_forever(model, folder):
    while True:
        model.save(folder / "model")
        model.save_replay_buffer(folder / "buffer")
        model.save_checkpoint(folder)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_saves_killed_at_random_moments_stay_loadable(tmp_path):
    model, moments = make_small_model(CompositeTD3, policy_kwargs={"net_arch": [200, 200]}).learn(30), random.Random(0)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.save_checkpoint(tmp_path)
    for _ in range(20):
        process = multiprocessing.get_context("fork").Process(target=save_forever, args=(model, tmp_path))
        process.start()
        time.sleep(moments.uniform(0.02, 0.15))
        process.kill()
        process.join()
        loaded = CompositeTD3.load(tmp_path / "model")
        loaded.load_replay_buffer(tmp_path / "buffer")
        for each in (loaded, CompositeTD3.load_checkpoint(tmp_path, "Pendulum-v1")):
            assert_same_weights(each, model)
            assert each.replay_buffer.size() == 30
    assert list(tmp_path.glob(".*.partial")), "no kill landed inside a save"
