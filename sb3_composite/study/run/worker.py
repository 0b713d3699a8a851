"""Executes one job. The same function serves the local pool and Ray."""

import contextlib
import os
import signal
import threading
import time
from collections import defaultdict
from multiprocessing.connection import wait
from typing import Any

import cloudpickle
import torch as th

from sb3_composite.study.processes import kill_process_tree
from sb3_composite.study.run.specification import Job, Resources
from sb3_composite.study.run.together import train_together
from sb3_composite.study.run.training import AlreadyFinishedError, read_checkpoint_header, record_failure, train_alone


def run_job(job: Job, resources: Resources) -> None:
    """Train the job's runs to their budget. A failure goes into the run's record."""
    runs_by_step = defaultdict(list)
    for run in job:
        if not run.is_finished():
            # Seeds together share their step count. A kill between their checkpoints can leave two different ones.
            header = read_checkpoint_header(run) if len(job) > 1 else None
            runs_by_step[header["num_timesteps"] if header else 0].append(run)
    for runs in runs_by_step.values():
        th.set_num_threads(resources.cores if len(runs) == 1 else 1)
        try:
            with contextlib.suppress(AlreadyFinishedError):
                train_alone(runs[0], resources) if len(runs) == 1 else train_together(runs, resources)
        except Exception as error:
            for run in runs:
                record_failure(run, error)


def run_local_job(pickled_arguments: bytes, stop_connection: Any, stop_timeout: float) -> None:
    """Call ``run_job`` in a child process of the launcher.

    :param stop_connection: A pipe whose other end closes when the launcher stops or dies. The job then saves a
        checkpoint and exits, or is killed after ``stop_timeout`` seconds. Unlike SIGTERM, this also works on Windows.
    """

    def stop_with_launcher() -> None:
        wait([stop_connection])
        signal.raise_signal(signal.SIGTERM)
        time.sleep(stop_timeout)
        kill_process_tree(os.getpid())

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of the terminal.
    threading.Thread(target=stop_with_launcher, daemon=True).start()
    run_job(*cloudpickle.loads(pickled_arguments))
