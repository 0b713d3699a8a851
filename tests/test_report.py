"""The report: its statistics against hand-computed cases, its handling of input, and what it writes."""

import csv
import html
import io
import math
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from pytest import approx
from report_helpers import ENV, FAST, SLOW, edit_file, get_warnings, load_study, summarize, write_study

from sb3_composite.cli import main
from sb3_composite.errors import InputError
from sb3_composite.study.report import ReportOptions, build_report, figures, stats, wording
from sb3_composite.study.report.figures import generate_figures
from sb3_composite.study.report.figures.td_errors import select_td_errors
from sb3_composite.study.report.latex import format_latex_tables
from sb3_composite.study.report.references import read_reference_curves
from sb3_composite.study.report.scoring import score_tasks
from sb3_composite.study.report.summary import ALL_TASKS, format_summary, summarize_study

RESULTS = Path(__file__).parents[1] / "benchmark/results"


@pytest.fixture
def score(tmp_path):
    """The results by arm of a study of one task."""
    return lambda arms, **options: summarize(write_study(tmp_path, {ENV: arms}, **options))[ENV]


@pytest.fixture
def small_study(tmp_path):
    return write_study(tmp_path / "small", {ENV: {"td3": [SLOW, SLOW], "sac": [FAST, SLOW]}})


def make_flat_curves(*levels):
    return [[level] * 3 for level in levels]


# Statistics


def test_area_is_a_trapezoid_mean_and_interpolates_its_end():
    steps, curve = np.array([0, 100, 300]), np.array([[0.0, 10, 30]])
    assert stats.compute_area(steps, curve) == approx([(500 + 4000) / 300])
    assert stats.compute_area(steps, curve, 0.5) == approx([(500 + 50 * 12.5) / 150])


def test_final_return_is_the_last_tenth():
    assert stats.compute_final_score(np.arange(21.0)) == 19.5
    assert stats.compute_final_score(np.arange(22.0)) == 20
    assert stats.compute_final_score(np.array([100.0, 1])) == 1


def test_interquartile_mean_and_probability_of_improvement(score):
    arm = score({"td3": make_flat_curves(1, 2, 4, 9), "sac": make_flat_curves(2, 5, 7, 100)})["sac"]
    assert arm["area"].value == 28.5
    assert arm["area_iqm"].value == arm["final_return_iqm"].value == 6
    assert arm["area_normalized_iqm"].value == 6 / 4
    assert arm["area_improvement"].value == (1.5 + 3 + 3 + 4) / 16


def test_statistics_of_the_median_curve(score):
    composite = [[0, 20, 40, 80, 60], [0, 10, 20, 40, 30], [0, 40, 80, 160, 120]]
    arms = score({"td3": [SLOW] * 3, "composite_td3": composite})
    # Composite's median is its first run, with areas 4,000, 10,000 and 17,000; SLOW's are 2,000, 4,500 and 8,000.
    for metric, share in {"50": 2 / 4, "75": 4.5 / 10, "100": 8 / 17}.items():
        assert arms["td3"][f"median_area_share_{metric}"] == approx([share] * 3)
    assert wording.format_estimate(arms["composite_td3"], "median_area_share_100") == ("100%", "(-25, +50)")
    assert wording.format_estimate(arms["composite_td3"], "median_maximum") == ("80", "(-20, +40)")


def test_without_composite_the_baseline_is_the_reference(score):
    assert score({"td3": [SLOW], "sac": [FAST]})["sac"]["median_area_share_100"].value == 2


def test_time_to_the_baselines_final_return(score):
    arms = score({"td3": [[0, 10, 20, 45, 40]], "sac": [FAST], "tqc": [[99, 0, 0, 0, 39]]})
    expected = {"steps": (200, 200 / 300, 200 / 400), "wall_seconds": (40, 40 / 30, 1), "cpu_seconds": (20, 20 / 15, 1)}
    for clock, values in expected.items():
        assert [arms["sac"][f"{clock}_to_target{kind}"].value for kind in ("", "_ratio", "_share")] == approx(values)
    assert arms["td3"]["steps_to_target"].value == 300
    assert wording.format_estimate(arms["tqc"], "steps_to_target") == ("never", "")


