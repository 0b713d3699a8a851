"""How the agents of a population and its learner exchange observations, samples, actions and weights.

Each agent is an ordinary model with its own envs, buffer and noise, whose learner is a ``PopulationClient``. One
``PopulationServer`` applies the updates of all agents and computes their actions.
"""

import math
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import torch as th

from sb3_composite.backends.base import Tensors
from sb3_composite.data.batch import RowLayout, Sample
from sb3_composite.training.learner import Update, make_divergence_error
from sb3_composite.training.losses import Hyperparameters, Loss
from sb3_composite.training.population import PopulationLearner, get_agent_state

#: Tensors start at multiples of this many bytes, as they would in memory of their own.
ALIGNMENT = 64


class Command(IntEnum):
    """What the agents are to do next."""

    STEP = 0
    CHECKPOINT = 1
    STOP = 2


class PopulationBuffers:
    """Tensors with a first axis over agents. They lie in one block, so that sharing them takes one file descriptor.

    :param networks: A template of one agent's networks.
    :param sample_shape: (updates per step, batch size, window length).
    :param is_shared: Whether agents run in other processes.
    """

    def __init__(
        self,
        networks: Any,
        losses: Mapping[str, Loss],
        layout: RowLayout,
        *,
        n_agents: int,
        n_envs: int,
        sample_shape: tuple[int, int, int],
        n_target_actions: int,
        is_shared: bool,
    ) -> None:
        self.layout, self.n_agents, self.is_shared, self.loss_names = layout, n_agents, is_shared, tuple(losses)
        n_groups = sum(len(getattr(networks, name).optimizer.param_groups) for name in losses)
        self._specs: dict[str, tuple[tuple[int, ...], th.dtype]] = {
            "observations": ((n_envs, layout.observation_size), th.float32),
            "actions": ((n_envs, layout.action_size), th.float32),
            "rows": ((*sample_shape, layout.width), th.float32),
            "noise": ((*sample_shape[:2], layout.action_size, n_target_actions), th.float32),
            # For each update and each network, whether it is stepped.
            "schedule": ((sample_shape[0], len(losses)), th.bool),
            "rates": ((n_groups,), th.float64),
            "overflow": ((), th.float32),
            "step": ((), th.int64),
            "command": ((), th.int64),
            "is_alive": ((), th.bool),
        }
        state = get_agent_state(networks, losses)
        self._specs |= {f"state/{name}": (tuple(tensor.shape), tensor.dtype) for name, tensor in state.items()}
        self._block = th.zeros(sum(self._get_sizes()), dtype=th.uint8)
        if is_shared:
            self._block.share_memory_()

    def _get_sizes(self) -> list[int]:
        sizes = (self.n_agents * math.prod(shape) * dtype.itemsize for shape, dtype in self._specs.values())
        return [math.ceil(size / ALIGNMENT) * ALIGNMENT for size in sizes]

    @cached_property
    def tensors(self) -> Tensors:
        parts = zip(self._specs.items(), self._block.split(self._get_sizes()), strict=True)
        # .data gives each view a version counter of its own, so that autograd sees a write to one as just that.
        return {
            name: part.view(dtype)[: self.n_agents * math.prod(shape)].view(self.n_agents, *shape).data
            for (name, (shape, dtype)), part in parts
        }

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}

    @property
    def state(self) -> Tensors:
        return {name.removeprefix("state/"): each for name, each in self.tensors.items() if name.startswith("state/")}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("tensors", "arrays")}


