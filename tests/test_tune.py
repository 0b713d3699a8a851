"""``sb3-composite tune``, with real training."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from rl_zoo3.train import train
from study_helpers import read_runs, run_cli, start_process, wait_until

from sb3_composite import TD3Delta
from sb3_composite.study import report
from sb3_composite.study.tune.search import Search
from sb3_composite.study.tune.trial import TrialRecord, compute_trial_scores

TASK = "--envs OneStep-v0 --gym-packages study_helpers --device cpu --jobs 1"
SEARCH = (
    f"tune --algo plain_td3 {TASK} --seed-list 3 --n-timesteps 160 --eval-freq 40 --eval-episodes 10 --confirm-seeds 2"
)
SEARCH += " --ranges ranges.yml --out out --hyperparams learning_rate:1e-7 learning_starts:10 batch_size:16"
SEARCH += " policy_kwargs:dict(net_arch=[16]) actor_learning_rate:null --n-trials 6"
RANGES = "learning_rate: {low: 1e-4, high: 3e-2, log: true}\npolicy_kwargs.net_arch: [[16], {pi: [16], qf: [16]}]\n"


@pytest.fixture(autouse=True)
def work_in_tmp_path_without_figures(tmp_path, monkeypatch):
    (tmp_path / "ranges.yml").write_text(RANGES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "save_figures", lambda *_: {})


def read_trials(directory):
    path = directory / "search.json"
    return json.loads(path.read_text())["trials"] if path.exists() else []


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    (directory / "ranges.yml").write_text(RANGES)
    run_cli(SEARCH, "--ranges", directory / "ranges.yml", "--out", directory / "out")
    return directory / "out"


def test_a_bad_learning_rate_is_recovered_and_confirmed_on_fresh_seeds(finished_search):
    trials = pd.read_csv(finished_search / "trials.csv")
    assert set(trials["state"]) == {"complete", "pruned"} and trials["learning_rate"][0] > 1e-3
    assert (trials["steps"] < 160).equals(trials["state"] == "pruned")
    assert not list((finished_search / "trials").rglob("checkpoint.zip"))
    importances = pd.read_csv(finished_search / "importances.csv", index_col="parameter")["importance"]
    assert importances.idxmax() == "learning_rate" and importances.sum() == pytest.approx(1, abs=1e-3)
    label = f"trial-{trials['trial'][0]}"
    runs = read_runs(finished_search / "confirmation")
    assert runs[["algo", "seed"]].to_numpy().tolist() == [["start", 4], ["start", 5], [label, 4], [label, 5]]
    ratio = pd.read_csv(finished_search / "confirmation/report/summary.csv").query("metric == 'area_ratio'")
    assert ratio["value"].item() > 1
    assert f"its area is {ratio['value'].item():.2f} " in (finished_search / "best.yml").read_text()


def test_the_zoo_trains_with_the_best_settings(finished_search, monkeypatch):
    flags = "--algo td3_delta --env OneStep-v0 -n 20 --eval-freq -1 --verbose 0 --conf-file"
    monkeypatch.setattr(sys, "argv", ["train", *flags.split(), str(finished_search / "best.yml")])
    train()
    model, best = (
        TD3Delta.load("logs/td3_delta/OneStep-v0_1/OneStep-v0"),
        pd.read_csv(finished_search / "trials.csv").iloc[0],
    )
    assert model.lr_schedule(1) == pytest.approx(best["learning_rate"]) and model.gammas == [0.99]
    assert model.policy.net_arch == json.loads(best["policy_kwargs.net_arch"])


def test_a_killed_search_ends_like_an_uninterrupted_one(finished_search, tmp_path):
    with start_process(tmp_path, "-m sb3_composite", SEARCH):
        wait_until(lambda: any(trial["steps"] for trial in read_trials(tmp_path / "out")[1:]))
    assert read_trials(tmp_path / "out")[-1]["state"] == "running"
    run_cli(SEARCH, "--n-trials 2 --confirm-seeds 1")
    assert read_trials(tmp_path / "out") == read_trials(finished_search)[:2]


def test_a_search_with_other_settings_is_refused(finished_search):
    shutil.copytree(finished_search, "out")
    assert "n_timesteps was 160" in run_cli(SEARCH, "--n-timesteps 300", status=2)
    Path("ranges.yml").write_text(RANGES.replace("3e-2", "1e-2"))
    assert "ranges.learning_rate.high was 0.03" in run_cli(SEARCH, status=2)


def test_the_default_ranges_with_seeds_together_on_two_tasks():
    flags = "--seeds 2 --together 2 --n-trials 1 --n-timesteps 20 --eval-freq 20 --eval-episodes 1 --confirm-seeds 1"
    run_cli(
        "tune --algo composite_td3 --out out",
        TASK,
        flags,
        "--envs OneStep-v0 Pendulum-v1 --hyperparams learning_starts:16",
    )
    (trial,), entries = read_trials(Path("out")), yaml.safe_load(Path("out/best.yml").read_text())
    assert {env: len(curves) for env, curves in trial["curves"].items()} == {"OneStep-v0": 2, "Pendulum-v1": 2}
    assert [entry["horizon"] for entry in entries.values()] == [trial["params"]["horizon"]] * 2
    assert entries["OneStep-v0"]["preset"]["policy_kwargs"]["normalize_observations"]


@pytest.mark.parametrize(("fault", "state"), [("raise", "failed"), ("overflow", "complete")])
def test_divergence_is_scored_and_another_failure_is_not(fault, state):
    flags = "--envs Faulty-v0 --seed-list 1 --n-trials 1 --no-pruning --confirm-seeds 1 --preset paper"
    flags += f' --hyperparams env_kwargs:{{"fault":"{fault}"}}'
    run_cli(SEARCH, flags, "--n-timesteps 120", status=int(state == "failed"))
    (trial,) = read_trials(Path("out"))
    assert trial["state"] == state and Path("out/best.yml").exists() == (state == "complete")
    assert ("the simulator broke" in trial["error"]) == (state == "failed")


def test_scores_are_normalised_by_task_and_averaged():
    def make_trial(number, curves):
        return TrialRecord(number, {}, {}, {}, steps=20, curves=curves)

    first = make_trial(0, {"A": [[-100, -50, 0], [-100, -100]], "B": [[0, 4000, 4000]] * 2})
    second = make_trial(1, {"A": [[0, 0, 0]] * 2, "B": [[0, 0, 0]] * 2})
    assert compute_trial_scores([first, second], [0, 10, 20]) == {0: (0.25 + 0.75) / 2, 1: 0.5}


@pytest.mark.parametrize(("level", "is_pruned"), [(0.46, False), (0.44, True)])
def test_only_a_trial_that_is_clearly_below_the_median_is_pruned(level, is_pruned):
    trials = [
        TrialRecord(number, {}, {}, {}, "complete", steps=4, curves={"A": [[value] * 5]})
        for number, value in enumerate([0, 0.5, 1])
    ]
    trials.append(TrialRecord(3, {}, {}, {}, steps=1, curves={"A": [[level] * 2]}))
    problem = SimpleNamespace(settings=SimpleNamespace(n_timesteps=4, eval_freq=1))
    assert Search(problem, trials).should_prune(trials[-1]) == is_pruned


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: [0.1]", "nearest valid name is 'learning_rate'"),
        ("tau: {low: 0,01, high: 0.1}", "Write numbers like 0.001"),
        ("tau: {low: 0, high: 0.1, log: true}", "low must be a finite number above 0"),
        ("tau: {low: 0.2, high: 0.1}", "high must be"),
        ("gamma: {low: 0.9, high: 99}", "gamma must be"),
        ("batch_size: {low: 32, high: 256}", "integer: true"),
        ("tau: 0.01", "must be a list of choices, or an interval"),
        ("", "number of hyperparameters"),
    ],
)
def test_bad_ranges_are_refused_before_anything_is_written(text, message):
    Path("ranges.yml").write_text(text)
    assert message in run_cli(SEARCH, status=2) and not Path("out").exists()


def test_a_stock_algorithm_needs_ranges():
    assert "--ranges" in run_cli("tune --algo td3 --envs Pendulum-v1 --n-timesteps 100 --out out", status=2)
