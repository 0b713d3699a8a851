"""The launcher under kills, signals and hangs, on this machine and on a real Ray cluster."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from stable_baselines3.common.monitor import load_results
from study_helpers import read_returns, read_runs, run_cli, start_process, wait_until

from sb3_composite import CompositeTD3
from sb3_composite.study import report
from sb3_composite.study.launch import progress
from sb3_composite.study.launch.local_pool import LocalPool, list_devices
from sb3_composite.study.launch.ray_pool import resolve_ray_device
from sb3_composite.study.run.specification import Resources, Run
from sb3_composite.study.storage import RunRecord

OWN_ALGORITHMS = ["composite_td3", "td3_delta", "mve_td3"]
STUDY = """
algos: [composite_td3, td3_delta, mve_td3, td3]
envs: [Hopper-v4]
seeds: 1
n_timesteps: 1e3
eval_freq: 2e2
eval_episodes: 2
conf_file: paper
hyperparams:
  learning_rate: 2e-3
  batch_size: 32
  policy_kwargs: dict(net_arch=[16, 16])
"""
COMPARE = "compare study.yml --out out --device cpu"


def start_launcher(directory, flags="", **variables):
    return start_process(directory, "-m sb3_composite", COMPARE, "--checkpoint-seconds 0.1", flags, **variables)


def has_checkpoint_and_is_partial(directory, algo, run_id=1):
    path = directory / "out" / algo / f"Hopper-v4_{run_id}"
    return (path / "checkpoint.zip").exists() and RunRecord.read(path).state == "partial"


def has_exited(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(autouse=True)
def work_in_tmp_path_without_figures(tmp_path, monkeypatch):
    (tmp_path / "study.yml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "save_figures", lambda *_: {})


@pytest.fixture(scope="module")
def uninterrupted_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    (directory / "study.yml").write_text(STUDY)
    run_cli("compare", directory / "study.yml", "--device cpu --out", directory / "out")
    return directory / "out"


def test_a_study_leaves_its_report_and_the_zoos_layout(uninterrupted_study):
    def run_command(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    expected = {(algo, 0, step) for algo in [*OWN_ALGORITHMS, "td3"] for step in range(0, 1001, 200)}
    assert read_returns(uninterrupted_study).keys() == expected
    last_point = RunRecord.read(uninterrupted_study / "composite_td3/Hopper-v4_1").curve[-1]
    assert all(last_point[key] > 0 for key in ("wall_seconds", "cpu_seconds", "td_error_q", "td_error_truncated_50"))
    assert "td_errors_composite_td3" in (uninterrupted_study / "report/index.html").read_text()
    assert CompositeTD3.load(uninterrupted_study / "composite_td3/Hopper-v4_1/best_model").lr_schedule(1) == 2e-3
    plot = ["-m", "rl_zoo3.cli", "all_plots", "-a", *OWN_ALGORITHMS, "--env", "Hopper-v4", "--no-display"]
    assert "+/-" in run_command(sys.executable, *plot, "-f", uninterrupted_study)
    (uninterrupted_study / "report/curves.csv").unlink()
    run_command(Path(sys.executable).with_name("sb3-composite"), "report", uninterrupted_study)
    assert read_returns(uninterrupted_study).keys() == expected


def test_killed_twice_it_ends_with_the_same_curves(uninterrupted_study, tmp_path):
    for algo in ("composite_td3", "td3"):
        with start_launcher(tmp_path, "--jobs 1"):
            wait_until(lambda algo=algo: has_checkpoint_and_is_partial(tmp_path, algo))
        assert RunRecord.read(tmp_path / "out" / algo / "Hopper-v4_1").state == "partial"
    finished_model = tmp_path / "out/composite_td3/Hopper-v4_1/Hopper-v4.zip"
    modification_time = finished_model.stat().st_mtime_ns
    run_cli(COMPARE)
    assert finished_model.stat().st_mtime_ns == modification_time
    assert read_returns(tmp_path / "out") == read_returns(uninterrupted_study)
    for algo in ("composite_td3", "td3"):
        episodes = [load_results(each / algo / "Hopper-v4_1") for each in (tmp_path / "out", uninterrupted_study)]
        assert episodes[0].r.tolist() == episodes[1].r.tolist()


@pytest.mark.parametrize("cause", ["Ctrl-C", "launcher killed", "SIGTERM together"])
def test_stopping_leaves_a_checkpoint_and_a_second_launcher_is_refused(cause, tmp_path):
    flags = "--algos td3_delta --n-timesteps 1e6 --checkpoint-seconds 1000 --hyperparams compile:false"
    flags += " --seeds 2 --together 2 --cores 2" if "together" in cause else ""
    directory = tmp_path / "out/td3_delta/Hopper-v4_1"
    with start_launcher(tmp_path, flags) as launcher:
        wait_until(lambda: RunRecord.read(directory).steps)
        if cause == "Ctrl-C":
            assert "Another launcher" in run_cli(COMPARE, flags, status=2)
            os.killpg(launcher.pid, signal.SIGINT)
        else:
            launcher.send_signal(signal.SIGTERM if "SIGTERM" in cause else signal.SIGKILL)
        assert launcher.wait(60) == (-9 if cause == "launcher killed" else 130)
        wait_until((directory / "checkpoint.zip").exists)
    assert RunRecord.read(directory).state == "partial" and not (directory / "Hopper-v4.zip").exists()


@pytest.mark.parametrize(("signals", "timeout"), [("SIGTERM", 1), ("SIGKILL", 1), ("SIGTERM SIGTERM", 1000)])
def test_a_hung_env_is_killed(signals, timeout, tmp_path):
    flags = f"--algos td3_delta --envs Faulty-v0 --gym-packages study_helpers --seed-list 1 --stop-timeout {timeout}"
    pid_path = tmp_path / "hung_pid"
    with start_launcher(tmp_path, flags + ' --hyperparams env_kwargs:{"fault":"hang"}') as launcher:
        worker_pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text()))
        for name in signals.split():
            launcher.send_signal(getattr(signal, name))
            if name == "SIGTERM":
                wait_until(lambda: f"Waiting up to {timeout} s for 1 running" in (tmp_path / "log").read_text())
        assert launcher.wait(30) == (-9 if signals == "SIGKILL" else 130)
        wait_until(lambda: has_exited(worker_pid))


def make_run(directory):
    return Run("td3", "td3", "Pendulum-v1", 0, directory, {}, 100, 50, 1, [])


def test_a_stalled_run_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0)
    RunRecord("partial", steps=30).write(tmp_path)
    display = progress.ProgressDisplay()
    display.add_run(make_run(tmp_path))
    for _ in range(2):
        display.update([make_run(tmp_path)])
    assert "Waiting for td3 on Pendulum-v1, seed 0, which has been at step 30" in capsys.readouterr().err


@pytest.mark.parametrize(("cores", "normalize", "in_policy"), [(1, "{norm_reward: false}", False), (2, "false", True)])
def test_seeds_together_follow_seeds_alone_and_survive_a_kill(cores, normalize, in_policy, tmp_path):
    text = STUDY.replace("1e3", "400") + f"  learning_starts: 360\n  normalize: {normalize}\n"
    overrides = {"policy_kwargs": f"dict(normalize_observations={in_policy})"}
    arms = str(dict.fromkeys(OWN_ALGORITHMS, overrides) | {"td3": {}})
    (tmp_path / "study.yml").write_text(text.replace("[composite_td3, td3_delta, mve_td3, td3]", arms))
    alone, together = tmp_path / "alone", tmp_path / "out"
    run_cli(COMPARE, "--seeds 2 --out alone --algos", *OWN_ALGORITHMS)
    flags = f"--seeds 2 --together 2 --cores {cores} --jobs 1"
    with start_launcher(tmp_path, f"{flags} --checkpoint-seconds 0.02"):
        wait_until(lambda: has_checkpoint_and_is_partial(tmp_path, "composite_td3", 2))
    assert "td3 on Hopper-v4 is not trained together: only" in run_cli(COMPARE, flags)
    own_returns = {key: value for key, value in read_returns(together).items() if key[0] != "td3"}
    assert own_returns == pytest.approx(read_returns(alone), rel=1e-3)
    for algo in OWN_ALGORITHMS:
        names = [{path.name for path in (each / algo / "Hopper-v4_2").glob("[A-Za-z]*")} for each in (alone, together)]
        assert names[0] == names[1]
    models = [CompositeTD3.load(each / "composite_td3/Hopper-v4_2/Hopper-v4") for each in (alone, together)]
    np.testing.assert_allclose(*(model.policy.parameters_to_vector() for model in models), atol=1e-4)
    assert all(next(iter(model.critic.optimizer.state.values()))["step"] == 40 for model in models)


def test_local_jobs_are_spread_over_the_gpus(tmp_path):
    assert (list_devices("auto", 0), list_devices("cuda:1", 2), list_devices("cpu", 2)) == (
        ["auto"],
        ["cuda:1"],
        ["cpu"],
    )
    pool = LocalPool(Resources(), list_devices("auto", 2), capacity=3, stop_timeout=0)
    with contextlib.closing(pool):
        for _ in range(3):
            pool._start_job([make_run(tmp_path)])
        assert [device for _, device in pool._processes.values()] == ["cuda:0", "cuda:1", "cuda:0"]


def test_on_ray_a_job_uses_a_gpu_only_if_it_reserves_one():
    assert [resolve_ray_device("auto", gpus) for gpus in (0, 0.25)] == ["cpu", "cuda"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ray-address local", "--ray-address='local' would start a new Ray cluster"),
        ("--ray-address auto", "RAY_ADDRESS='local' would start a new Ray cluster"),
        ("--ray-address 127.0.0.1:1 --device cuda", "needs a share of a GPU"),
        ("--ray-address 127.0.0.1:1 --device cuda:1 --gpus 1", "Pass --device cuda"),
    ],
)
def test_bad_ray_requests_are_refused_before_ray_is_used(flags, message, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr("sb3_composite.study.launch.launcher.RayPool", None)
    assert message in run_cli(COMPARE, flags, status=2) and not (tmp_path / "out").exists()


RAY_HEAD = """
import pathlib, time, ray
context = ray.init(address="local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
pathlib.Path("address").write_text(context.address_info["address"])
time.sleep(600)
"""


def test_on_ray_with_an_impossible_request_and_a_worker_killed(uninterrupted_study, tmp_path):
    # Loopback only. Without this file in its home, Ray asks cloud metadata services, even with reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": str(tmp_path)}
    (tmp_path / "head").mkdir()
    (tmp_path / "head/main.py").write_text(RAY_HEAD)
    address_path, log_path = tmp_path / "head/address", tmp_path / "log"
    with start_process(tmp_path / "head", "main.py", **variables) as head:
        address = wait_until(lambda: address_path.exists() and address_path.read_text())
        flags = f"--algos composite_td3 --ray-address {address}"
        with start_launcher(tmp_path, f"{flags} --cores 64", **variables) as launcher:
            wait_until(lambda: "Waiting for a Ray node with 64 CPUs and 0 GPUs" in log_path.read_text())
            launcher.terminate()
            assert launcher.wait(30) == 130
        with start_launcher(tmp_path, flags, **variables) as launcher:
            directory = tmp_path / "out/composite_td3/Hopper-v4_1"
            wait_until(lambda: has_checkpoint_and_is_partial(tmp_path, "composite_td3") or launcher.poll() is not None)
            workers = []
            for child in psutil.Process(head.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    workers += [child] if any(str(directory) in file.path for file in child.open_files()) else []
            (worker,) = [child for child in workers if child.name().startswith("ray::")]
            worker.kill()
            assert RunRecord.read(directory).state == "partial"
            assert launcher.wait(300) == 0, log_path.read_text()
        head.send_signal(signal.SIGINT)
        head.wait(60)
    assert read_runs(tmp_path / "out")["state"].tolist() == ["finished"]
    assert read_returns(tmp_path / "out").items() <= read_returns(uninterrupted_study).items()