def test_one_lucky_evaluation_does_not_reach_the_target(score):
    arms = score({"td3": [[0] * 19 + [10, 10]], "sac": [[0, 15] + [0] * 8 + [10] * 11]})
    assert arms["sac"]["steps_to_target"].value == 1100


def test_ratios_over_tasks_are_geometric_means(tmp_path):
    curves = {
        "A-v0": {"td3": make_flat_curves(1, 3), "sac": make_flat_curves(16, 16)},
        "B-v0": {"td3": make_flat_curves(100, 100), "sac": make_flat_curves(40, 60)},
    }
    arm = summarize(write_study(tmp_path, curves))[ALL_TASKS]["sac"]
    assert arm["area_ratio"] == approx([math.sqrt(8 * 0.5), math.sqrt(16 / 3 * 0.4), math.sqrt(16 * 0.6)])
    assert arm["area_normalized_iqm"].value == approx((0.6 + 8) / 2)
    assert arm["area_improvement"].value == 0.5
    assert arm["steps_to_target_ratio"].value == math.inf


def test_two_seeds_give_the_extremes_and_never_is_an_end(score):
    arm = score({"td3": make_flat_curves(10, 20), "sac": make_flat_curves(12, 30)})["sac"]
    assert arm["area_ratio"] == approx([21 / 15, 12 / 20, 30 / 10])
    assert wording.format_estimate(arm, "steps_to_target") == ("100", "[100, never]")


def test_with_many_seeds_the_interval_is_students():
    scores = np.random.default_rng(1).normal(size=30)

    def interval():
        return stats.compute_bootstrap_intervals(lambda drawn: {"mean": scores[drawn].mean(axis=-1)}, [[30]])["mean"]

    assert interval().high - interval().low == approx(2 * 2.045 * scores.std(ddof=1) / math.sqrt(30), rel=0.03)
    assert interval() == interval()
    # Three tasks of three seeds: t with 6 degrees of freedom is 2.447, and times sqrt(3 / 2) it is 3 deviations.
    assert stats.compute_tail_probability([3, 3, 3]) == approx(0.00135, rel=0.02)


@pytest.mark.parametrize(
    ("levels", "verdict"),
    [
        ((20, 21, 22, 23, 24), "better"),
        ((1, 2, 3, 4, 5), "worse"),
        ((9, 11, 13, 14, 16), "unclear"),
        ((20, 21, 22, 23), "too few seeds"),
    ],
)
def test_verdict(score, tmp_path, levels, verdict):
    arms = score({"td3": make_flat_curves(10, 11, 12, 13, 14)[: len(levels)], "sac": make_flat_curves(*levels)})
    assert wording.get_verdict(arms["sac"], is_baseline=False) == verdict
    assert ("Too few seeds" in get_warnings(tmp_path)) == (verdict == "too few seeds")


def test_three_seeds_suffice_over_several_tasks(tmp_path):
    arms = {"td3": make_flat_curves(1, 2, 3), "sac": make_flat_curves(7, 8, 9)}
    summary = summarize(write_study(tmp_path, {"A-v0": arms, "B-v0": arms}))
    assert [wording.get_verdict(summary[scope]["sac"], False) for scope in summary] == ["too few seeds"] * 2 + [
        "better"
    ]


def test_negative_returns_do_not_reverse_the_ranking(score, tmp_path):
    arms = score({"td3": [[-1000, -600, -200]], "sac": [[-1000, -200, -200]], "tqc": [[-1000, -900, -800]]})
    assert arms["sac"]["area"].value == -400
    for metric in ("area_ratio", "median_area_share_100"):
        assert (arms["sac"][metric].value, arms["tqc"][metric].value) == approx((600 / 400, 100 / 400))
    assert "measured from -1,000" in get_warnings(tmp_path)


