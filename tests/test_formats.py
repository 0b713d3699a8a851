"""Files that earlier releases wrote, one folder for each format version, open whole."""

import json
import shutil

import numpy as np
import pytest
import torch as th
from helpers import TESTS, read_returns, run_python
from stable_baselines3.td3.policies import Actor

from sb3_composite import CompositeTD3
from sb3_composite.data.sampling import gather_windows
from sb3_composite.errors import InputError
from sb3_composite.study.storage import read_plan
from sb3_composite.zoo import ALGORITHMS

pytestmark = pytest.mark.parametrize("saved", sorted((TESTS / "saved").iterdir()), ids=lambda path: path.name)


def test_models_and_checkpoints(saved, algo):
    name = next(name for name, each in ALGORITHMS.items() if each is algo)
    folder, expected = saved / "study" / name / "Pendulum-v1_1", json.loads((saved / "q.json").read_text())[name]
    assert algo.load(folder / "checkpoint.zip").predict_values(np.ones(3)).q == pytest.approx([expected], rel=1e-4)
    model = algo.load_checkpoint(folder, "Pendulum-v1")
    assert model.replay_buffer.size() == model.num_timesteps == 30 and model.replay_buffer.rewards[:30].all()
    assert model.learn(10, reset_num_timesteps=False)._n_updates == 20


def assert_outputs(model, observations, expected):
    np.testing.assert_allclose(model.predict(observations)[0], expected["action"], atol=1e-5)
    for critic in (0, 1):
        for name, values in vars(model.predict_values(observations, critic=critic)).items():
            np.testing.assert_allclose(values, expected[f"{name}_{critic}"], atol=2e-5)


@pytest.mark.parametrize("variant", ["raw", "normalized"])
@pytest.mark.parametrize("source", ["model", "checkpoint", "set_parameters", "saved again"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_weights_and_optimizers_continue_as_they_did_in_their_release(saved, algo, variant, source, tmp_path):
    directory = saved / "models" / f"{algo.__name__}_{variant}"
    expected = json.loads((directory / "expected.json").read_text())
    model = algo.load_checkpoint(directory, "Pendulum-v1") if source == "checkpoint" else algo.load(directory / "model")
    if source == "set_parameters":
        arguments = {"horizon": model.horizon, "shifted_learning_rate": 5e-3} if algo is CompositeTD3 else {}
        arguments |= {name: getattr(model, name) for name in ("gamma", "tau", "target_policy_noise", "learning_rate")}
        model = algo("MlpPolicy", "Pendulum-v1", policy_kwargs=model.policy_kwargs, buffer_size=100, **arguments)
        model.set_parameters(directory / "model")
    if source == "saved again":
        model.save(tmp_path / "model")
        model = algo.load(tmp_path / "model")
    assert_outputs(model, np.float32(expected["observations"]), expected["saved"])

    buffer_owner = algo.load(directory / "model")
    buffer_owner.load_replay_buffer(directory / "buffer")
    assert buffer_owner.replay_buffer.size() == 40
    sample = gather_windows(buffer_owner.replay_buffer, np.arange(16), 1)
    sample.tensors["noise"] = th.zeros(16, 1, model.n_target_actions)
    schedule = [tuple(name for name in model.method.losses if name != "actor" or step % 2) for step in range(4)]
    model.get_learner().train([(sample, names) for names in schedule], model.get_hyperparameters())
    assert_outputs(model, np.float32(expected["observations"]), expected["after_4_updates"])
    if source == "checkpoint":
        np.testing.assert_array_equal(model.replay_buffer.rows, buffer_owner.replay_buffer.rows)
        assert model.learn(10, reset_num_timesteps=False)._n_updates == 30


@pytest.mark.parametrize("variant", ["raw", "normalized"])
def test_policies_and_actors(saved, algo, variant):
    directory = saved / "models" / f"{algo.__name__}_{variant}"
    expected = json.loads((directory / "expected.json").read_text())
    model, policy = algo.load(directory / "model"), algo.policy_aliases["MlpPolicy"].load(directory / "policy.pt")
    th.testing.assert_close(policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0)
    for actor in (policy, Actor.load(directory / "actor.pt"), type(model.actor).load(directory / "actor.pt")):
        np.testing.assert_allclose(
            actor.predict(np.float32(expected["observations"]))[0], expected["saved"]["action"], atol=1e-5
        )


def test_a_study_continues(saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    before = json.loads((saved / "study/mve_td3/Pendulum-v1_1/run.json").read_text())["curve"]
    run_python("-m", "sb3_composite", "compare", "study.yml", "--out", "study", cwd=tmp_path)
    curves = read_returns(tmp_path / "study")
    assert len(curves) == 12 and curves["mve_td3", 0, 20] == pytest.approx(before[1]["return"])


def test_a_later_format_is_refused(saved, tmp_path):
    plan = json.loads((saved / "study/plan.json").read_text())
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        read_plan(tmp_path)
