"""Runs jobs in processes on this machine."""

import multiprocessing.connection
import signal
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cloudpickle

from sb3_composite.study.launch.pool import EndedJob, announce_stop
from sb3_composite.study.processes import get_process_context, kill_process_tree
from sb3_composite.study.run.specification import Job, Resources
from sb3_composite.study.run.worker import run_local_job

_ORDERLY_EXIT_CODES = (0, -signal.SIGTERM, 128 + signal.SIGTERM, 128 + signal.SIGINT)


def list_devices(requested_device: str, gpu_count: int) -> list[str]:
    """Return the devices that jobs are spread over."""
    if requested_device in ("auto", "cuda") and gpu_count:
        return [f"cuda:{index}" for index in range(gpu_count)]
    return [requested_device]


class LocalPool:
    """Starts a process for each job, so that a crash ends no other job, as it would in a ``ProcessPoolExecutor``."""

    def __init__(self, resources: Resources, devices: Sequence[str], capacity: int, stop_timeout: float) -> None:
        self._resources, self._devices, self._capacity, self._stop_timeout = resources, devices, capacity, stop_timeout
        self._context = get_process_context()
        self._stop_reader, self._stop_writer = self._context.Pipe(duplex=False)
        self._queue: deque[Job] = deque()
        #: The job and the device of each process.
        self._processes: dict[Any, tuple[Job, str]] = {}

    def get_capacity(self) -> int:
        return self._capacity

    def get_active_jobs(self) -> list[Job]:
        return [job for job, _ in self._processes.values()]

    def submit(self, job: Job) -> None:
        self._queue.append(job)

    def _start_job(self, job: Job) -> None:
        devices_in_use = [device for _, device in self._processes.values()]
        device = min(self._devices, key=devices_in_use.count)
        arguments = cloudpickle.dumps((job, replace(self._resources, device=device)))
        process = self._context.Process(target=run_local_job, args=(arguments, self._stop_reader, self._stop_timeout))
        process.start()
        self._processes[process] = job, device

    def poll(self) -> list[EndedJob]:
        while self._queue and len(self._processes) < self._capacity:
            self._start_job(self._queue.popleft())
        multiprocessing.connection.wait([process.sentinel for process in self._processes], timeout=1)
        ended = []
        for process in [process for process in self._processes if process.exitcode is not None]:
            is_orderly = process.exitcode in _ORDERLY_EXIT_CODES
            error = None if is_orderly else RuntimeError(f"Its process ended with status {process.exitcode}.")
            ended.append(EndedJob(self._processes.pop(process)[0], error))
        return ended

    def close(self) -> None:
        deadline = time.monotonic() + self._stop_timeout
        try:
            self._stop_writer.close()
            if self._processes:
                announce_stop(len(self._processes), self._stop_timeout)
            for process in self._processes:
                process.join(max(deadline - time.monotonic(), 0))
        finally:
            for process in self._processes:
                if process.is_alive():
                    kill_process_tree(process.pid)
                    process.join()
            self._stop_reader.close()