def test_a_negative_dip_or_a_bad_arm_leaves_the_origin_at_zero(score):
    arms = score({"td3": [[-10, 20, 50]], "sac": [[0, 40, 80]], "composite_td3": make_flat_curves(-100)})
    assert (arms["sac"]["area_ratio"].value, arms["composite_td3"]["area_ratio"].value) == (2, -5)
    assert "median_area_share_100" not in arms["sac"].metrics  # Its reference has a negative area.


def test_a_baseline_that_learns_nothing(score, tmp_path):
    arms = score(
        {"td3": make_flat_curves(-200) * 5, "sac": make_flat_curves(-100) * 5, "tqc": make_flat_curves(-200) * 5}
    )
    assert [wording.get_verdict(arms[label], False) for label in ("sac", "tqc")] == ["better", "no ratio"]
    assert "ended no better than it began" in get_warnings(tmp_path)


# Diverged and unfinished runs


@pytest.mark.parametrize(
    ("returns", "state"), [([0, 30], "diverged"), ([0, 30, "nan", 99, 99], "finished"), ([0, 30, "inf"], "partial")]
)
def test_a_diverged_run_scores_the_tasks_worst_return(score, tmp_path, returns, state):
    arms = score({"td3": [SLOW, [-8, 10, 20, 30, 40]], "sac": [FAST, returns]}, states={("sac", 1): state})
    assert arms["sac"]["final_return"].value == (60 - 8) / 2
    assert arms["sac"]["area"].value == (40 + (15 + 11 - 8 - 8) / 4) / 2
    assert arms["sac"]["cpu_seconds"].value == 40  # Stopping early does not make it cheap.
    assert wording.format_run_count(arms["sac"]) == "2 (1 diverged)"
    assert "1 of 4 runs diverged: sac on Hopper-v4" in get_warnings(tmp_path)


def test_a_run_that_diverged_before_any_evaluation_counts(score, tmp_path):
    assert score({"td3": [[], SLOW], "sac": [FAST] * 2}, states={("td3", 0): "diverged"})["td3"]["area"].value == 10
    assert "raises the other arms' ratios" in get_warnings(tmp_path)


@pytest.mark.parametrize(
    ("returns", "state"), [([0, 999], "partial"), ([], "missing"), ([0, 999], "finished"), ([0, 5], "failed")]
)
def test_unfinished_runs_are_reported_but_not_scored(score, tmp_path, returns, state):
    arm = score({"td3": [SLOW] * 2, "sac": [FAST, returns]}, states={("sac", 1): state})["sac"]
    assert (wording.format_estimate(arm, "area_ratio"), wording.format_run_count(arm)) == (("2.00", ""), "1 of 2")
    assert "1 of 4 runs are unfinished" in get_warnings(tmp_path)


def test_no_ratio_over_tasks_while_a_task_has_no_runs(tmp_path):
    curves = {"A-v0": {"td3": [SLOW], "sac": [FAST]}, "B-v0": {"td3": [[]], "sac": [FAST]}}
    summary = summarize(write_study(tmp_path, curves))
    assert summary["B-v0"]["sac"]["area"].value == 40
    assert summary[ALL_TASKS]["sac"].metrics == {}


def test_unknown_cpu_seconds_are_unknown_not_never(small_study):
    edit_file(small_study / "curves.csv", lambda text: re.sub(r",\d+\n", ",\n", text))
    arm = summarize(small_study)[ENV]["sac"]
    assert wording.format_estimate(arm, "cpu_seconds_to_target") == ("-", "")
    assert arm["wall_seconds_to_target"].value == 60


# Input


