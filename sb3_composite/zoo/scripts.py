"""Repairs to the zoo's scripts: a default task that TD3 can train on, the statistics of a run's best model, and the
benchmark's call of ``enjoy``."""

import argparse
import functools
import subprocess
import sys
from collections.abc import Callable, Container
from pathlib import Path
from types import ModuleType
from typing import Any

DEFAULT_TASK = "Pendulum-v1"
#: In a run's directory, a copy of the zoo's layout with the ``VecNormalize`` statistics of ``best_model.zip``.
BEST_STATISTICS_DIRECTORY = "best_statistics"


def add_default_task(algorithms: Container[str]) -> None:
    """The zoo's default task, CartPole, has discrete actions."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo", nargs="?")
    parser.add_argument("--env", nargs="?", const="")
    args, _ = parser.parse_known_args(sys.argv[1:])
    if args.algo in algorithms and args.env is None:
        print(f"No --env given: {args.algo} uses {DEFAULT_TASK}.")
        sys.argv += ["--env", DEFAULT_TASK]


def give_default_task(script: ModuleType, algorithms: Container[str]) -> None:
    """Do the same for a script's function, which the ``rl_zoo3`` command and a clone's ``train.py`` call."""
    name = script.__name__.removeprefix("rl_zoo3.")
    main = getattr(script, name)

    @functools.wraps(main)
    def with_default_task() -> Any:
        add_default_task(algorithms)
        return main()

    setattr(script, name, with_default_task)


def use_best_statistics(get_model_path: Callable[..., tuple[str, str, str]]) -> Callable[..., tuple[str, str, str]]:
    """Wrap the zoo's ``get_model_path``, from whose log path the scripts read the statistics."""

    @functools.wraps(get_model_path)
    def get_paths(*args: Any, **kwargs: Any) -> tuple[str, str, str]:
        name, model_path, log_path = get_model_path(*args, **kwargs)
        directory = Path(log_path, BEST_STATISTICS_DIRECTORY)
        is_best = Path(model_path).name == "best_model.zip" and directory.is_dir()
        return name, model_path, str(directory) if is_best else log_path

    return get_paths


def patch_enjoy_subprocess_call() -> None:
    """``rl_zoo3.benchmark`` starts ``python enjoy.py``, which exists only in a clone of the zoo."""
    call = subprocess.call

    @functools.wraps(call)
    def call_with_this_python(args: Any, *more: Any, **kwargs: Any) -> int:
        if isinstance(args, list) and args[:2] == ["python", "enjoy.py"]:
            args = [
                sys.executable,
                *(["enjoy.py"] if Path("enjoy.py").is_file() else ["-m", "rl_zoo3.enjoy"]),
                *args[2:],
            ]
        return call(args, *more, **kwargs)

    subprocess.call = call_with_this_python  # type: ignore[assignment]
