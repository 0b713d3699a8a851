"""The flags that ``compare`` and ``tune`` share. This module does not import PyTorch, so that ``--help`` is fast."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from sb3_composite.errors import InputError
from sb3_composite.study.limits import SCORES
from sb3_composite.study.processes import get_thread_limits, start_fork_server
from sb3_composite.study.yaml_input import parse_yaml

#: The keys of a study file. Each is also a flag.
STUDY_KEYS = (
    *("algos", "envs", "seeds", "n_timesteps", "eval_freq", "eval_episodes", "baseline", "score"),
    *("conf_file", "preset", "hyperparams", "gym_packages"),
)


def _parse_override(text: str) -> tuple[str, Any]:
    key, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY:VALUE with a YAML value")
    try:
        return key, parse_yaml(f"The value of {key}", value)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def add_study_arguments(group: Any, default_seed_count: int) -> None:
    add = group.add_argument
    add("--envs", nargs="+", help="Gymnasium ids")
    seeds = group.add_mutually_exclusive_group().add_argument
    seeds("--seeds", nargs="+", help=f"how many seeds (default {default_seed_count}), or two or more seeds themselves")
    seeds("--seed-list", nargs="+", metavar="SEED", help="the seeds themselves, even if there is only one")
    add("--n-timesteps", help="steps of each run, such as 1e5")
    add("--eval-freq", help="steps between evaluations (default: a twentieth of the run)")
    add("--eval-episodes", help="episodes of each evaluation (default 5)")
    add("--score", choices=SCORES, help="what the arms are compared by (default: return)")
    add("--conf-file", help="a hyperparameter file for every arm, or 'paper'")
    add("--preset", help="'paper' or 'tuned', for the arms with an algorithm of this package")
    add("--hyperparams", nargs="+", type=_parse_override, metavar="KEY:VALUE", help="overrides for every arm")
    add("--gym-packages", nargs="+", help="modules to import that register envs")


def get_study_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that were passed, as values of a study file."""
    flags = {key: getattr(args, key) for key in STUDY_KEYS if getattr(args, key, None) is not None}
    flags["hyperparams"] = dict(flags.get("hyperparams", ()))
    if len(flags.get("seeds", ())) == 1:
        flags["seeds"] = flags["seeds"][0]
    if args.seed_list is not None:
        flags["seeds"] = args.seed_list
    return flags


def add_launch_arguments(group: Any) -> None:
    add = group.add_argument
    add("--jobs", type=int, help="jobs at a time on this machine (default: as many as the cores allow)")
    add("--cores", type=int, help="cores for each job (default 1; with --together on a GPU, an equal share)")
    add("--together", type=int, default=1, metavar="N", help="train up to N seeds of an arm and task as one job")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--checkpoint-seconds", type=float, default=120, help="time between checkpoints (default 120)")
    add("--stop-timeout", type=float, default=60, help="seconds that an interrupted job gets to exit (default 60)")
    add("--drop-checkpoints", action="store_true", help="delete the checkpoints of finished runs, to save disk space")
    add("--tensorboard-log", type=Path, metavar="DIRECTORY", help="write TensorBoard logs of every run there")
    add("--ray-address", help="run on this Ray cluster, such as auto or HOST:PORT")
    add("--gpus", type=float, default=0, help="GPUs that each Ray job asks for, such as 0.25")


def prepare_process(args: argparse.Namespace) -> None:
    """Set the environment that workers inherit. Call this before PyTorch is imported."""
    os.environ.update(get_thread_limits(args.cores if args.cores and args.together == 1 else 1))
    sys.path.append(os.getcwd())  # For env packages and wrappers beside the user, as under `python -m rl_zoo3.train`.
    if args.ray_address is None:
        start_fork_server()
