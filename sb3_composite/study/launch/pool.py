"""The interface that the local pool and the Ray pool share."""

import sys
from typing import NamedTuple, Protocol

from sb3_composite.study.run.specification import Job


class EndedJob(NamedTuple):
    job: Job
    #: Why the worker was lost. An error inside a run is in that run's record instead.
    error: BaseException | None


class Pool(Protocol):
    def get_capacity(self) -> int:
        """Return how many jobs can run at a time."""

    def get_active_jobs(self) -> list[Job]:
        """Return the jobs that may be running."""

    def submit(self, job: Job) -> None: ...

    def poll(self) -> list[EndedJob]:
        """Wait for up to a second, and return the jobs that have ended since the last call."""

    def close(self) -> None:
        """Tell the active jobs to save a checkpoint and exit. Kill them after a timeout, or at a second interrupt."""


def announce_stop(job_count: int, stop_timeout: float) -> None:
    print(
        f"Waiting up to {stop_timeout:g} s for {job_count} running job(s) to save a checkpoint. "
        "Interrupt again to kill them now.",
        file=sys.stderr,
    )
