"""Time ``sb3-composite compare`` with seeds together, and optionally one by one, on Hopper.

    taskset -c 0 python benchmark/together.py --algo td3_delta --width 64 --seeds 8 --device cpu --one-by-one
    python benchmark/together.py --seeds 11 --device cuda

Rates are steps per second over all seeds, in the second half of each run, without evaluation.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd


def rate(args: argparse.Namespace, together: int) -> float:
    overrides = [f"precision:{args.precision}"]
    overrides += [f"policy_kwargs:dict(net_arch=[{args.width},{args.width}])"] if args.width else []
    command = f"compare --algos {args.algo} --envs {args.task} --conf-file paper --seeds {args.seeds} --jobs 1"
    command += f" --n-timesteps {args.steps} --eval-freq {args.steps // 2} --eval-episodes 1"
    command += f" --device {args.device} --together {together} --hyperparams {' '.join(overrides)}"
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [sys.executable, "-m", "sb3_composite", *command.split(), "--out", out],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        clock = pd.read_csv(Path(out, "report", "curves.csv")).pivot(
            index="step", columns="seed", values="wall_seconds"
        )
    return together * (clock.index[-1] - clock.index[-2]) / (clock.iloc[-1] - clock.iloc[-2]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algo", default="composite_td3")
    parser.add_argument("--task", default="Hopper-v4")
    parser.add_argument("--width", type=int, help="two layers of this width everywhere (default: the paper's sizes)")
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--one-by-one", action="store_true")
    args = parser.parse_args()
    together = rate(args, args.seeds)
    print(f"{args.algo}, {args.precision}, {args.seeds} seeds together: {together:.0f} steps/s")
    if args.one_by_one:
        alone = rate(args, 1)
        print(f"one by one: {alone:.0f} steps/s; together is {together / alone:.2f} times that")


if __name__ == "__main__":
    main()
