"""Reads the log directories of plain RL Zoo runs."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from sb3_composite.errors import InputError
from sb3_composite.study.results.tables import RUN_COLUMNS, Results, check_plan, make_curves
from sb3_composite.study.storage import RunKey, RunRecord, to_json_value
from sb3_composite.study.zoo_config import read_zoo_config

#: Arguments of ``rl_zoo3.train`` that change what a run learns, but are not in its ``config.yml``.
_SETTING_ARGUMENTS = ("env_kwargs", "eval_env_kwargs", "trained_agent")


def read_zoo_logs(directory: Path) -> list[tuple[Path, Results]]:
    """Read each run of a log directory, of one algorithm's subdirectory, or of one run's directory."""
    runs = []
    for path in sorted(path for depth in (1, 2, 3) for path in directory.glob("*/" * depth + "args.yml")):
        run_directory = path.parents[1]
        if (run_directory / "evaluations.npz").exists():
            runs.append((run_directory, _read_run(run_directory, path.parent)))
        else:
            print(f"{run_directory} has no evaluations.npz and is left out.", file=sys.stderr)
    return runs


def _read_run(directory: Path, config_directory: Path) -> Results:
    arguments, config = (read_zoo_config(config_directory / name) for name in ("args.yml", "config.yml"))
    try:
        key = RunKey(arguments["algo"], arguments["env"], arguments["seed"])
        configured_timesteps = config.pop("n_timesteps", None)
        budget = int(arguments["n_timesteps"] if arguments.get("n_timesteps", -1) > 0 else configured_timesteps)
        with np.load(directory / "evaluations.npz") as evaluations:
            columns = {"step": evaluations["timesteps"], "return": evaluations["results"].mean(axis=1)}
            eval_episodes = evaluations["results"].shape[1]
            if "successes" in evaluations:
                columns["success_rate"] = evaluations["successes"].mean(axis=1)
        curve = pd.DataFrame(columns).query("step > 0")
        eval_freq = int(curve["step"].iloc[0])
    except (LookupError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The zoo run in {directory} is damaged ({type(error).__name__}: {error}). Move it out of the logs."
        ) from error
    n_timesteps = max(budget // eval_freq, 1) * eval_freq
    curve = curve[curve["step"] <= n_timesteps]
    hyperparams = to_json_value(config | {name: arguments[name] for name in _SETTING_ARGUMENTS if arguments.get(name)})
    plan = {"baseline": key.algo, "n_timesteps": n_timesteps, "eval_freq": eval_freq, "eval_episodes": eval_episodes}
    plan |= {"envs": [key.env], "seeds": [key.seed], "has_zoo_logs": True}
    plan["arms"] = {key.algo: {"algorithm": key.algo, "hyperparams": {key.env: hyperparams}, "untuned": []}}
    check_plan(str(directory), plan)
    last_step = int(curve["step"].iloc[-1])
    record = RunRecord("finished" if last_step == n_timesteps else "partial", last_step)
    row = key._asdict() | vars(record) | {"folder": "/".join(directory.resolve().parts[-2:]), "untuned": False}
    points = [key._asdict() | point for point in curve.to_dict("records")]
    return Results(plan, pd.DataFrame([row], columns=RUN_COLUMNS), make_curves(points))
