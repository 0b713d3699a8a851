"""``sb3-composite tabular``: Table 1 and Figures 2b, 3 and 4 of the paper."""

import argparse
import tempfile
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from itertools import product
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from sb3_composite.cores import available_cores
from sb3_composite.errors import InputError
from sb3_composite.files import write_text
from sb3_composite.tabular.chain import MIN_HORIZON
from sb3_composite.tabular.checks import whole
from sb3_composite.tabular.experiment import BUDGET, Plan, Run, run_data_set
from sb3_composite.tabular.figures import FIGURES, draw_figures
from sb3_composite.tabular.loop import require_numba
from sb3_composite.tabular.tables import convergence_table, summary

MAX_HORIZON = 1000
MAX_SEEDS = 1000
MAX_BUDGET = 1_000_000

CONVERGENCE = "convergence.csv"
SUMMARY = "summary.txt"
OUTPUTS = (CONVERGENCE, SUMMARY, *FIGURES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    cores = available_cores()
    add = parser.add_argument
    add("--horizons", type=int, nargs="+", default=[10, 20, 50, 100], metavar="K", help="lengths of the chain")
    add("--seeds", type=int, default=10, metavar="N", help="number of data sets for each horizon")
    add("--budget", type=int, default=BUDGET, metavar="B", help="each run makes B x K^2 updates")
    add("--jobs", type=int, default=cores, metavar="N", help="threads; the results do not depend on it")
    add("--out", type=Path, default=Path("runs/tabular"), metavar="DIR", help="folder for the tables and figures")


def run(args: argparse.Namespace) -> int:
    plan = Plan(
        horizons=sorted({whole("--horizons", horizon, MIN_HORIZON, MAX_HORIZON) for horizon in args.horizons}),
        seeds=whole("--seeds", args.seeds, 1, MAX_SEEDS),
        budget=whole("--budget", args.budget, 1, MAX_BUDGET),
    )
    jobs = whole("--jobs", args.jobs, 1)
    require_numba()
    _check_folder(args.out)

    runs = _train(plan, jobs, args.out)
    text = summary(plan, runs)
    write_text(args.out / SUMMARY, text)
    draw_figures(plan, runs, args.out)
    print(f"{text}\nWrote {', '.join(OUTPUTS)} to {args.out}")
    return 0


def _check_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"--out {folder} is not a folder that can be written to: {error.strerror}.") from error
    for name in OUTPUTS:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder, where a file has to go. Move it or choose another --out.")


def _train(plan: Plan, jobs: int, folder: Path) -> list[Run]:
    """Train in threads, since the compiled loop releases the GIL, and save what has finished after each data set."""
    runs: list[Run] = []
    stop = threading.Event()
    with Progress(console=Console(stderr=True)) as progress, ThreadPoolExecutor(jobs) as pool:
        bar = progress.add_task(f"{plan.total_updates / 1e6:,.0f} M updates", total=plan.total_updates)

        def advance(updates: int) -> None:
            if stop.is_set():
                raise CancelledError
            progress.advance(bar, updates)

        try:
            data_sets = product(plan.horizons, range(plan.seeds))
            for future in as_completed([pool.submit(run_data_set, plan, *key, advance) for key in data_sets]):
                finished = future.result()
                if not runs:  # An earlier experiment's summary and figures would not match the new table.
                    for name in (SUMMARY, *FIGURES):
                        (folder / name).unlink(missing_ok=True)
                runs += finished
                write_text(folder / CONVERGENCE, convergence_table(runs).to_csv(index=False, lineterminator="\n"))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return sorted(runs, key=lambda run: (run.horizon, run.seed))
