"""``sb3-composite compare`` trains, continues and extends studies, with real worker processes."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rl_zoo3.enjoy import enjoy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from study_helpers import read_files, read_returns, read_runs, run_cli
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_composite import CompositeTD3, TD3Delta
from sb3_composite.common.randomness import derive_seed
from sb3_composite.study import report
from sb3_composite.study.storage import RunRecord

SMALL = "--device cpu --eval-episodes 1 --hyperparams batch_size:16 policy_kwargs:dict(net_arch=[8])"
TINY = f"--envs Pendulum-v1 --n-timesteps 40 --eval-freq 20 {SMALL} learning_starts:20 buffer_size:100"
RUN = Path("out/td3_delta/Pendulum-v1_1")


@pytest.fixture(autouse=True)
def work_in_tmp_path_without_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "save_figures", lambda *_: {})


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished") / "out"
    run_cli("compare --algos td3_delta td3 --seeds 2 --out", directory, TINY)
    return directory


@pytest.fixture
def study(finished_study, tmp_path):
    return Path(shutil.copytree(finished_study, tmp_path / "out"))


def test_an_extended_study_equals_an_uninterrupted_one(tmp_path):
    Path("study.yml").write_text("""
    envs: [Pendulum-v1]
    seeds: 1
    algos:
      composite_td3: {learning_starts: 200, preset: tuned}
      in_warm_up: {algo: td3, learning_starts: 280, noise_type: ornstein-uhlenbeck, normalize: true}
      sac: {learning_starts: 200, train_freq: 64, gradient_steps: 8}
      ppo: {n_envs: 1, n_steps: 160, n_epochs: 1}
    """)
    run_cli("compare study.yml --n-timesteps 250 --eval-freq 100 --out extended", SMALL)
    assert ("sac", 0, 250) in read_returns(tmp_path / "extended")
    first_seconds = RunRecord.read(tmp_path / "extended/sac/Pendulum-v1_1").curve[2]["wall_seconds"]
    run_cli("compare study.yml --n-timesteps 400 --out extended", SMALL)
    run_cli("compare study.yml --n-timesteps 400 --eval-freq 100 --out whole", SMALL)
    assert read_returns(tmp_path / "extended") == read_returns(tmp_path / "whole")
    assert len(read_returns(tmp_path / "whole")) == 4 * 5
    assert RunRecord.read(tmp_path / "extended/sac/Pendulum-v1_1").curve[2]["wall_seconds"] == first_seconds
    with np.load("extended/sac/Pendulum-v1_1/evaluations.npz") as evaluations:
        assert evaluations["timesteps"].tolist() == [0, 100, 200, 300, 400]


def test_seeds_together_are_extended_exactly(tmp_path):
    command = f"compare --algos composite_td3 --seeds 2 --together 2 {TINY} --out"
    run_cli(command, "extended")
    for name in ("extended", "whole"):
        run_cli(command, name, "--n-timesteps 80")
    assert read_returns(tmp_path / "extended") == read_returns(tmp_path / "whole")


def test_arms_that_are_not_extended_become_partial(study):
    run_cli("compare --algos td3_delta --seeds 2 --out out", TINY, "--n-timesteps 60")
    assert read_runs(study)["state"].tolist() == ["finished"] * 2 + ["partial"] * 2
    run_cli("report out --n-timesteps 40 --out cut")
    assert set(pd.read_csv("cut/runs.csv")["state"]) == {"finished"}


def test_without_checkpoints_a_study_is_not_extended(study):
    assert len(list(study.rglob("checkpoint.zip"))) == 4
    run_cli("compare --algos td3_delta td3 --seeds 3 --drop-checkpoints --out out", TINY)
    assert not list(study.rglob("checkpoint.zip"))
    before = read_files(study)
    output = run_cli("compare --algos td3_delta --out out", TINY, "--n-timesteps 60", status=2)
    assert "td3_delta on Pendulum-v1, seed 0 cannot be extended" in output and read_files(study) == before


def test_a_schedule_is_not_extended():
    command = f"compare --algos td3_delta --seeds 1 --out out {TINY} learning_rate:lin_1e-3"
    run_cli(command)
    assert "learning_rate=lin_1e-3 depends on the budget" in run_cli(command, "--n-timesteps 60", status=2)


def test_halves_merge_to_the_summary_of_the_whole_study(study):
    for seed in (1, 0):
        run_cli(f"compare --algos td3_delta td3 --seed-list {seed} --out half_{seed}", TINY)
    run_cli("report half_1 half_0/report --out merged")
    merged, whole = (pd.read_csv(path, dtype=str) for path in ("merged/summary.csv", study / "report/summary.csv"))
    measures_time = whole["metric"].str.contains("_seconds")
    pd.testing.assert_frame_equal(merged[~measures_time], whole[~measures_time])
    assert merged["metric"].equals(whole["metric"])


def test_the_baseline_stays_until_it_is_changed(study):
    for flags, expected in [("", "td3"), ("--baseline td3_delta", "td3_delta"), ("", "td3_delta")]:
        run_cli("compare --algos plain_td3 --seeds 1 --out out", flags, TINY)
        assert json.loads((study / "report/study.json").read_text())["baseline"] == expected
    assert TD3Delta.load(study / "arms/plain_td3/td3_delta/Pendulum-v1_1/Pendulum-v1").gammas == [0.98]


def test_deleted_runs_stay_in_the_report(study):
    expected = read_returns(study)
    shutil.rmtree(study / "td3_delta")
    before = read_files(study)
    run_cli("report out --out elsewhere")
    assert read_files(study) == before
    assert Path("elsewhere/summary.csv").read_bytes() == (study / "report/summary.csv").read_bytes()
    run_cli("report out")
    run_cli("compare --algos td3 --seeds 3 --out out", TINY)
    assert read_returns(study).items() > expected.items()
    assert "learning_rate" in run_cli("compare --algos td3_delta --out out", TINY, "learning_rate:0.5", status=2)


@pytest.mark.parametrize("records_settings", [True, False])
def test_a_copied_run_with_other_settings_is_refused(study, records_settings):
    run_cli("compare --algos td3_delta --seeds 1 --out other", TINY, "tau:0.5")
    shutil.copytree("other/td3_delta/Pendulum-v1_1", RUN, dirs_exist_ok=True)
    if not records_settings:
        record = RunRecord.read(RUN)
        record.settings = {}
        record.write(RUN)
    for command in ("report out", f"compare --algos td3 --out out {TINY}"):
        assert "Pendulum-v1_1 was trained with tau=0.5" in run_cli(command, status=2)


@pytest.mark.parametrize("lost_files", [["checkpoint.zip"], ["Pendulum-v1.zip"], ["checkpoint.zip", "Pendulum-v1.zip"]])
def test_a_run_with_a_damaged_record_continues_from_what_is_intact(study, lost_files):
    expected = read_returns(study)
    shutil.rmtree(study / "report")
    for path in [RUN / "run.json", *(RUN / name for name in lost_files)]:
        path.write_bytes(path.read_bytes()[:100])
    run_cli("report out")
    assert read_runs(study)["state"].tolist()[1:] == ["finished"] * 3
    output = run_cli("compare --algos td3_delta --seeds 2 --out out", TINY)
    assert read_returns(study) == expected and ("seed 0: finished" in output) == ("Pendulum-v1.zip" in lost_files)
    assert (RUN / "damaged_checkpoint.zip").exists() == (len(lost_files) == 2)


def test_a_damaged_checkpoint_fails_no_seed_of_its_job(study):
    (RUN / "checkpoint.zip").write_bytes(b"PK")
    run_cli("compare --algos td3_delta --seeds 3 --together 3 --out out", TINY, "--n-timesteps 60")
    assert [RunRecord.read(study / f"td3_delta/Pendulum-v1_{index}").steps for index in (1, 2, 3)] == [60] * 3


@pytest.mark.parametrize(
    ("algo", "fault", "together", "error"),
    [
        ("td3_delta", "raise", 1, "the simulator broke"),
        ("td3_delta", "crash", 1, "status -9"),
        ("td3_delta", "raise", 3, "the simulator broke"),
        ("td3_delta", "overflow", 3, "DivergenceError"),
        ("sac", "nan", 1, "DivergenceError"),
    ],
)
def test_one_failure_harms_no_other_run_and_only_divergence_is_scored(algo, fault, together, error, tmp_path):
    overrides = f'learning_starts:50 env_kwargs:{{"fault":"{fault}"}}'
    flags = f"--algos {algo} --envs Faulty-v0 --gym-packages study_helpers --seeds 3 --together {together}"
    run_cli("compare --n-timesteps 100 --eval-freq 50 --preset paper --out out", flags, SMALL, overrides, status=1)
    runs = read_runs(tmp_path / "out")
    assert runs["state"].tolist() == ["finished", "failed", "finished"] and error in runs["error"][1]
    assert set(pd.read_csv("out/report/summary.csv")["runs"]) == {3 if error == "DivergenceError" else 2}


def test_an_arm_whose_runs_all_failed_can_be_corrected(tmp_path):
    command = "compare --algos td3_delta --envs Faulty-v0 --gym-packages study_helpers --seed-list 1 --out out"
    command += f" --n-timesteps 70 --eval-freq 35 {SMALL}"
    run_cli(command, 'env_kwargs:{"fault":"raise"}', status=1)
    run_cli(command.replace("70", "50"), 'env_kwargs:{"fault":"crash"}')
    assert list(read_returns(tmp_path / "out")) == [("td3_delta", 1, step) for step in (0, 35, 50)]
    assert "the simulator broke" in Path("out/replaced/1/td3_delta/Faulty-v0_2/error.txt").read_text()


def test_success_rates_and_tensorboard_logs():
    flags = (
        "--envs OneStep-v0 --gym-packages study_helpers --seeds 1 --n-timesteps 60 --eval-freq 30 --score success_rate"
    )
    output = run_cli(
        "compare --algos td3_delta --tensorboard-log logs --out out",
        flags,
        SMALL,
        "learning_starts:9",
        "--eval-episodes 12",
    )
    rates = pd.read_csv("out/report/curves.csv")["success_rate"].tolist()
    with np.load("out/td3_delta/OneStep-v0_1/evaluations.npz") as evaluations:
        np.testing.assert_array_equal(evaluations["successes"], evaluations["results"] > 1.5)
        assert evaluations["successes"].mean(axis=1) == pytest.approx(rates) and 0 < rates[0] < 1
    assert "Final success rate" in Path("out/report/index.html").read_text() and "success" in output
    assert set(pd.read_csv("out/report/summary.csv")["score"]) == {"success_rate"}
    events = EventAccumulator("logs/td3_delta/OneStep-v0_1").Reload()
    assert [event.value for event in events.Scalars("eval/success_rate")] == pytest.approx(rates)
    assert {"rollout/ep_rew_mean", "train/learning_rate"} <= set(events.Tags()["scalars"])


def test_the_best_model_replays_with_its_own_statistics(monkeypatch):
    run_cli("compare --algos td3_delta --seeds 1 --out out", TINY, "normalize:true", "--n-timesteps 100")
    curve = RunRecord.read(RUN).curve
    best = max(curve, key=lambda point: point["return"])
    assert best is not curve[-1]
    statistics_paths, load = [], VecNormalize.load
    monkeypatch.setattr(VecNormalize, "load", lambda path, env: statistics_paths.append(path) or load(path, env))
    for flags in ("--load-best", ""):
        monkeypatch.setattr(
            sys, "argv", f"enjoy --algo td3_delta --env Pendulum-v1 -f out -n 1 --no-render {flags}".split()
        )
        enjoy()
    best_env, final_env = (load(path, make_vec_env("Pendulum-v1")) for path in statistics_paths)
    assert final_env.obs_rms.count == pytest.approx(101, abs=0.01)
    best_env.training = False
    best_env.seed(derive_seed(0, best["step"], 1))
    assert evaluate_policy(TD3Delta.load(RUN / "best_model"), best_env, 1)[0] == pytest.approx(best["return"])


def test_sweeps_wrappers_other_algorithms_and_what_is_added_later(tmp_path):
    Path("entries.yml").write_text("Pendulum-v1: {policy: MlpPolicy, n_timesteps: 5, normalize: true, n_envs: 2}")
    Path("study.yml").write_text("""
    envs: [Pendulum-v1]
    seeds: [3]
    n_timesteps: 120
    eval_freq: 100
    hyperparams:
      env_wrapper: [sb3_composite.wrappers.RewardNoise: {std: 1e3}]
    algos:
      swept: {algo: composite_td3, conf_file: entries.yml, sweep: {beta: [0, 1e-3]}}
      sac:
    """)
    run_cli("compare study.yml --out out", SMALL)
    run_cli("compare study.yml --out out --algos tqc crossq sac --seeds 3 4", SMALL)
    arms = ["swept-beta=0", "swept-beta=0.001", "sac", "tqc", "crossq"]
    expected = [(arm, "missing" if seed == 4 and "swept" in arm else "finished") for arm in arms for seed in (3, 4)]
    assert list(read_runs(tmp_path / "out")[["algo", "state"]].itertuples(index=False, name=None)) == expected
    curves = read_returns(tmp_path / "out")
    assert curves["swept-beta=0", 3, 0] == curves["swept-beta=0.001", 3, 0]  # The same weights and initial states.
    assert all(-2000 < value < 0 for value in curves.values()) and ("sac", 4, 120) in curves
    assert CompositeTD3.load("out/arms/swept-beta=0.001/composite_td3/Pendulum-v1_4/Pendulum-v1").beta == 1e-3
