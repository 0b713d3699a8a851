"""``sb3-composite report`` merges studies and reads the zoo's own logs."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report_helpers import ENV, FAST, SLOW, edit_file, load_study, summarize, write_study
from rl_zoo3.train import train
from study_helpers import read_files, run_cli

from sb3_composite.study import report

CURVES = {"td3": [SLOW, FAST, [0, 5, 9, 30, 35]], "sac": [FAST, [0, 40, 45, 70, 90], [0, 7, 50, 20, 10]]}


@pytest.fixture(autouse=True)
def work_in_tmp_path_without_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "save_figures", lambda *_: {})


def write_seeds(name, start, stop, envs=(ENV,)):
    arms = {label: runs[start:stop] for label, runs in CURVES.items()}
    return write_study(Path(name), dict.fromkeys(envs, arms), first_seed=start)


def test_parts_merge_to_the_same_bytes_as_the_whole():
    run_cli("report", write_seeds("whole", 0, 3, [ENV, "Ant-v4"]))
    parts = [write_seeds("a", 1, 3), write_seeds("overlapping", 0, 2), write_seeds("c", 0, 3, ["Ant-v4"])]
    before = [read_files(part) for part in parts]
    for _ in range(2):
        run_cli("report a overlapping c --out merged")
        assert Path("merged/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()
    assert [read_files(part) for part in parts] == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("study.json", '"tau": 0.1', '"tau": 0.2', f"tau of td3 on {ENV} is 0.1 in a and 0.2 in b"),
        ("study.json", '"algorithm": "sac"', '"algorithm": "tqc"', "algorithm of sac is 'sac' in a and 'tqc' in b"),
        ("curves.csv", "0,100,10,", "0,100,11,", f"td3 on {ENV}, seed 0 is in both a and b, with different returns"),
    ],
)
def test_runs_that_differ_under_one_label_are_refused_and_can_be_relabelled(name, old, new, message):
    for directory in (write_seeds("a", 0, 1), write_seeds("b", 0, 1)):
        edit_file(directory / "study.json", lambda text: text.replace("{}", f'{{"{ENV}": {{"tau": 0.1}}}}'))
    edit_file(Path("b", name), lambda text: text.replace(old, new))
    output = run_cli("report a b --out merged", status=2)
    assert message in output and "LABEL=PATH" in output and not Path("merged").exists()
    run_cli("report a other=b --out merged")
    assert list(load_study(Path("merged")).arms) == ["td3", "sac", "other-td3", "other-sac"]


def test_budgets_that_differ_are_cut_on_request():
    write_seeds("long", 0, 1)
    write_study(Path("short"), {ENV: {"tqc": [[0, 20, 40]]}})
    assert "Pass --n-timesteps 200 " in run_cli("report long short --out merged", status=2)
    assert "not 150" in run_cli("report long short --n-timesteps 150 --out merged", status=2)
    run_cli("report long short --n-timesteps 200 --out merged")
    assert summarize(Path("merged"))[ENV]["tqc"]["area_ratio"].value == 2


def test_results_in_the_output_directory_are_not_overwritten():
    write_seeds("a", 0, 1), write_seeds("b", 1, 2)
    before = read_files(write_seeds("c", 2, 3))
    assert "seed 2 that this report would overwrite" in run_cli("report a b --out c", status=2)
    assert "--out is required" in run_cli("report a b", status=2) and read_files(Path("c")) == before


def test_text_is_not_a_formula_in_any_csv_file():
    write_study(Path("a"), {"-Env-v0": {"td3": [SLOW]}}, run_columns={"error": "=1+1", "hardware": "''@home"})
    run_cli("report renamed=a --out merged")
    for name in ("curves.csv", "runs.csv", "summary.csv"):
        assert set(pd.read_csv(f"merged/{name}")["env"]) == {"'-Env-v0"}
    assert pd.read_csv("merged/runs.csv")["error"][0] == "'=1+1"
    columns = ["env", "error", "hardware"]
    assert load_study(Path("merged")).runs[columns].equals(load_study(Path("a")).runs[columns])


@pytest.fixture(scope="module")
def zoo_logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zoo") / "logs"
    flags = "--env OneStep-v0 -n 50 --eval-freq 20 --eval-episodes 4 --verbose 0 --device cpu"
    flags += " -params learning_starts:30 batch_size:8 buffer_size:100 policy_kwargs:dict(net_arch=[4])"
    for algo, seed in [("td3", 11), ("td3", 12), ("composite_td3", 13)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                sys, "argv", ["train", "-f", str(directory), "--algo", algo, "--seed", str(seed), *flags.split()]
            )
            train()
    return directory


def test_zoo_logs_are_read_with_their_own_seeds_and_merge_with_a_study(zoo_logs):
    write_study(Path("study"), {"OneStep-v0": {"sac": [[-9, 1, 3, 3, 3]]}})
    edit_file(
        Path("study/study.json"), lambda text: text.replace("400", "40").replace("100", "10").replace(": 5", ": 4")
    )
    edit_file(Path("study/curves.csv"), lambda text: text.replace("00,", "0,"))
    assert "no evaluation at step 0" in run_cli("report", zoo_logs, "study --out merged")
    study, results = load_study(Path("merged")), summarize(Path("merged"))["OneStep-v0"]
    assert study.runs["seed"].tolist() == [13, 11, 12, 0] and set(study.runs["state"]) == {"finished"}
    assert study.baseline == "td3" and results["sac"]["area"].value == 3
    with np.load(zoo_logs / "composite_td3/OneStep-v0_1/evaluations.npz") as evaluations:
        first, last = evaluations["results"].mean(axis=1)
        assert results["composite_td3"]["final_success_rate"].value == evaluations["successes"][-1].mean()
    assert results["composite_td3"]["area"].value == pytest.approx(0.75 * first + 0.25 * last)


def test_zoo_runs_with_other_settings_or_damaged_files_are_named(zoo_logs):
    shutil.copytree(zoo_logs, "logs")
    edit_file(Path("logs/td3/OneStep-v0_2/OneStep-v0/config.yml"), lambda text: text.replace("- 30", "- 31"))
    assert "learning_starts of td3 on OneStep-v0 is 30 in logs/td3/OneStep-v0_1 and 31" in run_cli(
        "report logs --out merged", status=2
    )
    run_cli("report logs/td3/OneStep-v0_1 later=logs/td3/OneStep-v0_2 --out merged")
    assert list(load_study(Path("merged")).arms) == ["td3", "later"]
    Path("logs/td3/OneStep-v0_2/evaluations.npz").write_bytes(b"PK")
    assert "OneStep-v0_2 is damaged" in run_cli("report logs --out other", status=2)
