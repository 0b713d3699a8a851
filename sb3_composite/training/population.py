"""Several agents as one computation: stacked parameters, and a single agent's losses under ``vmap``."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.func import functional_call, vmap

from sb3_composite.backends.base import Backend, Tensors
from sb3_composite.backends.matmul import route_products
from sb3_composite.data.batch import Batch, RowLayout, Sample
from sb3_composite.training.learner import Learner, Update
from sb3_composite.training.losses import Hyperparameters, Loss
from sb3_composite.training.optimizers import get_adam_state


def get_agent_state(networks: nn.Module, names: Iterable[str]) -> Tensors:
    """All tensors of one agent: its weights, its statistics, and Adam's state of the networks in ``names``."""
    tensors: Tensors = dict([*networks.named_parameters(), *networks.named_buffers()])
    for network_name in names:
        network = getattr(networks, network_name)
        for name, parameter in network.named_parameters(prefix=network_name):
            tensors |= {f"{name}/{key}": value for key, value in get_adam_state(network.optimizer, parameter).items()}
    return tensors


class _FunctionCaller(nn.Module):
    """Lets ``functional_call`` substitute the networks' tensors for the duration of any function."""

    def __init__(self, networks: nn.Module) -> None:
        super().__init__()
        self.networks = networks

    def forward(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return function(*arguments)


class PopulationLearner(Learner):
    """The update, for samples and weights with a first axis over agents. Adam treats every number on its own, so one
    step on the stack is one step for each agent. Nothing else crosses that axis either, an overflow included.

    :param networks: A template, whose tensors are replaced by the stacks.
    :param state: ``get_agent_state`` of the agents, stacked. They must have taken equal numbers of steps.
    """

    is_population = True

    def __init__(
        self, networks: Any, losses: Mapping[str, Loss], backend: Backend, state: Tensors, precision: str = "float32"
    ) -> None:
        super().__init__(networks, losses, backend, precision)
        self._host_state, self._device_state = state, get_agent_state(networks, losses)
        for name, tensor in self._device_state.items():
            tensor.data = (state[name].max() if name.endswith("/step") else state[name]).to(self.device)
        self.overflow = th.zeros(len(next(iter(state.values()))), device=self.device)
        self._caller = _FunctionCaller(networks)
        self._stacks = dict([*self._caller.named_parameters(), *self._caller.named_buffers()])
        self._buffers = dict(networks.named_buffers())
        self._act = backend.prepare(self._compute_actions, list(self._stacks.values()))

    def train_agents(
        self, updates: Iterable[Update], hyperparameters: Sequence[Hyperparameters], rates: list[list[float]]
    ) -> None:
        """
        :param hyperparameters: Those of each agent. They may differ in their coefficients.
        :param rates: For each parameter group of each optimizer, the learning rate of each agent.
        """
        if self._snapshot is None:  # No user code can reach the template, so it never changes.
            self._inspect_networks()
        self._load_hyperparameters(hyperparameters)
        is_uniform = all(len(set(by_agent)) == 1 for by_agent in rates)
        self._load_rates([by_agent[0] for by_agent in rates] if is_uniform else rates)
        self._run_updates(updates)

    def act_for_agents(self, observations: Tensor) -> Tensor:
        """From (agents, envs, observations) on any device to scaled actions on the learner's."""
        return self._act({"observations": observations})["actions"]

    def read_statistics(self) -> None:
        """Follow the agents' own changes to the buffers in ``state``."""
        for name, buffer in self._buffers.items():
            buffer.copy_(self._host_state[name], non_blocking=True)

    def write_back(self) -> None:
        """Bring ``state`` up to date. On the CPU it is shared, except for the step counts."""
        for name, tensor in self._device_state.items():
            if tensor.data_ptr() != self._host_state[name].data_ptr():
                self._host_state[name].copy_(tensor.detach())

    def _map_over_agents(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        # With tie_weights, a module that several networks share would be substituted twice and not restored.
        return vmap(lambda stacks, *each: functional_call(self._caller, stacks, (function, *each), tie_weights=False))(
            self._stacks, *arguments
        )

    def _compute_actions(self, inputs: Tensors) -> Tensors:
        with th.no_grad(), route_products(self.device, "float32", (), (), mapped=True):
            return {"actions": self._map_over_agents(self.networks.actor, inputs["observations"])}

    def _make_batch(self, inputs: Tensors, layout: RowLayout | None) -> Any:
        """The fields of each agent's batch that are tensors."""

        def make_fields(tensors: Tensors) -> Tensors:
            return {
                name: value
                for name, value in Sample(tensors, layout).make_batch()._asdict().items()
                if value is not None
            }

        return vmap(make_fields)(inputs)

    def _compute_loss(self, name: str, batch: Any, coefficients: Tensors) -> Tensor:
        compute_loss = partial(super()._compute_loss, name)
        return self._map_over_agents(lambda fields, own: compute_loss(Batch(**fields), own), batch, coefficients)

    def _check_finite(self, loss: Tensor, gradients: list[Tensor]) -> None:
        self.overflow.add_(loss, alpha=0)  # Stays 0 until an agent's loss is not finite, and NaN from then on.
