"""Trains several seeds of one arm and task as a population."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_composite.common import population
from sb3_composite.common.algorithm import MultiStepTD3
from sb3_composite.common.callbacks import STOP_SIGNALS
from sb3_composite.study.processes import get_process_context
from sb3_composite.study.run.evaluation import get_next_evaluation_step
from sb3_composite.study.run.manager import build_template_model
from sb3_composite.study.run.provenance import describe_hardware
from sb3_composite.study.run.specification import Resources, Run
from sb3_composite.study.run.training import open_run
from sb3_composite.training.collector import start_agents
from sb3_composite.training.exchange import Command, PopulationBuffers, PopulationClient


def get_vectorization_error(model: BaseAlgorithm, hyperparams: dict[str, Any]) -> str | None:
    """Why the seeds of this model cannot be trained together, or None."""
    if hyperparams.get("callback"):
        return "it has a callback, which would not see current weights"
    return population.get_vectorization_error(model)


def _iterate_agent_steps(runs: list[Run], trained_on: str, buffers: PopulationBuffers, index: int) -> Iterator[None]:
    """One run, pausing before each step. An error ends this run alone, and is in its record."""
    run = runs[index]
    with (
        contextlib.suppress(Exception, SystemExit),
        open_run(run, "cpu", len(runs), trained_on, counts_cpu=not buffers.is_shared) as active,
    ):
        model = active.model
        assert isinstance(model, MultiStepTD3)
        client = PopulationClient(model.policy, model.method.losses, buffers, index)
        options: dict[str, Any] = {"log_interval": None, "reset_num_timesteps": False, "learner": client}
        rollouts = model.iterate_rollouts(active.remaining_steps, active.callbacks, **options)
        with contextlib.closing(rollouts):
            for observations in rollouts:
                client.post_observations(observations, model.num_timesteps)
                yield
                command = client.receive_command()
                if command != Command.STEP and model.num_timesteps < run.n_timesteps:
                    client.raise_if_diverged(model.num_timesteps)
                    active.save_checkpoint()
                    if command == Command.STOP:
                        raise SystemExit


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    received: list[int] = []
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def train_together(runs: list[Run], resources: Resources) -> None:
    """Train runs that differ in their seeds alone, and stand at the same step."""
    first, n_workers = runs[0], min(resources.cores - 1, len(runs))
    template = build_template_model(first, resources.device)
    assert isinstance(template, MultiStepTD3)
    buffers = population.make_population_buffers(template, len(runs), is_shared=n_workers > 0)
    make_agent, arrays = partial(_iterate_agent_steps, runs, describe_hardware(template.device)), buffers.arrays
    with (
        _defer_signals() as signals,
        start_agents(make_agent, buffers, n_workers, get_process_context()) as step_agents,
    ):
        step_agents()
        server, checkpoint_time = population.make_population_server(template, buffers), time.monotonic()
        while arrays["is_alive"].any():
            step, command = int(arrays["step"][arrays["is_alive"].argmax()]), Command.STEP
            if signals or time.monotonic() - checkpoint_time >= resources.checkpoint_seconds:
                command, checkpoint_time = Command.STOP if signals else Command.CHECKPOINT, time.monotonic()
            arrays["command"][:] = command
            evaluates = step + template.n_envs >= get_next_evaluation_step(step, first.eval_freq, first.n_timesteps)
            server.update_and_act(write_back=evaluates or command != Command.STEP or step >= first.n_timesteps)
            step_agents()
    if signals:
        raise SystemExit(128 + signals[0])
