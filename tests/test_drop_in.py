"""Users' overrides, tools and envs work as they do with stock TD3, and only real transitions are learned from."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from envs import Counter, Random, Reach, box
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from helpers import AtStep, assert_same_weights, get_weights, make_small_model
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize, VecTransposeImage
from torch import nn

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.backends.base import Backend
from sb3_composite.backends.selection import select_backend
from sb3_composite.errors import DivergenceError, InputError

pytestmark = pytest.mark.filterwarnings("ignore:The replay buffer is empty", "ignore:Evaluation environment")

# Acting


@pytest.mark.parametrize("target", ["model class", "model", "policy class", "policy", "actor", "actor class"])
def test_an_override_of_acting_applies_to_every_training_action(algo, target):
    class Policy(algo.policy_aliases["MlpPolicy"]):
        def _predict(self, observation, deterministic=False):
            return super()._predict(observation) * 0 + 0.5

    class Model(algo):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs)[0] * 0 + 0.5, None

    def override(model):
        class Actor(type(model.actor)):
            def forward(self, observations):
                return super().forward(observations) * 0 + 0.5

        if target == "model":
            model.predict = lambda *_, **__: (np.float32([[0.5]]), None)
        elif target == "policy":
            model.policy._predict = lambda *_, **__: th.tensor([[0.5]])
        elif target == "actor":
            model.actor.forward = lambda observations: model.actor.mu(observations) * 0 + 0.5
        elif target == "actor class":
            model.actor.__class__ = Actor

    env, policy = Counter(), Policy if target == "policy class" else "MlpPolicy"
    make_small_model(Model if target == "model class" else algo, env, policy, action_noise=None).learn(
        50, AtStep(30, override)
    )
    assert env.actions[30:] == [0.5] * 20


def test_warm_up_uses_an_action_spaces_own_sample():
    class PositiveBox(spaces.Box):
        def sample(self):
            return np.abs(super().sample())

    env = Random(action_space=PositiveBox(-1, 1, (2,)))
    make_small_model(TD3Delta, env, action_noise=None).learn(20)
    assert np.min(env.actions) >= 0


# Random state


@pytest.mark.parametrize("noise", ["default", OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))], ids=str)
def test_models_learn_in_threads_as_they_do_alone(noise):
    def make_models():
        return [make_small_model(TD3Delta, Random(), seed=seed, action_noise=copy.deepcopy(noise)) for seed in range(3)]

    models, bit_generator = make_models(), np.random.get_bit_generator()
    state = np.random.get_state()[1].copy()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda model: model.learn(60), models))
    assert np.random.get_bit_generator() is bit_generator and np.array_equal(np.random.get_state()[1], state)
    for model, alone in zip(models, make_models(), strict=True):
        assert_same_weights(model, alone.learn(60))


def test_another_global_bit_generator_is_left_in_place(tmp_path):
    def make_model():
        return make_small_model(TD3Delta, Reach(10), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)

    make_model().learn(30).save_checkpoint(tmp_path)
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(replacement := np.random.PCG64())
    try:
        assert make_model().learn(40)._n_updates == 20
        assert TD3Delta.load_checkpoint(tmp_path, Reach(10)).learn(10, reset_num_timesteps=False)._n_updates == 20
        assert np.random.get_bit_generator() is replacement
    finally:
        np.random.set_bit_generator(original)


def test_seeding_after_load_decides_the_run_but_not_after_load_checkpoint(algo, tmp_path):
    make_small_model(algo).learn(30).save_checkpoint(tmp_path)

    def count_distinct_runs(load):
        runs = set()
        for seed in (1, 2, 2):
            model = load()
            set_random_seed(seed)
            runs.add(get_weights(model.learn(25, reset_num_timesteps=False)).tobytes())
        return len(runs)

    assert count_distinct_runs(lambda: algo.load(tmp_path / "checkpoint.zip", "Pendulum-v1")) == 2
    assert count_distinct_runs(lambda: algo.load_checkpoint(tmp_path, "Pendulum-v1")) == 1


def test_seeding_on_a_gpu_makes_cudnn_deterministic(monkeypatch):
    monkeypatch.setattr(th.backends.cudnn, "deterministic", False)
    model = make_small_model(TD3Delta)
    model.device = th.device("cuda")
    model.set_random_seed(0)
    assert th.backends.cudnn.deterministic


# PyTorch's tools


@pytest.mark.parametrize("part", ["policy", "network"])
def test_a_model_with_compiled_modules_trains_saves_and_loads(algo, part, tmp_path):
    model = make_small_model(algo)
    if part == "policy":
        model.policy = th.compile(model.policy, backend="eager")
    else:
        model.actor.mu = th.compile(model.actor.mu, backend="eager")
    model.learn(30).save(tmp_path / "model")
    assert_same_weights(algo.load(tmp_path / "model"), make_small_model(algo).learn(30))
    model.set_parameters(make_small_model(algo, seed=1).get_parameters())
    assert_same_weights(model, make_small_model(algo, seed=1))


def test_an_initializer_reaches_every_layer_with_its_fan_in(algo):
    def initialize(module):
        if type(module) is nn.Linear:
            nn.init.constant_(module.weight, module.in_features)

    policy = make_small_model(algo, preset="tuned").policy.apply(initialize)
    matrices = [weight for name, weight in policy.named_parameters() if name.endswith("weight")]
    assert all((matrix == matrix.shape[1]).all() for matrix in matrices) and len(matrices) >= 18


@pytest.mark.parametrize("preset", ["paper", "tuned"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_actor_can_be_scripted_and_traced(preset):
    actor, inputs = make_small_model(CompositeTD3, preset=preset).learn(30).actor, th.rand(4, 3)
    th.testing.assert_close(th.jit.script(actor.mu)(inputs), actor.mu(inputs))
    th.testing.assert_close(th.jit.trace(actor, inputs)(2 * inputs), actor(2 * inputs))


def test_a_deep_copy_trains_on_its_own():
    model = make_small_model(TD3Delta, Counter()).learn(40)
    duplicate, before = copy.deepcopy(model), get_weights(model)
    duplicate.learn(20, reset_num_timesteps=False)
    np.testing.assert_array_equal(get_weights(model), before)
    assert_same_weights(duplicate, model.learn(20, reset_num_timesteps=False))


def test_a_skipped_step_leaves_adams_count(algo):
    model = make_small_model(algo, Random(fault=(25, "reward", 1e25)))
    with pytest.raises(DivergenceError):
        model.learn(100)
    assert {state["step"].item() for state in model.critic.optimizer.state.values()} == {model._n_updates - 1}


def test_tau_zero_freezes_the_targets(algo):
    model = make_small_model(algo, tau=0)
    before = model.critic_target.parameters_to_vector()
    np.testing.assert_array_equal(model.learn(30).critic_target.parameters_to_vector(), before)


def test_other_accelerators_get_eager_execution_and_no_float64():
    """MPS has no float64, no CUDA graphs and no kernel that skips a step."""
    model = make_small_model(
        TD3Delta, Random(box(3, dtype=np.float64)), preset="tuned", replay_buffer_class=ReplayBuffer
    ).learn(30)
    assert all(
        each.dtype == th.float32 for each in [*model.policy.buffers(), *model.sample_windows(8).tensors.values()]
    )
    assert type(select_backend(model.policy, th.device("mps"), True, True, 10**6)) is Backend


# Assigned attributes


@pytest.mark.parametrize("name", ["learning_rate", "lr_schedule"])
def test_an_assigned_learning_rate_is_used_and_logged(algo, name):
    value = 1e-5 if name == "learning_rate" else lambda _: 1e-5
    model = make_small_model(algo).learn(40, AtStep(30, lambda model: setattr(model, name, value)))
    optimizers = model.get_learner().get_optimizers().values()
    assert {group["lr"] for optimizer in optimizers for group in optimizer.param_groups} == {1e-5}
    assert model.logger.name_to_value["train/learning_rate"] == 1e-5


def test_the_log_shows_a_rate_that_was_set_on_the_optimizer():
    model = make_small_model(TD3Delta).learn(
        40, AtStep(30, lambda model: model.critic.optimizer.param_groups[0].update(lr=0.25))
    )
    logged = model.logger.name_to_value
    assert (logged["train/learning_rate"], logged["train/actor_learning_rate"]) == (0.25, 1e-3)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_noise_and_train_freq_can_be_replaced_by_a_callback(n_envs):
    def replace(model):
        model.action_noise, model.train_freq = NormalActionNoise(np.full(1, 5), np.zeros(1)), 5

    env = DummyVecEnv([Counter] * n_envs)
    model = make_small_model(TD3Delta, env).learn(60, AtStep(40, replace))
    assert set(env.envs[-1].actions[40 // n_envs :]) == {1} and model._n_updates == (20 + 4) // n_envs


def test_an_assigned_buffer_size_is_refused():
    model = make_small_model(TD3Delta)
    model.buffer_size = 5
    with pytest.raises(InputError, match="built with buffer_size=2000, which cannot change to 5"):
        model.learn(10)


# Transitions


def assert_real_transitions(buffer, min_size):
    """Each stored step of a ``Counter`` leads to the next step number and to its own action."""
    observations, next_observations, actions, rewards = (
        getattr(buffer, name)[: buffer.size()] for name in ("observations", "next_observations", "actions", "rewards")
    )
    assert buffer.size() >= min_size
    np.testing.assert_allclose(next_observations, np.dstack([observations[..., :1] + 1, actions]), atol=1e-4)
    np.testing.assert_array_equal(rewards, observations[..., 0] + 1)


def test_a_vec_env_that_reuses_its_array(algo):
    class ReusingVecEnv(DummyVecEnv):
        def _obs_from_buf(self):
            return self.buf_obs[None]

    assert_real_transitions(make_small_model(algo, ReusingVecEnv([Counter] * 2)).learn(60).replay_buffer, 30)


def test_an_env_that_reuses_its_array_at_a_reset():
    assert_real_transitions(make_small_model(TD3Delta, Counter(reuses_array=True)).learn(30).replay_buffer, 30)


@pytest.mark.parametrize("when", ["between calls", "in a callback"])
@pytest.mark.parametrize("kind", ["Gymnasium env", "DummyVecEnv", "VecNormalize", "SubprocVecEnv"])
def test_evaluating_on_the_training_env(when, kind):
    env = Counter() if kind == "Gymnasium env" else make_vec_env(Counter)
    if kind == "SubprocVecEnv":
        env = SubprocVecEnv([Counter], start_method="fork")
    env = VecNormalize(env, clip_obs=1e6) if kind == "VecNormalize" else env
    model = make_small_model(TD3Delta, env, n_steps=3)
    if when == "in a callback":
        model.learn(56, EvalCallback(env, eval_freq=14, n_eval_episodes=1, verbose=0))
    for _ in range(4 * (when == "between calls")):
        evaluate_policy(model.learn(14, reset_num_timesteps=False), env, 1)
    env.close()
    assert_real_transitions(model.replay_buffer, 52)


def test_a_monitored_env_can_still_be_pickled():
    env = Counter()
    make_small_model(TD3Delta, env).learn(5)
    assert pickle.loads(pickle.dumps(env)).reset()[0][0] == 0 and env.state[0] == 5


def test_a_timeout_without_terminal_observation_is_not_learned_from(algo):
    class TerseVecEnv(DummyVecEnv):
        def step_wait(self):
            *results, infos = super().step_wait()
            return *results, [info | {"terminal_observation": None} for info in infos]

    model = make_small_model(algo, TerseVecEnv([Counter] * 2), n_steps=3).learn(60)
    assert_real_transitions(model.replay_buffer, 30)
    batch = model.sample_windows(200).make_batch()
    assert th.equal(batch.next_observations[:, 0], batch.observations[:, 0] + batch.lengths[:, 0])
    with pytest.raises(InputError, match="without a terminal_observation"):
        make_small_model(algo, TerseVecEnv([lambda: Counter(length=1)])).learn(5)


@pytest.mark.parametrize("how", ["loaded", "assigned", "added before learn", "added by a callback"])
def test_statistics_cover_transitions_from_elsewhere(how, tmp_path):
    space = spaces.Box(100, 200, (3,))
    source = make_small_model(TD3Delta, Random(space, scale=50), gradient_steps=0).learn(300)
    model, rows = make_small_model(TD3Delta, Random(space), preset="tuned", learning_starts=0), source.replay_buffer

    def add_rows(model):
        fields = rows.observations, rows.next_observations, rows.actions, rows.rewards, rows.dones
        model.replay_buffer.extend(*(field[:300] for field in fields), [[{"TimeLimit.truncated": np.zeros(1)}]] * 300)

    if how == "loaded":
        source.save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
    elif how == "assigned":
        model.replay_buffer = rows
    elif how == "added before learn":
        add_rows(model)
    model.learn(3, AtStep(2, add_rows) if how == "added by a callback" else None)
    assert round(model.policy.standardizer.moments.count) == 300 + 1 + 3
    assert model.policy.reward_normalizer.scale == pytest.approx(np.sqrt(np.mean(rows.rewards[:300] ** 2)), rel=0.01)


@pytest.mark.parametrize("preset", ["paper", "tuned"])
def test_a_dict_of_one_vector_and_sb3s_buffer_train_as_the_flat_vector_does(algo, preset):
    flat = make_small_model(algo, Counter(), preset=preset).learn(50)
    assert_same_weights(
        flat, make_small_model(algo, Counter(is_dict=True), "MultiInputPolicy", preset=preset).learn(50)
    )
    assert_same_weights(
        flat, make_small_model(algo, Counter(), preset=preset, replay_buffer_class=ReplayBuffer).learn(50)
    )


# Early errors


def test_her_waits_for_the_first_episode(algo):
    model = make_small_model(algo, Reach(length=50), "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(60)
    assert model._n_updates == 11


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(4, start=1), spaces.MultiDiscrete([2, 3], start=[0, -1]), spaces.MultiDiscrete([[2], [3]])],
)
def test_categories_that_sb3_cannot_encode_are_refused_with_advice_that_works(space):
    for policy, observation_space in (("MlpPolicy", space), ("MultiInputPolicy", spaces.Dict(a=box(1), b=space))):
        with pytest.raises(InputError, match="FlattenObservation"):
            make_small_model(TD3Delta, Random(observation_space), policy)
    assert make_small_model(TD3Delta, FlattenObservation(Random(space))).learn(25)._n_updates == 5


def test_images_under_vec_normalize_are_refused_with_advice_that_works():
    def make_env():
        return DummyVecEnv([lambda: Random(spaces.Box(0, 255, (36, 36, 3), np.uint8))])

    with pytest.raises(InputError, match="VecNormalize outside VecFrameStack and VecTransposeImage"):
        make_small_model(TD3Delta, VecNormalize(make_env(), norm_obs=False), "CnnPolicy").learn(1)
    env = VecNormalize(VecTransposeImage(make_env()), norm_obs=False)
    assert make_small_model(TD3Delta, env, "CnnPolicy", buffer_size=50).learn(22)._n_updates == 2