class PopulationClient:
    """Takes the place of one agent's ``Learner``. It moves the agent's tensors into ``buffers``."""

    def __init__(self, networks: Any, losses: Mapping[str, Loss], buffers: PopulationBuffers, agent_index: int) -> None:
        self.networks, self.losses, self.buffers = networks, losses, buffers
        self._arrays = {name: array[agent_index, ...] for name, array in buffers.arrays.items()}
        self._update_count = 0
        stacks = buffers.state
        for name, tensor in get_agent_state(networks, losses).items():
            tensor.data = stacks[name][agent_index].copy_(tensor.detach())

    def post_observations(self, observations: np.ndarray, step: int) -> None:
        """Ask the server for the posted updates and then for actions."""
        arrays = self._arrays
        arrays["observations"][...], arrays["step"][...], arrays["is_alive"][...] = observations, step, True

    def receive_command(self) -> Command:
        """Call this when the server has answered. The agent counts as ended until it posts observations again."""
        self._arrays["is_alive"][...], self._arrays["schedule"][...], self._update_count = False, False, 0
        return Command(int(self._arrays["command"]))

    def act(self, observations: Any) -> np.ndarray:
        if self._arrays["overflow"] or np.isnan(self._arrays["actions"].sum()):
            raise make_divergence_error(int(self._arrays["step"]))
        return self._arrays["actions"].copy()

    def train(self, updates: Iterable[Update], hyperparameters: Hyperparameters) -> None:
        arrays = self._arrays
        for (tensors, layout), names in updates:
            rows = self.buffers.layout.pack(tensors) if layout is None else tensors["rows"]
            index, self._update_count = self._update_count, self._update_count + 1
            arrays["rows"][index], arrays["noise"][index] = rows.numpy(), tensors["noise"].numpy()
            arrays["schedule"][index] = [name in names for name in self.losses]
        optimizers = (getattr(self.networks, name).optimizer for name in self.losses)
        arrays["rates"][...] = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]

    def raise_if_diverged(self, step: int) -> None:
        if self._arrays["overflow"] or not all(weight.isfinite().all() for weight in self.networks.parameters()):
            raise make_divergence_error(step)


class PopulationServer:
    """On a GPU the envs step while the update runs, so actions come from the actor as it was before that update.

    :param hyperparameters: Those of each agent.
    """

    def __init__(
        self, learner: PopulationLearner, buffers: PopulationBuffers, hyperparameters: list[Hyperparameters]
    ) -> None:
        self.learner, self.buffers, self.hyperparameters = learner, buffers, hyperparameters
        self._inputs = {name: buffers.tensors[name] for name in ("observations", "rows", "noise")}
        self._actions_ready: th.cuda.Event | None = None
        if learner.device.type == "cuda":
            # Copies from pinned memory do not wait for the GPU.
            self._pinned = {name: buffers.tensors[name].pin_memory() for name in (*self._inputs, "actions")}
            self._inputs = {name: tensor.to(learner.device) for name, tensor in self._inputs.items()}
            self._actions_ready = th.cuda.Event()

    def _train(self) -> None:
        arrays, updates = self.buffers.arrays, []
        is_alive = arrays["is_alive"]
        leader = is_alive.argmax()
        for index, flags in enumerate(arrays["schedule"][leader].tolist()):
            if names := tuple(name for name, flag in zip(self.buffers.loss_names, flags, strict=True) if flag):
                tensors = {name: self._inputs[name][:, index] for name in ("rows", "noise")}
                updates.append((Sample(tensors, self.buffers.layout), names))
        if updates:
            rates = np.where(is_alive[:, None], arrays["rates"], arrays["rates"][leader])
            self.learner.train_agents(updates, self.hyperparameters, rates.T.tolist())

    def update_and_act(self, write_back: bool) -> None:
        """Apply the posted updates and post actions. With ``write_back``, bring the agents' weights up to date too."""
        learner, tensors = self.learner, self.buffers.tensors
        if self._actions_ready is None:
            self._train()
            tensors["actions"].copy_(learner.act_for_agents(self._inputs["observations"]))
        else:
            learner.read_statistics()
            for name, tensor in self._inputs.items():
                tensor.copy_(self._pinned[name].copy_(tensors[name]), non_blocking=True)
            self._pinned["actions"].copy_(learner.act_for_agents(self._inputs["observations"]), non_blocking=True)
            self._actions_ready.record(th.cuda.current_stream(learner.device))
            self._train()
            self._actions_ready.synchronize()
            tensors["actions"].copy_(self._pinned["actions"])
        if write_back:
            learner.write_back()
        if write_back or self._actions_ready is None:
            tensors["overflow"].copy_(learner.overflow)
