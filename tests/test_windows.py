"""Windows of several steps, against a plain Python loop and through ``learn``."""

from typing import NamedTuple

import numpy as np
import pytest
import torch as th
from envs import Counter, Random, box, make_goal_env
from gymnasium import spaces
from helpers import AtStep, assert_same_weights, get_weights, make_small_model
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.data.buffers import PackedReplayBuffer
from sb3_composite.data.sampling import draw_window_starts, gather_windows
from sb3_composite.errors import InputError


class Step(NamedTuple):
    observation: float
    reward: float
    next_observation: float
    #: "continues", "terminates", "times out", or "is reset" without a flag.
    outcome: str


def make_history(outcomes, env_index):
    steps, observation = [], 1000.0 * env_index
    for outcome in outcomes:
        steps.append(Step(observation, observation + 0.5, observation + 1, outcome))
        # After a flagged end the next episode starts where this one stopped, so that only the flag separates them.
        observation += 2 if outcome == "is reset" else 1
    return steps


def fill_buffer(buffer_class, capacity, histories):
    is_dict, n_envs = buffer_class is DictReplayBuffer, len(histories)
    buffer = buffer_class(capacity * n_envs, spaces.Dict(x=box(1)) if is_dict else box(1), box(1), "cpu", n_envs)
    for steps in zip(*histories, strict=True):
        observations, rewards, next_observations, outcomes = map(np.array, zip(*steps, strict=True))
        pair = [{"x": each[:, None]} if is_dict else each[:, None] for each in (observations, next_observations)]
        infos = [{"TimeLimit.truncated": outcome == "times out"} for outcome in outcomes]
        buffer.add(*pair, -observations, rewards, np.isin(outcomes, ["terminates", "times out"]), infos)
    return buffer


