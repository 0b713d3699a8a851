"""``preset``: what it sets, what overrides it, and what it omits where a task cannot use it."""

import json
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from envs import Random, Reach, Ring, box
from gymnasium import spaces
from helpers import assert_same_weights, get_weights, make_small_model
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from test_learning import GAMMA, compute_true_values

from sb3_composite import MVETD3, CompositeTD3, TD3Delta, presets
from sb3_composite.errors import InputError

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
pytestmark = pytest.mark.filterwarnings("error:The preset leaves out")


@pytest.mark.parametrize("name", presets.PRESET_NAMES)
def test_a_model_holds_every_value_of_its_preset(algo, name):
    model, values = algo("MlpPolicy", "Pendulum-v1", preset=name), presets.get_preset(name, algo.algorithm_name)
    assert json.loads(json.dumps(values)) == values
    assert model.action_noise._sigma.tolist() == [values.pop("noise_std")]
    assert {key: getattr(model, key) for key in values} == values
    assert all(getattr(model.policy, key) == value for key, value in values["policy_kwargs"].items())
    assert model.actor.optimizer.param_groups[0]["lr"] == (values["actor_learning_rate"] or 1e-3)


def test_explicit_arguments_win_even_where_they_equal_the_papers(algo):
    policy_kwargs = {"net_arch": [8], "residual": False}
    model = algo(
        "MlpPolicy", Random(), 1e-4, preset="tuned", tau=0.005, actor_learning_rate=None, policy_kwargs=policy_kwargs
    )
    assert (model.learning_rate, model.tau, model.actor_learning_rate, model.batch_size) == (1e-4, 0.005, None, 128)
    assert model.critic.widths[1:] == [8] and not model.policy.residual and model.policy.normalize_observations


def test_a_mapping_is_a_preset(algo):
    values = presets.get_preset("tuned", algo.algorithm_name)
    assert_same_weights(
        make_small_model(algo, preset=values).learn(30), make_small_model(algo, preset="tuned").learn(30)
    )
    with pytest.raises(InputError, match="nearest valid name is 'tau'"):
        make_small_model(algo, preset={"tao": 0.1})


def test_a_later_change_of_the_preset_changes_no_saved_run(algo, tmp_path, monkeypatch):
    uninterrupted = make_small_model(algo, preset="tuned").learn(50)
    make_small_model(algo, preset="tuned").learn(30).save_checkpoint(tmp_path)
    changed = {"all": {"tau": 0.5, "n_steps": 7, "policy_kwargs": {"n_critics": 3}}, algo.algorithm_name: {}}
    monkeypatch.setitem(presets._PRESETS, "tuned", changed)
    continued = algo.load_checkpoint(tmp_path, "Pendulum-v1", preset="tuned", policy_kwargs={"net_arch": [16, 16]})
    assert_same_weights(continued.learn(20, reset_num_timesteps=False), uninterrupted)
    with pytest.raises(InputError, match="preset='paper' cannot apply"):
        algo.load(tmp_path / "checkpoint.zip", preset="paper")
    with pytest.raises(InputError, match="policy_kwargs"):
        algo.load(tmp_path / "checkpoint.zip", policy_kwargs={"net_arch": [4]})


@pytest.mark.parametrize(
    ("make_env", "kwargs", "omitted"),
    [
        (Reach, {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}, ["n_steps", "recency_bias"]),
        (lambda: Random(IMAGE), {"policy": "CnnPolicy"}, ["normalize_observations", "state_change_head"]),
        (lambda: Random(spaces.Dict(a=IMAGE, b=box(2))), {"policy": "MultiInputPolicy"}, ["state_change_head"]),
        (lambda: Random(spaces.Discrete(3)), {}, ["normalize_observations"]),
        (lambda: VecNormalize(make_vec_env(Random)), {}, ["normalize_observations", "normalize_rewards"]),
        (
            Random,
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
            ["n_steps"],
        ),
    ],
    ids=["HER", "images", "images and a vector", "categories", "VecNormalize", "optimize_memory_usage"],
)
def test_what_cannot_apply_is_omitted_with_one_warning(make_env, kwargs, omitted, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = make_small_model(CompositeTD3, make_env(), preset="tuned", **kwargs).learn(24)
        model.save(tmp_path / "model")
        assert_same_weights(CompositeTD3.load(tmp_path / "model"), model)
    (message,) = [str(each.message) for each in caught if "preset" in str(each.message)]
    candidates = ["n_steps", "recency_bias", "normalize_observations", "normalize_rewards", "state_change_head"]
    assert [name for name in candidates if name in message] == omitted and model._n_updates == 4


def test_an_explicit_setting_that_cannot_apply_is_refused():
    with pytest.raises(InputError, match="state_change_head needs features that are not learned"):
        make_small_model(TD3Delta, Random(IMAGE), "CnnPolicy", {"state_change_head": True})


def test_several_envs_get_one_update_for_each_transition(algo):
    assert make_small_model(algo, make_vec_env(Random, 4), preset="tuned").learn(60)._n_updates == 40


def test_dict_entries_are_normalized_and_goals_share_their_statistics(algo):
    def shift(observation):
        return {key: value + (100 if key == "observation" else 5) for key, value in observation.items()}

    env = Reach(length=2)
    model = make_small_model(
        algo, gym.wrappers.TransformObservation(env, shift, None), "MultiInputPolicy", preset="tuned"
    ).learn(100)
    features = model.critic.compute_features(model.sample_windows(500).make_batch().observations)
    assert features.mean(dim=0).abs().max() < 0.5 and (features.std(dim=0) - 1).abs().max() < 0.3
    assert model.policy.standardizer["desired_goal"] is model.policy.standardizer["achieved_goal"]


@pytest.mark.parametrize("scale", [2**-7, 2**10])
def test_the_rewards_unit_changes_the_values_and_not_the_policy(algo, scale):
    """The scales are powers of two, by which floats are multiplied exactly."""
    reference, scaled = (make_small_model(algo, Random(scale=each), preset="tuned").learn(60) for each in (1, scale))
    assert_same_weights(scaled, reference)
    observation = np.ones(3)
    assert scaled.predict_values(observation).q == pytest.approx(scale * reference.predict_values(observation).q)
    assert scaled.diagnostics()["td_error_q"] == pytest.approx(scale * reference.diagnostics()["td_error_q"])
    assert scaled.critic(th.ones(1, 3), th.ones(1, 2))[0].item() == pytest.approx(
        scaled.predict_values(observation, np.ones(2)).q[0], rel=1e-5
    )


def test_mves_model_does_not_depend_on_the_observations_unit():
    def train(scale, **policy_kwargs):
        env = gym.wrappers.TransformObservation(Random(), lambda observation: scale * (observation + 3), None)
        return get_weights(make_small_model(MVETD3, env, preset="tuned", policy_kwargs=policy_kwargs).learn(24))

    assert (
        np.abs(train(1) - train(64)).mean()
        < 1e-5
        < 1e-4
        < np.abs(train(1, normalize_model=False) - train(64, normalize_model=False)).mean()
    )


def test_short_episodes_converge_to_their_true_values(algo):
    kwargs = {"gamma": GAMMA, "batch_size": 64, "learning_rate": lambda remaining: 5e-3 * remaining, "tau": 0.2}
    model = make_small_model(
        algo, Ring(ends=True), preset="tuned", policy_kwargs={"net_arch": [32, 32]}, **kwargs
    ).learn(1000)
    np.testing.assert_allclose(model.predict_values(np.eye(4)).q, compute_true_values(True, GAMMA), atol=0.06)
