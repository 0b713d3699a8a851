"""Groups runs into jobs, and executes them on the pool that the command line selects."""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch as th
from filelock import FileLock, Timeout

from sb3_composite.bounds import Number
from sb3_composite.common import checks
from sb3_composite.cores import available_cores
from sb3_composite.errors import InputError
from sb3_composite.study.launch.local_pool import LocalPool, list_devices
from sb3_composite.study.launch.pool import Pool
from sb3_composite.study.launch.progress import ProgressDisplay
from sb3_composite.study.launch.ray_pool import RayPool, check_ray_address, resolve_ray_device
from sb3_composite.study.plan.groups import RunGroup
from sb3_composite.study.run.specification import Job, Resources, Run
from sb3_composite.study.run.training import record_failure
from sb3_composite.study.storage import RunRecord


def check_launch_arguments(args: argparse.Namespace) -> None:
    for name in ("jobs", "cores", "together"):
        if getattr(args, name) is not None:
            Number(1, integer=True)(f"--{name}", getattr(args, name))
    for name in ("checkpoint_seconds", "gpus"):
        Number(0)(f"--{name.replace('_', '-')}", getattr(args, name))
    Number(0, 86_400)("--stop-timeout", args.stop_timeout)
    checks.check_device("--device", args.device, must_exist=args.ray_address is None)
    if args.ray_address is not None:
        check_ray_address(args.ray_address)
        resolve_ray_device(args.device, args.gpus)
    elif args.gpus:
        raise InputError("--gpus is a request to Ray and needs --ray-address. On this machine, use --device.")
    if args.tensorboard_log is not None and find_spec("tensorboard") is None:
        raise InputError("--tensorboard-log needs TensorBoard. Run: pip install tensorboard")


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".launcher.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another launcher is working in {directory}. Wait for it, or choose another --out.") from None
    with lock:
        yield


def _create_pool(args: argparse.Namespace) -> Pool:
    if args.ray_address is not None:
        resources = Resources(resolve_ray_device(args.device, args.gpus), args.cores or 1, args.checkpoint_seconds)
        return RayPool(resources, args.ray_address, args.gpus, args.stop_timeout)
    devices = list_devices(args.device, th.cuda.device_count())
    if args.together > 1 and devices[0].startswith("cuda"):
        capacity = args.jobs or len(devices)
        cores = args.cores or max(available_cores() // capacity, 1)
    else:
        cores = args.cores or 1
        capacity = args.jobs or max(available_cores() // cores, 1)
    return LocalPool(Resources(args.device, cores, args.checkpoint_seconds), devices, capacity, args.stop_timeout)


class Launcher:
    def __init__(self, pool: Pool, progress: ProgressDisplay, together: int, tensorboard_log: Path | None) -> None:
        self.pool, self.together, self.console = pool, together, progress.console
        self._progress, self._tensorboard_log = progress, tensorboard_log
        #: The number of submitted jobs that have not ended.
        self.pending_job_count = 0

    def submit(self, groups: Sequence[RunGroup]) -> list[Run]:
        """Queue the unfinished runs and return them. First seeds go first, so that a study that is interrupted still
        compares all arms."""
        ranked_jobs: list[tuple[int, Job]] = []
        for group in groups:
            indices = [index for index, run in enumerate(group.runs) if not run.is_finished()]
            runs = [self._add_tensorboard_directory(group.runs[index]) for index in indices]
            size = 1 if group.vectorization_error else self.together
            if runs and size < self.together:
                print(f"{runs[0].label} on {runs[0].env} is not trained together: {group.vectorization_error}.")
            ranked_jobs += [(indices[start], runs[start : start + size]) for start in range(0, len(runs), size)]
        jobs = [job for _, job in sorted(ranked_jobs, key=lambda entry: entry[0])]
        for job in jobs:
            job[0].directory.parent.mkdir(parents=True, exist_ok=True)
            for run in job:
                self._progress.add_run(run)
            self.pool.submit(job)
        self.pending_job_count += len(jobs)
        return [run for job in jobs for run in job]

    def _add_tensorboard_directory(self, run: Run) -> Run:
        if self._tensorboard_log is None:
            return run
        return replace(run, tensorboard_directory=self._tensorboard_log.resolve() / run.label / run.directory.name)

    def poll(self) -> list[Run]:
        """Wait for up to a second, and return the runs that have ended since the last call."""
        ended_runs = []
        for job, error in self.pool.poll():
            self.pending_job_count -= 1
            for run in job:
                if error is not None:
                    record_failure(run, error)
                self._progress.end_run(run)
                ended_runs.append(run)
        self._progress.update([run for job in self.pool.get_active_jobs() for run in job])
        return ended_runs

    def _print_outcome(self, run: Run) -> None:
        record = RunRecord.read(run.directory)
        if record.is_finished(run.n_timesteps):
            self.console.print(f"{run}: finished. return {record.curve[-1]['return']:.0f}")
        else:
            self.console.print(f"{run}: {'failed' if record.state == 'failed' else 'partial'}. {record.error}")

    def train(self, groups: Sequence[RunGroup]) -> None:
        """Train the unfinished runs, and print how each one ended. This ends the progress display."""
        self.submit(groups)
        while self.pending_job_count:
            for run in self.poll():
                self._print_outcome(run)
        self._progress.bar.stop()


@contextmanager
def open_launcher(args: argparse.Namespace) -> Iterator[Launcher]:
    """Yield a launcher whose jobs are stopped when the block ends. SIGTERM acts like Ctrl-C within the block."""
    progress = ProgressDisplay()
    try:
        with ExitStack() as cleanup:
            cleanup.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            pool = cleanup.enter_context(closing(_create_pool(args)))
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # After ray.init, which installs its own.
            cleanup.enter_context(progress.bar)
            yield Launcher(pool, progress, args.together, args.tensorboard_log)
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from the checkpoints.", file=sys.stderr)
        raise