outcomes = st.sampled_from(["continues"] * 4 + ["terminates", "times out", "is reset"])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.integers(1, 3).flatmap(lambda n_envs: st.lists(st.tuples(*[outcomes] * n_envs), min_size=1, max_size=25)),
    st.integers(1, 12),
    st.integers(1, 15),
    st.sampled_from([PackedReplayBuffer, ReplayBuffer, DictReplayBuffer]),
)
def test_windows_match_a_python_loop(rows, capacity, n_steps, buffer_class):
    histories = [make_history(column, index) for index, column in enumerate(zip(*rows, strict=True))]
    buffer = fill_buffer(buffer_class, capacity, histories)
    sample = gather_windows(buffer, np.arange(buffer.size() * buffer.n_envs), n_steps)
    sample.tensors["noise"] = th.empty(0)
    batch = sample.make_batch()

    def read(field, index):
        return (field["x"] if isinstance(field, dict) else field)[index].item()

    for index in range(len(batch.actions)):
        window = []
        for step in histories[index % buffer.n_envs][-capacity:][index // buffer.n_envs :][:n_steps]:
            window.append(step)
            if step.outcome != "continues":
                break
        first, last = window[0], window[-1]
        assert batch.rewards[index].tolist() == [step.reward for step in window] + [0] * (n_steps - len(window))
        expected = {
            "observations": first.observation,
            "actions": -first.observation,
            "lengths": len(window),
            "next_observations": last.next_observation,
            "continues": last.outcome != "terminates",
            "first_next_observations": first.next_observation,
            "first_continues": first.outcome != "terminates",
        }
        assert {name: read(getattr(batch, name), index) for name in expected} == expected


@pytest.mark.parametrize("bias", [0, 1, 3])
def test_the_density_of_starts_rises_with_recency(bias):
    buffer = fill_buffer(PackedReplayBuffer, 10, [make_history(["continues"] * 14, 0)])
    starts = draw_window_starts(buffer, np.random.default_rng(0), 100_000, bias)
    ages = gather_windows(buffer, starts, 1).tensors["rows"][:, 0, 0].numpy() - 4
    np.testing.assert_allclose(
        np.bincount(ages.astype(int)) / 100_000, np.diff(np.linspace(0, 1, 11) ** (1 + bias)), atol=0.005
    )


def test_no_window_crosses_a_reset_that_leaves_the_observation_unchanged():
    model = make_small_model(TD3Delta, Random(spaces.Box(0, 0, (1,))), n_steps=3, gradient_steps=0).learn(4).learn(4)
    sample = gather_windows(model.replay_buffer, np.arange(8), 3)
    sample.tensors["noise"] = th.empty(0)
    assert sample.make_batch().lengths.ravel().tolist() == [3, 3, 2, 1] * 2


@pytest.mark.parametrize("is_dict", [False, True])
def test_each_reward_of_a_window_is_normalized_with_several_envs(algo, is_dict):
    env = VecNormalize(make_vec_env(Counter, 3, env_kwargs={"is_dict": is_dict}))
    model = make_small_model(algo, env, "MultiInputPolicy" if is_dict else "MlpPolicy", n_steps=4).learn(90)
    batch = model.sample_windows(200).make_batch()
    times = env.unnormalize_obs({"x": batch.observations["x"].numpy()} if is_dict else batch.observations.numpy())
    times = (times["x"] if is_dict else times)[:, :1].round() + np.arange(4)
    np.testing.assert_allclose(env.unnormalize_reward(batch.rewards.numpy()), (times + 1) * (times < 10), atol=1e-4)
    assert set(batch.lengths.ravel().tolist()) == {1, 2, 3, 4} and model._n_updates > 0


def test_sb3s_n_step_buffer_trains_as_n_steps_does(algo):
    model = make_small_model(
        algo, Random(), replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs={"n_steps": 4}
    ).learn(50)
    assert_same_weights(model, make_small_model(algo, Random(), n_steps=4).learn(50))
    assert not np.array_equal(get_weights(model), get_weights(make_small_model(algo, Random()).learn(50)))


@pytest.mark.parametrize("argument", ["n_steps", "recency_bias"])
def test_her_refuses_windows_and_recency_by_name(algo, argument):
    kwargs = {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}
    with pytest.raises(InputError, match=f"{argument}=2.* cannot be used with HerReplayBuffer"):
        make_small_model(algo, make_goal_env(), **kwargs, **{argument: 2})
    with pytest.raises(InputError, match=argument):
        make_small_model(algo, make_goal_env(), **kwargs).learn(
            40, AtStep(30, lambda model: setattr(model, argument, 2))
        )


def make_buffer_class(**extra_fields):
    class CustomBuffer(ReplayBuffer):
        def sample(self, batch_size, env=None):
            samples = super().sample(batch_size, env)._asdict()
            return type(
                "Samples", (), samples | {name: th.full([batch_size], value) for name, value in extra_fields.items()}
            )

    return CustomBuffer


def test_a_buffers_discounts_are_used_by_plain_td3_and_refused_otherwise(algo):
    with pytest.raises(InputError, match="CustomBuffer returns per-sample discounts"):
        make_small_model(algo, replay_buffer_class=make_buffer_class(discounts=0.5)).learn(30)
    overridden = make_small_model(TD3Delta, gammas=[0.99], replay_buffer_class=make_buffer_class(discounts=0.5)).learn(
        30
    )
    assert_same_weights(
        overridden, make_small_model(TD3Delta, gammas=[0.5], replay_buffer_class=make_buffer_class()).learn(30)
    )


def test_a_buffers_weights_scale_the_critics_loss(algo):
    def compute_first_loss(**extra_fields):
        kwargs = {"beta": 0} if algo is CompositeTD3 else {}
        model = make_small_model(algo, replay_buffer_class=make_buffer_class(**extra_fields), **kwargs).learn(21)
        return model.logger.name_to_value["train/critic_loss"]

    assert compute_first_loss(weights=0.25) == pytest.approx(compute_first_loss() / 4)
