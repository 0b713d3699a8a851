"""Writes the three small files of made-up studies, and scores them."""

import csv
import json
from itertools import product

from sb3_composite.study.report import ReportOptions, wording
from sb3_composite.study.report.scoring import score_tasks
from sb3_composite.study.report.study import create_study
from sb3_composite.study.report.summary import summarize_study
from sb3_composite.study.results.tables import read_results

ENV = "Hopper-v4"
SLOW, FAST = [0, 10, 20, 30, 40], [0, 30, 50, 50, 60]  # Areas 20 and 40.


def write_study(directory, curves, states=None, td_errors=(), run_columns=None, first_seed=0):
    """Write the small files for ``{env: {label: [returns of each seed]}}``, evaluated every 100 steps.

    The first arm is the baseline. It takes 10 wall and 5 CPU seconds per evaluation, the second arm twice that.
    """
    labels = list(next(iter(curves.values())))
    seeds = range(first_seed, first_seed + len(curves[next(iter(curves))][labels[0]]))
    points = max(2, *(len(run) for arms in curves.values() for runs in arms.values() for run in runs))
    plan = {
        "format_version": 1,
        "baseline": labels[0],
        "n_timesteps": 100 * (points - 1),
        "eval_freq": 100,
        "eval_episodes": 5,
        "envs": list(curves),
        "seeds": list(seeds),
        "arms": {label: {"algorithm": label.split("-")[0], "hyperparams": {}} for label in labels},
    }
    rows = [["algo", "env", "seed", "step", "return", "wall_seconds", "cpu_seconds", *td_errors]]
    extra = {"folder": "", "untuned": False, "together": 1, "hardware": "Zen", "versions": "torch 2", "error": ""}
    extra |= run_columns or {}
    runs = [["algo", "env", "seed", "state", "steps", *extra]]
    for (cost, label), env, seed in product(enumerate(labels, 1), curves, seeds):
        returns = curves[env][label][seed - first_seed]
        for i, value in enumerate(returns):
            errors = [i * (1 + head) if i and cost > 1 else "" for head in range(len(td_errors))]
            rows.append([label, env, seed, 100 * i, value, 10 * cost * i, 5 * cost * i, *errors])
        state = (states or {}).get((label, seed), "finished")
        values = extra | {"error": f"DivergenceError: {extra['error']}"} if state == "diverged" else extra
        steps = 100 * max(0, len(returns) - 1)
        runs.append([label, env, seed, state.replace("diverged", "failed"), steps, *values.values()])
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "study.json").write_text(json.dumps(plan))
    for name, table in {"curves.csv": rows, "runs.csv": runs}.items():
        with (directory / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(table)
    return directory


def load_study(directory, **options):
    return create_study(read_results(directory), ReportOptions(**options))


def summarize(directory, **options):
    study = load_study(directory, **options)
    return summarize_study(study, score_tasks(study))


def get_warnings(directory):
    study = load_study(directory)
    return "\n".join(wording.generate_warnings(study, score_tasks(study)))


def edit_file(path, change):
    before = path.read_text(encoding="utf-8")
    assert change(before) != before
    path.write_bytes(change(before).encode(errors="surrogateescape"))
