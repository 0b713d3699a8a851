"""The ``sb3-composite`` command. A subcommand is a module with ``add_arguments(parser)`` and ``run(args) -> int``."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from sb3_composite._version import __version__
from sb3_composite.errors import InputError

COMMANDS = {
    "compare": ("sb3_composite.study.launch.command", "train methods x tasks x seeds and report on them"),
    "report": ("sb3_composite.study.report.command", "build tables, figures and a page from studies or zoo logs"),
    "tune": ("sb3_composite.study.tune.command", "search for hyperparameters over seeds and tasks"),
    "tabular": ("sb3_composite.tabular.command", "reproduce the paper's tabular experiment (Section 5.1)"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand. The status is 0 on success, 1 if a run failed, 2 on bad input and 130 if interrupted."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="sb3-composite", description="Off-policy multi-step Q-learning.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # Each command pays for its own imports only.
            module = import_module(module_name)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return args.run(args)
    except (InputError, OSError) as error:
        print(f"sb3-composite {args.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