def reverse_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return "".join([header, *reversed(rows)])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("False", "FALSE").replace(",400,", ",4.00E+02,"),
        lambda text: ",,\n" + text.replace("\n", ",,\n\n"),
        lambda text: text.replace(",", " , ").replace("algo", "Algo"),
        reverse_rows,
    ],
)
def test_resaved_files_give_the_same_summary(small_study, resave):
    expected = format_summary(summarize(small_study), "return")
    for name in ("curves.csv", "runs.csv"):
        edit_file(small_study / name, resave)
    assert format_summary(summarize(small_study), "return") == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("study.json", '"format_version": 1', '"format_version": 2', "format version 2.*Upgrade"),
        ("study.json", "{", "", "not valid JSON"),
        ("study.json", '"eval_freq": 100', '"eval_freq": -1', "eval_freq must be a positive"),
        ("study.json", '"n_timesteps": 400', '"n_timesteps": 100000000000000', "limit of 10,000 evaluations"),
        ("study.json", '"seeds": [', f'"seeds": {list(range(2, 6000))}'[:-1] + ", ", "limit of 10,000 runs"),
        ("study.json", '"baseline": "td3"', '"baseline": "ddpg"', "baseline must be"),
        ("study.json", '"sac": {', '"../sac": {', "arms must be"),
        ("curves.csv", ",", ";", "no column 'algo'.*comma-separated"),
        ("curves.csv", "sac", "s\udce9c", "cannot be read.*UTF-8"),
        ("curves.csv", "cpu_seconds", "cpu_seconds,return", "'return' twice"),
        ("curves.csv", "0,100,10,", '0,100,"1,5",', "row 3: return '1,5' is not a plain number"),
        ("curves.csv", "0,100,10,", "0,100,1,5,", "row 3: There are more cells"),
        ("curves.csv", "0,100,10,10,5", "0,100,1", "row 3: wall_seconds ''"),
        ("curves.csv", "0,100,10,10,", "0,100,10,-10,", "row 3: wall_seconds '-10' is not a duration"),
        ("curves.csv", "0,100,10,", "0,150,10,", "row 3: step '150' does not fit"),
        ("curves.csv", "0,100,10,", "0,0,10,", "row 3: step '0' appears twice"),
        ("curves.csv", "td3,Hopper-v4,0,100,10,10,5\n", "", "row 3: step '200' follows a gap"),
        ("curves.csv", "sac", "Sac", "row 12: Unknown algo 'Sac'.*'sac'"),
        ("curves.csv", "v4,1,", "v4,7,", "row 7: seed '7' is not in study.json"),
        ("runs.csv", "finished", "finish", "row 2: Unknown state"),
        ("runs.csv", "v4,1,", "v4,0,", "row 3: seed '0' appears twice"),
        ("runs.csv", "sac,Hopper-v4,1,finished,400,,False,1,Zen,torch 2,\n", "", "no row for sac.*seed 1"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_by_name(small_study, name, old, new, message):
    edit_file(small_study / name, lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_study(small_study)


def test_labels_that_look_like_numbers_stay_labels(score):
    arms = score({"NA": [SLOW], "1e5": [FAST], "007": [SLOW]})
    assert (arms["1e5"]["area_ratio"].value, arms["007"]["area_ratio"].value) == (2, 1)


# Output


def draw_figures(directory, **values):
    options = ReportOptions(**values)
    study = load_study(directory, **values)
    tasks = score_tasks(study)
    references = options.reference_curves and read_reference_curves(options.reference_curves, study)[0]
    td_errors, _ = select_td_errors(study, options.td_errors)
    return dict(generate_figures(study, tasks, summarize_study(study, tasks), options, references, td_errors))


def get_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_figures_show_the_curves_and_heads(tmp_path):
    heads = ["td_error_q", *(f"td_error_truncated_{h}" for h in (10, 2, 1)), "td_error_shifted_1"]
    arms = {"td3": [SLOW] * 3, "composite_td3": [FAST, SLOW, [0, 50, 60, 70, 80]]}
    drawn = draw_figures(write_study(tmp_path, {ENV: arms}, td_errors=heads))
    assert list(drawn) == ["return_by_steps", "return_by_time", "area_ratio", "aggregates", "td_errors_composite_td3"]
    for name, x in {"return_by_steps": [0, 100, 200, 300, 400], "return_by_time": [0, 20, 40, 60, 80]}.items():
        axes = drawn[name].axes[0]
        assert axes.lines[1].get_xydata().T.tolist() == [x, FAST]
        assert {y for at, y in axes.collections[1].get_paths()[0].vertices if at == x[-1]} == {50, 70}
    truncated, shifted = ({ln.get_label(): ln.get_ydata()[-1] for ln in ax.lines} for ax in drawn.popitem()[1].axes)
    assert list(truncated) == ["Truncated, h = 1", "Truncated, h = 2", "Truncated, h = 10", "Full Q"]
    assert (list(truncated.values()), shifted) == ([16, 12, 8, 4], {"Shifted, h = 1": 20, "Full Q": 4})


def test_the_legend_leaves_out_an_arm_that_has_not_run(tmp_path):
    write_study(tmp_path, {ENV: {"td3": [SLOW], "late": [[]]}}, {("late", 0): "missing"})
    assert get_legend(draw_figures(tmp_path)["return_by_steps"]) == ["td3"]


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*/study.json")), ids=lambda path: path.parent.name)
def test_the_published_results_can_be_scored(path):
    study = load_study(path.parent)
    summary = summarize_study(study, score_tasks(study))
    scored = sum(result.scored_count for env in study.envs for result in summary[env].values())
    assert scored == study.runs["state"].isin(["finished", "diverged"]).sum() > 0


def test_report_is_whole_and_keeps_text_as_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    env, error = r"=<b>[/red]$\x$", "<script>alert(1)</script>"
    arms = {"td3": [SLOW, [0, 5]], "sac": [FAST, [0]], "tqc": [[], []]}
    states = {("td3", 1): "partial", ("sac", 1): "diverged", ("tqc", 0): "diverged", ("tqc", 1): "missing"}
    columns = {"error": error, "untuned": True, "together": 2}
    write_study(tmp_path / "report", {env: arms, ENV: arms}, states, ["td_error_gamma_0.5"], columns)
    out = tmp_path / "out"
    with matplotlib.rc_context({"text.usetex": True}):  # Would need LaTeX, and fail on this task's name.
        before = matplotlib.rcParams.copy()
        assert main(["report", str(tmp_path), "--out", str(out)]) == 0
        assert matplotlib.rcParams.copy() == before

    page, terminal = (out / "index.html").read_text(encoding="utf-8"), capsys.readouterr().out
    assert "<script" not in page and "<b>" not in page
    assert error in html.unescape(page) and "torch 2" in page
    for text in (html.unescape(page), terminal):
        assert all(part in text for part in (env, "default entry", "whole group", "Too few seeds", "2 (1 diverged)"))
    assert re.findall(r'src="(.{22})', page) == ["data:image/png;base64,"] * 5
    linked = re.findall(r'href="(?!#|data:)([^"]+)', page)
    assert sorted([*linked, "index.html"]) == sorted(path.name for path in out.iterdir())
    assert (out / "td_errors_sac.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader(io.StringIO((out / "summary.csv").read_text(encoding="utf-8"))))
    assert {row["env"] for row in rows} == {f"'{env}", ENV, ALL_TASKS}
    assert ["sac", ENV, "area", "20", "0", "40", "bootstrap95", "2", "1", "2", "return"] in [
        list(row.values()) for row in rows
    ]


def test_report_of_a_study_that_has_not_begun(tmp_path):
    build_report(write_study(tmp_path, {ENV: {"td3": [[]]}}, {("td3", 0): "missing"}))
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "0 of 1 runs finished" in page and "<img" not in page


def test_a_directory_without_a_study_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "no plan.json, study.json" in capsys.readouterr().err


def test_rebuilding_gives_the_same_bytes_without_torch_or_pyplot(small_study, tmp_path):
    build_report(small_study, tmp_path / "first")
    script = (
        "import sys; from sb3_composite.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'torch', 'rl_zoo3', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "report", str(small_study)], check=True)
    same = {
        path.name: path.read_bytes() == (small_study / path.name).read_bytes()
        for path in (tmp_path / "first").iterdir()
    }
    assert len(same) == 11 and all(same.values()), same


def test_a_full_disk_is_not_scored_as_divergence(score, tmp_path):
    arms = {"td3": [SLOW] * 4 + [[0, 10]], "sac": [SLOW] * 5}
    columns = {"error": "OSError: [Errno 28] No space left on device"}
    results = score(arms, states={("td3", 4): "failed"}, run_columns=columns)
    assert results["sac"]["area_ratio"].value == 1 and wording.format_run_count(results["td3"]) == "4 of 5"
    assert "1 of them failed with an error other than divergence" in get_warnings(tmp_path)


# Presentation


def test_a_subset_in_another_order_with_names_and_another_baseline(tmp_path):
    arms = {"td3": [[-5, 10, 20, 30, 40]], "sac": [FAST], "tqc": [[0, 30]], "ppo": [SLOW]}
    write_study(tmp_path, {ENV: arms}, {("tqc", 0): "diverged"})
    options = {"arms": ["tqc", "ppo", "sac"], "baseline": "sac", "names": {"sac": "_Soft $AC$"}}
    results = summarize(tmp_path, **options)[ENV]
    assert list(results) == ["tqc", "ppo", "sac"] and results["ppo"]["area_ratio"].value == 0.5
    assert results["tqc"]["final_return"].value == -5  # The lowest return is that of an arm that is not shown.
    assert get_legend(draw_figures(tmp_path, **options)["return_by_steps"]) == ["tqc", "ppo", "_Soft $AC$"]


def test_smoothing_and_size_change_the_figures_alone(tmp_path):
    write_study(tmp_path, {ENV: {"td3": [FAST]}})
    figure = draw_figures(tmp_path, smooth=2, figure_size=(3.25, 2.5))["return_by_steps"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == [0, 15, 40, 50, 55]
    assert figure.axes[0].get_ylabel() == "Return (mean of 2)" and figure.get_size_inches().tolist() == [3.25, 2.5]
    assert summarize(tmp_path, smooth=2)[ENV]["td3"]["final_return"].value == 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--arms td3 sca", "nearest valid name is 'sac'"),
        ("--arms sac", "leaves out the baseline td3"),
        ("--baseline ddpg", "Unknown arm 'ddpg'"),
        ("--names sac", "takes LABEL:NAME"),
        ("--names sac:td3", "must be unique"),
        ("--smooth 0", "--smooth must be"),
        ("--figure-size 600 400", "in inches"),
        ("--score success_rate", "has no success_rate"),
        ("--td-errors tqc", "Unknown arm 'tqc'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(small_study, flags, message, capsys):
    assert main(["report", str(small_study), *flags.split()]) == 2
    assert message in capsys.readouterr().err and len(list(small_study.iterdir())) == 3


def test_success_rate_as_the_score(tmp_path):
    write_study(tmp_path, {ENV: {"td3": [FAST], "sac": [SLOW]}})
    rates = ["success_rate", "", 0.2, 0.2, 0.2, 0.4, 0, 0.4, 0.4, 0.4, 0.8]
    edit_file(tmp_path / "curves.csv", lambda text: text.replace("\n", ",{}\n").format(*rates))
    by_return, by_success = (summarize(tmp_path, score=score)[ENV]["sac"] for score in ("return", "success_rate"))
    assert (by_return["area_ratio"].value, by_success["area_ratio"].value) == approx((0.5, 2))
    assert by_success["final_success_rate_ratio"].value == 2 and "final_return_ratio" not in by_success.metrics
    for result in (by_return, by_success):
        assert (result["final_return"].value, result["final_success_rate"].value) == (40, 0.8)
    drawn = draw_figures(tmp_path, score="success_rate")
    assert list(drawn)[:3] == ["success_rate_by_steps", "return_by_steps", "success_rate_by_time"]
    assert drawn["success_rate_by_steps"].axes[0].lines[0].get_ydata().tolist() == [0, 0.2, 0.2, 0.2, 0.4]


def test_latex_tables_hold_the_numbers_and_keep_text_as_text(tmp_path):
    write_study(tmp_path, {"My_Env-v0": {"td3": [SLOW] * 2, "sac": [FAST, [-40] * 5]}})
    study = load_study(tmp_path, names={"sac": r"[5%] \input{x} & $y^2$"})
    text = format_latex_tables(study, summarize_study(study, score_tasks(study)), ["A warning."])
    name = r"{[}5\%{]} \textbackslash{}input\{x\} \& \$y\textasciicircum{}2\$"
    assert name + r" & 10 {\scriptsize {[}$-$40, 60{]}} \\" in text
    assert r" & My\_Env-v0 \\" in text and "% A warning.\n" in text and text.count(r"\begin{tabular}{lr}") == 5


REFERENCES = f"algo,env,step,return\nXQC,{ENV},3e2,70\nXQC,{ENV},100,55\nXQC,{ENV},900,99\nXQC,Ant-v4,100,1\n"


def test_reference_curves_are_drawn_and_labelled_as_published(small_study, tmp_path):
    path = tmp_path / "published.csv"
    path.write_text("\ufeff" + REFERENCES.replace("\n", "\r\n"), encoding="utf-8")
    drawn = draw_figures(small_study, reference_curves=path)
    assert get_legend(drawn["return_by_steps"]) == ["td3", "sac", "XQC (published)"]
    assert drawn["return_by_steps"].axes[0].lines[-1].get_xydata().tolist() == [[100, 55], [300, 70]]
    assert get_legend(drawn["return_by_time"]) == ["td3", "sac"]
    notes = " ".join(read_reference_curves(path, load_study(small_study))[1])
    assert "not measured in this study" in notes and "Ant-v4, which are not tasks" in notes


@pytest.mark.filterwarnings("error:constrained_layout")
def test_a_task_without_reference_curves_keeps_the_layout(tmp_path):
    (tmp_path / "published.csv").write_text(REFERENCES)
    write_study(tmp_path, {ENV: {"td3": [SLOW]}, "Swimmer-v4": {"td3": [SLOW]}})
    figure = draw_figures(tmp_path, reference_curves=tmp_path / "published.csv")["return_by_steps"]
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().y1 < figure.axes[0].get_tightbbox().y0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",55", ',"2,735"', "row 3: return '2,735' is not a plain number"),
        (",100,55", ",100.000,55", "row 3: step '100.000' is not a step count"),
        (",900,", ",100,", "row 4: step '100' appears twice"),
        (ENV, "Hopper", f"no return for {ENV}"),
        (",", ";", "comma-separated"),
    ],
)
def test_bad_reference_curves_are_refused_by_row(small_study, old, new, message, tmp_path):
    (tmp_path / "published.csv").write_text(REFERENCES.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_reference_curves(tmp_path / "published.csv", load_study(small_study))


def test_a_large_study_draws_the_td_errors_of_its_first_arms(tmp_path):
    arms = {f"td3-{index}": [SLOW] for index in range(12)}
    study = load_study(write_study(tmp_path, {ENV: arms}, td_errors=["td_error_q"]))
    errors, (note,) = select_td_errors(study, None)
    assert list(errors) == list(arms)[1:9] and "8 of 11 arms" in note
    errors, notes = select_td_errors(study, ["td3-11"])
    assert (list(errors), notes) == (["td3-11"], [])


def test_images_beyond_the_size_limit_are_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "MAX_EMBEDDED_BYTES", 1)
    build_report(write_study(tmp_path, {ENV: {"td3": [SLOW]}}))
    sources = re.findall(r'src="([^"]+)', (tmp_path / "index.html").read_text(encoding="utf-8"))
    assert sources == ["return_by_steps.png", "return_by_time.png"] and (tmp_path / sources[0]).exists()
