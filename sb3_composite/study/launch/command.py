"""``sb3-composite compare``."""

import argparse
from pathlib import Path

from sb3_composite.study import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", nargs="?", type=Path, help="a YAML study file; flags replace its values")
    parser.add_argument("--out", type=Path, required=True, help="the study's directory; the same command continues it")
    group = parser.add_argument_group("the study")
    group.add_argument("--algos", nargs="+", help="zoo algorithms, plain_td3, or arms of the study file")
    group.add_argument("--baseline", help="the arm that the others are measured against (default: td3, else the first)")
    arguments.add_study_arguments(group, default_seed_count=5)
    arguments.add_launch_arguments(parser.add_argument_group("how it runs"))


def run(args: argparse.Namespace) -> int:
    arguments.prepare_process(args)
    # Imported here, so that --help is fast and the fork server starts up at the same time.
    from sb3_composite.study.launch.comparison import run_comparison
    from sb3_composite.study.launch.launcher import check_launch_arguments, lock_output_directory, open_launcher
    from sb3_composite.study.plan.groups import create_run_groups, describe_plan
    from sb3_composite.study.plan.settings import read_settings
    from sb3_composite.study.plan.update import update_plan
    from sb3_composite.study.storage import read_plan

    check_launch_arguments(args)
    directory = args.out.resolve()
    stored_plan = read_plan(directory)
    settings = read_settings(args.study, arguments.get_study_flags(args), stored_plan)
    groups = create_run_groups(settings, directory, stored_plan)
    with lock_output_directory(directory):
        update_plan(directory, describe_plan(settings, groups))
        with open_launcher(args) as launcher:
            return run_comparison(launcher, directory, groups, args.drop_checkpoints)[0]
