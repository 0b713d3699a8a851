"""``sb3-composite tabular``: the experiment, its statistics and its files."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from sb3_composite.cli import main
from sb3_composite.tabular import command
from sb3_composite.tabular.experiment import Plan
from sb3_composite.tabular.figures import FIGURES
from sb3_composite.tabular.tables import savings_table


def tabular(out, options):
    return main(["tabular", "--out", str(out), *options.split()])


def test_savings_match_an_independent_implementation(tmp_path, capsys):
    assert tabular(tmp_path, "--horizons 20 50 --seeds 2 --jobs 2") == 0

    convergence = pd.read_csv(tmp_path / "convergence.csv")
    assert list(convergence) == ["horizon", "method", "seed", "updates"]
    savings = savings_table(convergence)
    # Its range of savings over ten data sets, and its mean number of Q-learning updates.
    for horizon, low, high, updates in (20, 0.41, 0.54, 3.76e6), (50, 0.60, 0.66, 25.1e6):
        assert low <= savings.saving[horizon] <= high
        assert savings.q_learning[horizon] == pytest.approx(updates, rel=0.15)

    printed = capsys.readouterr().out
    assert (tmp_path / "summary.txt").read_text() in printed
    row = next(line.split() for line in printed.splitlines() if line.startswith("20 "))
    assert (row[1], row[6], row[-1]) == ("2/2", f"{savings.saving[20]:.1%}", "44%")
    assert "K = 20, n_step: 2 of 2 runs" in printed
    for name in FIGURES:
        assert imread(tmp_path / name).std() > 0.05


def test_runs_that_do_not_converge_have_empty_cells_and_no_saving(tmp_path, capsys):
    assert tabular(tmp_path, "--horizons 10 --seeds 1 --budget 1") == 0
    assert {"10,q_learning,0,", "10,composite,0,"} <= set((tmp_path / "convergence.csv").read_text().splitlines())
    printed = capsys.readouterr().out
    assert ["10", "0/1", *"------", "11%"] in [line.split() for line in printed.splitlines()]
    assert "K = 10, composite: 1 of 1 runs" in printed


def test_results_do_not_depend_on_threads_or_on_the_order_of_horizons(tmp_path):
    assert tabular(tmp_path / "a", "--horizons 5 6 --seeds 2 --jobs 1") == 0
    assert tabular(tmp_path / "b", "--horizons 6 5 6 --seeds 2 --jobs 3") == 0
    for name in command.OUTPUTS:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_statistics_pair_the_runs_of_a_data_set_and_leave_out_incomplete_pairs():
    updates = {"q_learning": [100, 200, 400, 50], "composite": [60, 100, 160, np.nan]}
    rows = [(20, method, seed, value) for method, values in updates.items() for seed, value in enumerate(values)]
    row = savings_table(pd.DataFrame(rows, columns=["horizon", "method", "seed", "updates"])).loc[20]
    assert row[["pairs", "min", "saving", "max"]].tolist() == pytest.approx([3, 0.4, 0.5, 0.6])
    margin = 4.302653 * 0.1 / 3**0.5  # Student's t with two degrees of freedom.
    assert [row.low, row.high] == pytest.approx([0.5 - margin, 0.5 + margin])
    t = np.mean([40, 100, 240]) / (np.std([40, 100, 240], ddof=1) / 3**0.5)
    assert row.p == pytest.approx(1 - t / (2 + t**2) ** 0.5)


@pytest.mark.parametrize(("horizons", "expected"), [([10, 20, 50], 20), ([8, 25, 100], 25)])
def test_figures_use_the_horizon_nearest_the_papers(horizons, expected):
    assert Plan(horizons, seeds=1).figure_horizon == expected


def test_an_interruption_keeps_finished_runs_and_no_stale_summary(tmp_path, monkeypatch):
    run_data_set = command.run_data_set
    as_completed = command.as_completed

    def interrupt_after_one(futures):
        yield next(as_completed(futures[:1]))
        raise KeyboardInterrupt

    def endless_after_the_first(plan, horizon, seed, advance):
        return run_data_set(Plan([horizon], 1, budget=10**6) if seed else plan, horizon, seed, advance)

    monkeypatch.setattr(command, "as_completed", interrupt_after_one)
    monkeypatch.setattr(command, "run_data_set", endless_after_the_first)
    (tmp_path / "summary.txt").write_text("of an earlier experiment")
    assert tabular(tmp_path, "--horizons 5 --seeds 3 --jobs 1") == 130
    assert [path.name for path in tmp_path.iterdir()] == ["convergence.csv"]
    assert set(pd.read_csv(tmp_path / "convergence.csv").seed) == {0}


@pytest.mark.parametrize(
    "options", ["--horizons 3", "--horizons 1001", "--seeds 0", "--seeds 1001", "--budget 0", "--jobs 0"]
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, capsys, options):
    assert tabular(tmp_path / "out", options) == 2
    option, value = options.split()
    message = capsys.readouterr().err
    assert f"{option} must be" in message
    assert f"not {value}." in message
    assert not (tmp_path / "out").exists()


def test_an_unusable_folder_is_refused_before_training(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "run_data_set", lambda *args: pytest.fail("Training started."))
    (tmp_path / "file").touch()
    assert tabular(tmp_path / "file", "") == 2
    assert "is not a folder that can be written to" in capsys.readouterr().err
    (tmp_path / "summary.txt").mkdir()
    assert tabular(tmp_path, "") == 2
    assert "summary.txt is a folder" in capsys.readouterr().err


def test_torch_is_not_imported_and_without_numba_the_command_says_what_to_install(tmp_path):
    script = """
import sys
sys.modules["numba"] = None
from sb3_composite.cli import main
from sb3_composite.tabular import ChainEnv, exact_values
print(exact_values(ChainEnv(7)).q[0, 0])
print(main(["tabular", "--out", sys.argv[1]]), "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.stdout.split() == ["-7.0", "2", "False"]
    assert "pip install 'sb3_composite[tabular]'" in result.stderr
