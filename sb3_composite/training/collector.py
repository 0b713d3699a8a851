"""Steps the agents of a population in lockstep, in this process or in workers."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import torch as th

from sb3_composite.training.exchange import PopulationBuffers

#: From the buffers and an agent's index to a generator that yields whenever the agent waits for the server.
AgentFactory = Callable[[PopulationBuffers, int], Iterator[None]]
#: How long a process polls a semaphore before it sleeps. Waking takes longer than a whole step may.
SPIN_SECONDS = 0.002


def _acquire_semaphore(semaphore: Any, is_peer_alive: Callable[[], bool]) -> bool:
    """Returns False if the process that should release it has ended."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while time.perf_counter() < deadline:
        if semaphore.acquire(False):
            return True
        if hasattr(os, "sched_yield"):  # The peer may be waiting for this core.
            os.sched_yield()
    while not semaphore.acquire(timeout=0.5):
        if not is_peer_alive():
            return False
    return True


def _step_agents(agents: list[Iterator[None]]) -> None:
    for agent in agents:
        next(agent, None)


def _run_worker(factory: bytes, buffers: PopulationBuffers, indices: range, start: Any, done: Any) -> None:
    """Steps some of the agents. They take their commands from the buffers, not from signals."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    th.set_num_threads(1)
    make_agent, parent = cloudpickle.loads(factory), multiprocessing.parent_process()
    agents = [make_agent(buffers, index) for index in indices]
    assert parent is not None
    while _acquire_semaphore(start, parent.is_alive):
        _step_agents(agents)
        done.release()
    os._exit(1)


@contextmanager
def start_agents(
    make_agent: AgentFactory, buffers: PopulationBuffers, n_workers: int, context: Any
) -> Iterator[Callable[[], None]]:
    """Yields a function that advances every agent by one step.

    :param n_workers: The number of processes, or 0 to run the agents in this one.
    :param context: The ``multiprocessing`` context that starts them.
    """
    if n_workers == 0:
        yield partial(_step_agents, [make_agent(buffers, index) for index in range(buffers.n_agents)])
        return
    workers: list[tuple[Any, Any, Any]] = []

    def step_workers() -> None:
        for _, start, _ in workers:
            start.release()
        for process, _, done in workers:
            if not _acquire_semaphore(done, process.is_alive):
                raise RuntimeError(f"A simulation process ended with status {process.exitcode}.")

    try:
        for first in range(n_workers):
            indices, start, done = range(first, buffers.n_agents, n_workers), context.Semaphore(0), context.Semaphore(0)
            process = context.Process(
                target=_run_worker, args=(cloudpickle.dumps(make_agent), buffers, indices, start, done)
            )
            process.start()
            workers.append((process, start, done))
        yield step_workers
    finally:
        for process, _, _ in workers:
            process.kill()
