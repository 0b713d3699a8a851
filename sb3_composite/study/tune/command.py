"""``sb3-composite tune``."""

import argparse
from pathlib import Path

from sb3_composite.bounds import Number
from sb3_composite.study import arguments
from sb3_composite.study.limits import MAX_RUNS

DEFAULT_SEED_COUNT = 3
MAX_TRIALS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the search's directory; the same command continues it")
    group = parser.add_argument_group("the search")
    add = group.add_argument
    add("--algo", required=True, help="a zoo algorithm, or plain_td3")
    add("--n-trials", default=40, help="the total number of trials (default 40)")
    add("--ranges", type=Path, metavar="YAML", help="the ranges to search (default: ranges around the tuned preset)")
    add("--confirm-seeds", default=5, metavar="N", help="fresh seeds on which the best trial is confirmed (default 5)")
    add("--no-pruning", action="store_true", help="train every trial to the end")
    arguments.add_study_arguments(group, DEFAULT_SEED_COUNT)
    arguments.add_launch_arguments(parser.add_argument_group("how it runs"))


def run(args: argparse.Namespace) -> int:
    arguments.prepare_process(args)
    # Imported here, so that --help is fast and the fork server starts up at the same time.
    from sb3_composite.study.launch.launcher import check_launch_arguments, lock_output_directory, open_launcher
    from sb3_composite.study.tune.confirmation import confirm_trial
    from sb3_composite.study.tune.outputs import write_best_entries, write_trial_tables
    from sb3_composite.study.tune.problem import create_problem
    from sb3_composite.study.tune.scheduler import TrialScheduler
    from sb3_composite.study.tune.search import Search

    check_launch_arguments(args)
    trial_count = Number(1, MAX_TRIALS, integer=True)("--n-trials", args.n_trials)
    confirmation_seed_count = Number(1, MAX_RUNS // 2, integer=True)("--confirm-seeds", args.confirm_seeds)
    flags = {"seeds": DEFAULT_SEED_COUNT} | arguments.get_study_flags(args)
    problem = create_problem(args.algo, flags, args.ranges, args.out.resolve())
    with lock_output_directory(problem.directory):
        search = Search.open(problem)
        with open_launcher(args) as launcher:
            TrialScheduler(search, launcher, trial_count, prunes=not args.no_pruning).run_trials()
            write_trial_tables(search)
            best_trial = search.get_best_trial()
            if best_trial is None:
                print(f"No trial was completed. {problem.directory / 'trials.csv'} has their errors.")
                return 1
            write_best_entries(problem, best_trial, "It has not been confirmed on fresh seeds.")
            status, outcome = confirm_trial(
                problem, best_trial, launcher, confirmation_seed_count, args.drop_checkpoints
            )
        path = write_best_entries(problem, best_trial, outcome)
    print(f"The best trial is {best_trial.label}, with {best_trial.format_params()}. {outcome} Its settings: {path}")
    failed_count = sum(trial.state == "failed" for trial in search.trials)
    if failed_count:
        print(f"{failed_count} trials failed and were not scored; see trials.csv. The same command retries them.")
    return 1 if failed_count else status
