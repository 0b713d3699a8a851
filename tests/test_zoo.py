"""The unchanged RL Zoo, in subprocesses and outside the checkout."""

import importlib
import shutil
import sys
import zipfile
from pathlib import Path

import envs  # noqa: F401 (registers the tests' envs)
import gymnasium as gym
import numpy as np
import optuna
import pytest
import rl_zoo3
import yaml
from helpers import assert_same_weights, make_subprocess_env, run_command, run_python
from stable_baselines3 import TD3
from stable_baselines3.common.vec_env import VecNormalize

from sb3_composite import CompositeTD3, register
from sb3_composite.errors import InputError
from sb3_composite.zoo import ALGORITHMS, hyperparams

QUICK = ["-n", 250, "--seed", 0, "--eval-freq", 100, "--eval-episodes", 1, "--device", "cpu"]
TINY = ["-params", "learning_starts:200", "policy_kwargs:dict(net_arch=[16])"]
NO_HOOK = {"SB3_COMPOSITE_NO_HOOK": "1"}
ZOO_COMMAND = Path(sys.executable).with_name("rl_zoo3")


def train(algo, *arguments, **kwargs):
    return run_python("-m", "rl_zoo3.train", "--algo", algo, *QUICK, *arguments, **kwargs)


@pytest.fixture
def call_zoo(tmp_path, monkeypatch):
    """Calls one of the zoo's scripts in this process and in ``tmp_path``, where its start-up is not under test."""
    register()
    monkeypatch.chdir(tmp_path)

    def call(script, *arguments, algo="composite_td3"):
        monkeypatch.setattr(sys, "argv", ["zoo", "--algo", algo, "-f", "logs", *map(str, arguments)])
        getattr(importlib.import_module(f"rl_zoo3.{script}"), script)()

    return call


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder in which our algorithms, with no --env, and stock TD3 have been trained."""
    folder = tmp_path_factory.mktemp("zoo")
    for algo in ALGORITHMS:
        assert f"No --env given: {algo} uses Pendulum-v1" in train(algo, "--save-replay-buffer", *TINY, cwd=folder)
    train("td3", "--env", "Pendulum-v1", *TINY, cwd=folder)
    return folder


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_train_saves_a_run_that_names_its_task_and_enjoy_replays_it(trained, algo):
    folder = trained / "logs" / algo / "Pendulum-v1_1"
    assert ALGORITHMS[algo].load(folder / "Pendulum-v1.zip")._n_updates == 50
    assert "- env\n    - Pendulum-v1" in (folder / "Pendulum-v1" / "args.yml").read_text()
    assert "Episode Reward" in run_python(
        "-m", "rl_zoo3.enjoy", "--algo", algo, "-f", "logs", "--no-render", "-n", 200, cwd=trained
    )


def test_enjoy_allocates_no_buffer(trained, tmp_path):
    shutil.copytree(trained / "logs", tmp_path / "logs")
    path = tmp_path / "logs/composite_td3/Pendulum-v1_1/Pendulum-v1.zip"
    CompositeTD3.load(path, buffer_size=10**15).save(path)
    run_python("-m", "rl_zoo3.enjoy", "--algo", "composite_td3", "-f", "logs", "--no-render", "-n", 2, cwd=tmp_path)


def test_continuing_with_the_saved_buffer(trained, tmp_path):
    start = trained / "logs/composite_td3/Pendulum-v1_1/Pendulum-v1.zip"
    train("composite_td3", "-i", start, "--save-replay-buffer", *TINY, "beta:0.5", cwd=tmp_path)
    model = CompositeTD3.load(tmp_path / "logs/composite_td3/Pendulum-v1_1/Pendulum-v1.zip")
    model.load_replay_buffer(tmp_path / "logs/composite_td3/Pendulum-v1_1/replay_buffer.pkl")
    assert (model._n_updates, model.beta, model.replay_buffer.size()) == (100, 0.5, 500)


@pytest.mark.parametrize("algo", ["composite_td3", "td3"])
def test_the_papers_files_on_mujoco(algo, tmp_path, call_zoo):
    call_zoo(
        "train",
        *QUICK,
        "--env",
        "Ant-v4",
        "--conf-file",
        hyperparams.FOLDER / "paper" / f"{algo}.yml",
        "-n",
        104,
        algo=algo,
    )
    model = (TD3 if algo == "td3" else CompositeTD3).load(tmp_path / "logs" / algo / "Ant-v4_1" / "Ant-v4.zip")
    assert "LeakyReLU" in str(model.critic) and "LeakyReLU" not in str(model.actor) and model.batch_size == 100
    assert algo == "td3" or model.beta == 5e-5


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_mujoco_entry_keeps_its_statistics_when_it_is_continued(algo, tmp_path, call_zoo):
    task, folder = ["--env", "Hopper-v5", "-params", "learning_starts:245"], tmp_path / "logs" / algo
    call_zoo("train", *QUICK, *task, algo=algo)
    call_zoo("train", *QUICK, *task, "-i", folder / "Hopper-v5_1/Hopper-v5.zip", algo=algo)
    saves = ["Hopper-v5_1/best_model.zip", "Hopper-v5_1/Hopper-v5.zip", "Hopper-v5_2/Hopper-v5.zip"]
    best, first, second = (ALGORITHMS[algo].load(folder / name) for name in saves)
    counts = [round(model.policy.standardizer.moments.count) for model in (best, first, second)]
    assert counts == [best.num_timesteps, 251, 502] and second._n_updates == 10


def test_an_agent_that_saw_raw_observations_continues_on_raw_ones(tmp_path, call_zoo):
    call_zoo("train", *QUICK, "--env", "Hopper-v5", *TINY, "preset:'paper'", algo="td3_delta")
    again = ["-i", "logs/td3_delta/Hopper-v5_1/Hopper-v5.zip", "-params", "learning_starts:200"]
    call_zoo("train", *QUICK, "--env", "Hopper-v5", *again, algo="td3_delta")
    model = ALGORITHMS["td3_delta"].load(tmp_path / "logs/td3_delta/Hopper-v5_2/Hopper-v5.zip")
    assert model.policy.standardizer is None and model._n_updates > 50


def test_a_users_file_with_plain_numbers_and_matrix_actions(tmp_path):
    entry = (
        "{n_timesteps: 1.2e2, learning_rate: 1e-3, tau: 5e-3, buffer_size: 1e3, noise_type: normal, noise_std: 1e-1}"
    )
    (tmp_path / "mine.yml").write_text(f"default: {entry}")
    train(
        "td3_delta", "--env", "Matrix-v0", "--gym-packages", "envs", "--conf-file", "mine.yml", "-n", -1, cwd=tmp_path
    )
    model = ALGORITHMS["td3_delta"].load(tmp_path / "logs/td3_delta/Matrix-v0_1/Matrix-v0.zip")
    assert (model.num_timesteps, model.buffer_size, model.action_noise._sigma.tolist()) == (120, 1000, [0.1] * 6)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"horizn": 3}, "nearest valid name is 'horizon'"),
        ({"n_envs": 0}, "n_envs"),
        ({"learning_rate": "cos_1e-3"}, "learning_rate"),
        ({"preset": "fast"}, "Unknown preset"),
        ({"seed": 1}, "command line"),
    ],
)
def test_bad_entries_are_refused(entry, message):
    with pytest.raises(InputError, match=message):
        hyperparams.validate_hyperparams(entry, CompositeTD3)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_our_files_cover_pendulum_and_mujoco(algo):
    entries = yaml.safe_load((hyperparams.FOLDER / f"{algo}.yml").read_text())
    tasks = {
        name for name, spec in gym.registry.items() if "mujoco" in str(spec.entry_point) and spec.version in (4, 5)
    }
    stock_entries = yaml.safe_load((Path(rl_zoo3.__file__).parent / "hyperparams/td3.yml").read_text())
    assert entries.keys() >= stock_entries.keys() | tasks - {"Pusher-v4"}  # Which needs MuJoCo 2.
    for entry in entries.values():
        assert hyperparams.validate_hyperparams(entry, ALGORITHMS[algo])["n_timesteps"] > 0


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_optimize_and_then_train_a_trial(algo, tmp_path, call_zoo):
    study = ["--storage", "study.log", "--study-name", "search", "-params", "learning_starts:245"]
    call_zoo("train", *QUICK, "-optimize", "--n-trials", 2, "--no-optim-plots", *study, algo=algo)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log")))
    trials, number = optuna.load_study(study_name="search", storage=storage).trials, int(algo != "composite_td3")
    assert all(np.isfinite(trial.value) for trial in trials)
    call_zoo("train", *QUICK, "--trial-id", number, *study, algo=algo)
    model, sampled = ALGORITHMS[algo].load(next(tmp_path.glob("logs/*/*/Pendulum-v1.zip"))), trials[number].params
    assert (model.tau, model.critic.widths[1]) == (sampled["tau"], sampled["width"])
    assert model.action_noise._sigma[0] == sampled["noise_std"] and getattr(model, "horizon", None) == sampled.get(
        "horizon"
    )


def test_the_benchmark_script_scores_ours_and_stock(trained):
    run_python("-m", "rl_zoo3.benchmark", "--no-hub", "--log-dir", "logs", "-n", 200, "--num-threads", 1, cwd=trained)
    scored = {
        line.split("|")[1].strip() for line in (trained / "benchmark.md").read_text().splitlines() if "Pendulum" in line
    }
    assert scored == {*ALGORITHMS, "td3"}


def test_record_video(trained):
    run_python(
        "-m",
        "rl_zoo3.record_video",
        "--algo",
        "mve_td3",
        "-f",
        "logs",
        "-n",
        5,
        "--no-render",
        "-o",
        "video",
        cwd=trained,
    )
    assert next((trained / "video").glob("*.mp4")).stat().st_size > 1000


def test_the_rl_zoo3_command_trains_and_plots(tmp_path):
    for seed in (0, 1):  # The zoo's plots need two runs, and two episodes in an evaluation.
        options = [*QUICK, "-n", 400, "--eval-episodes", 2, "--seed", seed, *TINY]
        run_command(ZOO_COMMAND, "train", "--algo", "composite_td3", *options, cwd=tmp_path)
    common = ["-a", "composite_td3", "-e", "Pendulum-v1", "-f", "logs"]
    run_command(ZOO_COMMAND, "plot_train", *common, "-w", 1, cwd=tmp_path)
    table = run_command(
        ZOO_COMMAND, "all_plots", *common, "--no-display", "--no-million", "-o", "results", cwd=tmp_path
    )
    assert "COMPOSITE_TD3" in table and "+/-" in table
    run_command(ZOO_COMMAND, "plot_from_file", "-i", "results.pkl", "--no-million", "-o", "figure", cwd=tmp_path)
    assert list(tmp_path.glob("figure*"))


def test_stock_algorithms_train_and_replay_as_without_us(trained, tmp_path):
    train("td3", "--env", "Pendulum-v1", *TINY, cwd=tmp_path, env=make_subprocess_env(**NO_HOOK))
    assert_same_weights(
        *(TD3.load(folder / "logs/td3/Pendulum-v1_1/Pendulum-v1.zip") for folder in (trained, tmp_path))
    )
    enjoy = ["-m", "rl_zoo3.enjoy", "--algo", "td3", "--env", "Pendulum-v1", "-f", "logs", "--no-render", "-n", 200]
    assert run_python(*enjoy, cwd=trained) == run_python(*enjoy, cwd=tmp_path, env=make_subprocess_env(**NO_HOOK))


def test_with_the_hook_off_register_does_its_work(tmp_path):
    env = make_subprocess_env(**NO_HOOK)
    assert "invalid choice: 'td3_delta'" in train("td3_delta", cwd=tmp_path, env=env, status=2)
    script = "import sb3_composite; sb3_composite.register(); from rl_zoo3.train import train; train()"
    run_python("-c", script, "--algo", "td3_delta", *QUICK, *TINY, cwd=tmp_path, env=env)
    assert zipfile.is_zipfile(tmp_path / "logs/td3_delta/Pendulum-v1_1/Pendulum-v1.zip")


def test_the_hook_imports_nothing_else(tmp_path):
    modules = set(run_python("-c", "import sys; print(*sys.modules)", cwd=tmp_path).split())
    assert "_sb3_composite_hook" in modules and not modules & {"sb3_composite", "numpy", "torch"}


@pytest.fixture
def clone(tmp_path):
    """The layout of a clone of the zoo: its scripts and hyperparameters lie beside the package."""
    shutil.copytree(Path(rl_zoo3.__file__).parent, tmp_path / "rl_zoo3")
    shutil.move(tmp_path / "rl_zoo3" / "hyperparams", tmp_path / "hyperparams")
    for name in ("train", "enjoy"):
        (tmp_path / f"{name}.py").write_text(f"from rl_zoo3.{name} import {name}\n\n{name}()\n")
    return tmp_path


def test_inside_a_clone_of_the_zoo(clone):
    run_python("train.py", "--algo", "composite_td3", *QUICK, *TINY, cwd=clone)
    assert "Episode Reward" in run_python(
        "enjoy.py", "--algo", "composite_td3", "-f", "logs", "--no-render", "-n", 200, cwd=clone
    )


def test_a_zoo_that_has_moved_things_gives_one_message_and_keeps_its_own_algorithms(clone):
    for path in (clone / "rl_zoo3").glob("*.py"):
        path.write_text(path.read_text().replace("HYPERPARAMS_CONVERTER", "CONVERTERS"))
    output = run_python("train.py", "--algo", "td3", "--env", "Pendulum-v1", *QUICK, *TINY, cwd=clone)
    assert output.count("sb3_composite could not add its algorithms") == 1 and "HYPERPARAMS_CONVERTER" in output


def test_params_and_optimize_change_only_what_they_name(call_zoo, monkeypatch):
    models, setup_model = [], CompositeTD3._setup_model
    monkeypatch.setattr(CompositeTD3, "_setup_model", lambda model: (setup_model(model), models.append(model)))
    Path("entry.yml").write_text("default: {preset: tuned, policy_kwargs: 'dict(n_critics=3, activation_fn=nn.ELU)'}")
    options = ["--env", "Pendulum-v1", "-n", 10, "-c", "entry.yml", "--eval-episodes", 1, "-params", "noise_std:0.3"]
    call_zoo("train", *options, "policy_kwargs:dict(net_arch=[8], residual=False)")
    call_zoo("train", *options, "-optimize", "--n-trials", 1, "--no-optim-plots")
    assert [(model.policy.residual, model.actor.net_arch == [8]) for model in models] == [(False, True), (True, False)]
    assert models[0].action_noise._sigma == [0.3]
    for model in models:
        assert model.policy.normalize_observations and model.critic.n_critics == 3 and "ELU" in str(model.actor)


def test_a_task_without_an_entry_gets_the_preset_and_its_policy(call_zoo):
    call_zoo("train", "--env", "Reach-v0", "-n", 10)
    model = CompositeTD3.load("logs/composite_td3/Reach-v0_1/Reach-v0.zip")
    assert (model.preset, model.n_steps, type(model.policy).__name__) == ("tuned", 3, "MultiInputPolicy")


def test_every_model_under_vec_normalize_is_replayed_with_its_own_statistics(call_zoo, monkeypatch):
    options = ["--env", "Pendulum-v1", "-n", 30, "--eval-freq", 20, "--eval-episodes", 1, "-params", "buffer_size:50"]
    call_zoo("train", *options, "normalize:True")
    call_zoo("train", *options, "-i", "logs/composite_td3/Pendulum-v1_1/Pendulum-v1.zip")
    counts, load = [], VecNormalize.load
    monkeypatch.setattr(
        VecNormalize, "load", lambda *args: counts.append(round((env := load(*args)).obs_rms.count)) or env
    )
    for flags in ([1], [1, "--load-best"], [2], [2, "--load-best"]):
        call_zoo("enjoy", "--env", "Pendulum-v1", "--no-render", "-n", 1, "--exp-id", *flags)
    assert counts == [31, 21, 62, 52]
