"""``normalize_observations``: ``VecNormalize``'s arithmetic, with statistics that travel with the weights."""

import numpy as np
import pytest
from envs import Random
from gymnasium import spaces
from helpers import AtStep, get_weights, make_small_model
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.errors import InputError

NORMALIZED = {"normalize_observations": True}


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("method", [CompositeTD3, TD3Delta])
def test_it_trains_as_vec_normalize_does(method, n_envs):
    def trained(wrap=lambda env: env, **kwargs):
        env = wrap(make_vec_env("Hopper-v5", n_envs))
        model = make_small_model(method, env, replay_buffer_class=ReplayBuffer, **kwargs)
        return model.learn(60).learn(30, reset_num_timesteps=False)

    inside, outside = trained(policy_kwargs=NORMALIZED), trained(lambda env: VecNormalize(env, norm_reward=False))
    assert inside.replay_buffer.dones.any()
    assert vars(inside.policy.standardizer.moments) == {
        name: pytest.approx(value, abs=1e-4) for name, value in vars(outside.env.obs_rms).items()
    }
    np.testing.assert_allclose(get_weights(inside), get_weights(outside), atol=1e-4)
    assert np.abs(get_weights(inside) - get_weights(trained())).max() > 1e-3


def test_an_early_save_acts_as_the_model_did_then(algo, tmp_path):
    seen, then = np.random.default_rng(0).normal(size=(5, 11)), {}

    def save(model):
        model.save(tmp_path / "model")
        model.policy.save(tmp_path / "policy")
        then.update(actions=model.predict(seen)[0], q=model.predict_values(seen).q)

    model = make_small_model(algo, "Hopper-v5", policy_kwargs=NORMALIZED, gradient_steps=0).learn(90, AtStep(30, save))
    assert not np.allclose(model.predict(seen)[0], then["actions"], atol=1e-3)  # The statistics alone have moved.
    model.set_parameters(tmp_path / "model")
    loaded = algo.load(tmp_path / "model", device="cpu")
    for restored in (model, loaded, type(model.policy).load(tmp_path / "policy", device="cpu")):
        np.testing.assert_array_equal(restored.predict(seen)[0], then["actions"])
    np.testing.assert_array_equal(loaded.predict_values(seen).q, then["q"])


def test_a_refused_observation_stays_out_of_the_statistics():
    env = Random()
    model = make_small_model(TD3Delta, env, policy_kwargs=NORMALIZED).learn(5)
    env.step = lambda action: (np.full(3, np.nan, np.float32), 0.0, False, False, {})
    with pytest.raises(InputError, match="observation"):
        model.learn(5, reset_num_timesteps=False)
    assert round(model.policy.standardizer.moments.count) == 6 and model.policy.standardizer.transform.isfinite().all()


def test_a_matrix_is_normalised_entry_by_entry(algo):
    space = spaces.Box(np.float32([[0, 100], [-50, 7]]), np.float32([[1, 200], [-49, 8]]))
    model = make_small_model(algo, Random(space), policy_kwargs=NORMALIZED).learn(100)
    stored = model.replay_buffer.observations[:100]
    features = model.actor.features_extractor(model.policy.obs_to_tensor(stored[:, 0])[0]).numpy()
    np.testing.assert_allclose([features.mean(axis=0), features.std(axis=0)], [[0] * 4, [1] * 4], atol=0.25)


@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("MultiInputPolicy", spaces.Dict(a=spaces.Discrete(2))),
        ("MlpPolicy", spaces.Box(0, 255, (1, 36, 36), np.uint8)),
        ("MlpPolicy", spaces.Discrete(3)),
    ],
)
def test_what_it_cannot_normalise_is_refused(policy, space):
    with pytest.raises(InputError, match=r"normalize_observations needs a Box.*Use VecNormalize"):
        make_small_model(TD3Delta, Random(space), policy, NORMALIZED)
