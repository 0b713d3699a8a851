"""Measure the CPU time of ``sb3-composite report`` and the size of its page, on a synthetic study.

taskset -c 0 python benchmark/report.py --arms 12 --tasks 10 --seeds 11 --evaluations 200
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

EVAL_FREQ = 5000
HORIZONS = (1, 2, 5, 10, 20, 50)
TD_ERRORS = ["td_error_q", *(f"td_error_{kind}_{horizon}" for kind in ("truncated", "shifted") for horizon in HORIZONS)]


def write_study(directory: Path, args: argparse.Namespace) -> None:
    """Write noisy learning curves. Every arm but the baseline logs the TD errors of Composite TD3."""
    generator = np.random.default_rng(0)
    algorithms = {"td3": "td3"} | {f"composite-{index}": "composite_td3" for index in range(1, args.arms)}
    envs, seeds = [f"Task{index}-v0" for index in range(args.tasks)], list(range(args.seeds))
    n_timesteps = args.evaluations * EVAL_FREQ
    plan = {"format_version": 1, "baseline": "td3", "envs": envs, "seeds": seeds}
    plan |= {"n_timesteps": n_timesteps, "eval_freq": EVAL_FREQ, "eval_episodes": 5}
    plan["arms"] = {label: {"algorithm": algorithm, "hyperparams": {}} for label, algorithm in algorithms.items()}
    (directory / "study.json").write_text(json.dumps(plan))

    runs = pd.MultiIndex.from_product([algorithms, envs, seeds], names=["algo", "env", "seed"]).to_frame(index=False)
    curves = runs.merge(pd.DataFrame({"step": range(0, n_timesteps + 1, EVAL_FREQ)}), how="cross")
    rates = generator.uniform(2, 6, len(runs)).repeat(args.evaluations + 1)
    curves["return"] = 4000 * (1 - np.exp(-rates * curves["step"] / n_timesteps))
    curves["return"] += generator.normal(50, 300, len(curves))
    curves["wall_seconds"] = curves["cpu_seconds"] = curves["step"] * rates / 1000
    for index, column in enumerate(TD_ERRORS):
        curves[column] = pd.Series(generator.lognormal(index / 4, 0.3, len(curves))).where(curves["algo"] != "td3")
    curves.round(4).to_csv(directory / "curves.csv", index=False)
    runs = runs.assign(state="finished", steps=n_timesteps, together=1, untuned=False)
    runs.assign(folder="", hardware="", versions="", error="").to_csv(directory / "runs.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--arms", type=int, default=12)
    parser.add_argument("--tasks", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--evaluations", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_study(Path(directory), args)
        subprocess.run([sys.executable, "-m", "sb3_composite", "report", directory], check=True, capture_output=True)
        times, page_size = os.times(), Path(directory, "index.html").stat().st_size
    run_count, cpu_seconds = args.arms * args.tasks * args.seeds, times.children_user + times.children_system
    print(f"{run_count} runs: {cpu_seconds:.1f} CPU seconds, a page of {page_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
