"""The one TD3 update: a gradient step on each scheduled loss, then the target networks."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch import Tensor
from torch.optim import Optimizer

from sb3_composite.backends import torch_internals
from sb3_composite.backends.base import Backend, TensorFunction, Tensors
from sb3_composite.backends.matmul import route_products
from sb3_composite.backends.snapshot import Snapshot, has_custom_code
from sb3_composite.data.batch import RowLayout, Sample
from sb3_composite.errors import DivergenceError
from sb3_composite.training.acting import ActorRunner
from sb3_composite.training.losses import Hyperparameters, Loss
from sb3_composite.training.optimizers import (
    align_with,
    apply_adam_step,
    get_adam_state,
    is_plain_adam,
    list_parameters,
)

#: One update: its data, and the names of the networks that it steps, in order.
Update = tuple[Sample, tuple[str, ...]]


def make_divergence_error(step: int) -> DivergenceError:
    return DivergenceError(
        f"A loss or its gradient overflowed by step {step}. "
        "Scale the rewards and observations down (VecNormalize does both), or lower learning_rate."
    )


def get_coefficients(hyperparameters: Hyperparameters) -> dict[str, Any]:
    """The fields that may be tensors: floats, and tuples of floats."""
    return {name: value for name, value in vars(hyperparameters).items() if isinstance(value, float | tuple)}


class Learner:
    """Applies samples to networks. It draws nothing, and with Adam it reads nothing back from the device.

    :param networks: See ``losses.Networks``.
    :param losses: Each trains the network of the same name, through that network's ``optimizer``.
    :param backend: Executes the update, unless that would skip a hook, a custom module or a custom optimizer.
    :param precision: Of the inputs of large matrix products; see ``matmul.route_products``.
    :param trust_modules: Use ``backend`` even with modules of the user's, which must then be pure tensor code.
    """

    #: Whether each tensor has a first axis over agents.
    is_population = False

    def __init__(
        self,
        networks: Any,
        losses: Mapping[str, Loss],
        backend: Backend,
        precision: str = "float32",
        trust_modules: bool = False,
    ) -> None:
        self.networks, self.losses, self.backend = networks, losses, backend
        self.precision, self.trust_modules, self.device = precision, trust_modules, backend.device
        #: Nonzero from the first loss or gradient that was not finite. No step is taken from then on.
        self.overflow = th.zeros((), device=self.device)
        #: The latest value of each loss, on the device.
        self.last_losses: Tensors = {}
        #: The back end in use: ``backend``, or the eager one.
        self.active_backend = backend
        self.functions: dict[Hashable, TensorFunction] = {}
        self._one = th.ones((), device=self.device)
        self._snapshot: Snapshot | None = None
        self._actor_runner = ActorRunner(backend, trust_modules)

    def get_optimizers(self) -> dict[str, Optimizer]:
        return {name: getattr(self.networks, name).optimizer for name in self.losses}

    def train(self, updates: Iterable[Update], hyperparameters: Hyperparameters) -> None:
        """Apply each update with the rates that the optimizers hold. The targets move when the actor does."""
        if self._snapshot is None or not self._snapshot.is_current():
            self._inspect_networks()
        self._load_hyperparameters([hyperparameters])
        self._load_rates([group["lr"] for each in self._optimizers.values() for group in each.param_groups])
        self._run_updates(updates)

    def act(self, observations: Any) -> np.ndarray:
        """The actor's actions, scaled to [-1, 1]."""
        return self._actor_runner.act(self.networks.actor, observations)

    def prefetch_actions(self, observations: Any) -> None:
        """Compute the next actions now, so that ``act`` need not wait for updates that leave the actor unchanged."""
        self._actor_runner.prefetch(self.networks.actor, observations)

    def raise_if_diverged(self, step: int) -> None:
        """Waits for the device."""
        if self.overflow.item():
            self.overflow.zero_()
            raise make_divergence_error(step)

    # What a prepared function reads

    def _inspect_networks(self) -> None:
        """Discard the prepared functions, and list the tensors of the networks as they are now."""
        networks, self._optimizers = self.networks, self.get_optimizers()
        self._parameters = {name: list_parameters(optimizer) for name, optimizer in self._optimizers.items()}
        self._gradient_keys = {
            name: [f"{name}/{i}" for i in range(len(each))] for name, each in self._parameters.items()
        }
        has_kernels = self.device.type in ("cpu", "cuda")
        self._plain_adam = {name for name, each in self._optimizers.items() if has_kernels and is_plain_adam(each)}
        self._state: list[Tensor] = [*networks.parameters(), *networks.buffers(), self.overflow, self._one]
        for name in self._optimizers:
            for parameter in self._parameters[name] if name in self._plain_adam else ():
                self._state += [parameter, *get_adam_state(self._optimizers[name], parameter).values()]

        pairs = [(networks.actor_target, networks.actor), (networks.critic_target, networks.critic)]
        # Keyed by target, so that a features extractor that the actor and the critic share moves once.
        self._target_pairs = {
            target: source
            for target_network, network in pairs
            for target, source in zip(target_network.parameters(), network.parameters(), strict=True)
        }
        self._statistics_pairs = [
            (torch_internals.unwrap_compiled(target_network).get_buffer(name), buffer)
            for target_network, network in pairs
            for name, buffer in torch_internals.unwrap_compiled(network).named_buffers()
            if "running_" in name
        ]
        self._hidden_weights = [
            layer.weight
            for module in networks.modules()
            if self.precision == "bfloat16" and hasattr(module, "get_hidden_layers")
            for layer in module.get_hidden_layers()
        ]

        self._snapshot = Snapshot(networks, self._optimizers.values())
        runs_user_code = (
            self._snapshot.has_hooks
            or len(self._plain_adam) < len(self._optimizers)
            or (has_custom_code(networks) and not self.trust_modules)
            or th.is_anomaly_enabled()
        )
        self.active_backend = Backend(self.device) if runs_user_code else self.backend
        self.functions = {}
        self._hyperparameters: Sequence[Hyperparameters] = ()
        self._static_hyperparameters: Any = None
        self._rate_values: list[Any] = []
        self._rates = th.empty(0)

    def _load_hyperparameters(self, by_agent: Sequence[Hyperparameters]) -> None:
        """Split them into ``_static_hyperparameters``, which a prepared function freezes, and ``_coefficients``."""
        if by_agent == self._hyperparameters:
            return
        values = {
            name: [getattr(each, name) for each in by_agent]
            for name, first in get_coefficients(by_agent[0]).items()
            if self.active_backend.compiles
            or isinstance(first, tuple)
            or any(getattr(each, name) != first for each in by_agent)
        }
        tensors = {name: th.tensor(each if self.is_population else each[0]) for name, each in values.items()}
        placeholders: dict[str, Any] = {name: tensor.shape for name, tensor in tensors.items()}
        static = {replace(each, **placeholders) for each in by_agent}
        if len(static) > 1:
            raise ValueError(f"Agents may differ in coefficients only, but their hyperparameters are {by_agent}.")
        if (first := static.pop()) == self._static_hyperparameters:
            for name, tensor in tensors.items():
                self._coefficients[name].copy_(tensor)
        else:
            self._coefficients: Tensors = {name: tensor.to(self.device) for name, tensor in tensors.items()}
            self._static_hyperparameters, self.functions = first, {}
        self._hyperparameters = by_agent

    def _load_rates(self, values: list[Any]) -> None:
        """:param values: For each parameter group a rate, or a list of one rate for each agent."""
        if values == self._rate_values:
            return
        # The fused kernel reads float64 on the CPU and float32 on a GPU.
        rates = th.tensor(values, dtype=th.float64 if self.device.type == "cpu" else th.float32)
        if rates.shape == self._rates.shape:
            self._rates.copy_(rates, non_blocking=True)
        else:
            self._rates, self.functions = rates.to(self.device), {}
        self._rate_values = values

    # The update

    def _run_updates(self, updates: Iterable[Update]) -> None:
        for sample, names in updates:
            # One function for each network compiles the critic's step once, with or without the actor's after it.
            for part in zip(names) if self.active_backend.compiles else [names]:
                self._run_function(sample, part)

    def _run_function(self, sample: Sample, names: tuple[str, ...]) -> None:
        key = names, sample.layout, *((name, each.shape, each.dtype) for name, each in sample.tensors.items())
        function = self.functions.get(key)
        if function is None:
            state = list(dict.fromkeys([*self._state, self._rates, *self._coefficients.values()]))
            function = self.active_backend.prepare(partial(self._compute_update, names, sample.layout), state)
            self.functions[key] = function
        outputs = function(sample.tensors)
        for name in names:
            self.last_losses[name] = outputs[name]
            if self.active_backend.skips_python:
                for parameter, gradient_key in zip(self._parameters[name], self._gradient_keys[name], strict=True):
                    parameter.grad = outputs.get(gradient_key)

    def _compute_update(self, names: tuple[str, ...], layout: RowLayout | None, inputs: Tensors) -> Tensors:
        """Return each loss by its name, and the gradient of each parameter as ``"<name>/<index>"``."""
        batch, outputs = self._make_batch(inputs, layout), {}
        for name in names:
            outputs[name] = self._apply_gradient_step(name, batch)
            pairs = zip(self._gradient_keys[name], self._parameters[name], strict=True)
            outputs |= {key: parameter.grad for key, parameter in pairs if parameter.grad is not None}
        if "actor" in names:
            self._update_targets()
        return outputs

    def _make_batch(self, inputs: Tensors, layout: RowLayout | None) -> Any:
        return Sample(inputs, layout).make_batch()

    def _compute_loss(self, name: str, batch: Any, coefficients: Tensors) -> Tensor:
        return self.losses[name](self.networks, batch, replace(self._static_hyperparameters, **coefficients))

    def _apply_gradient_step(self, name: str, batch: Any) -> Tensor:
        optimizer = self._optimizers[name]
        for parameter in self._parameters[name]:
            parameter.grad = None
        trained = [parameter for parameter in self._parameters[name] if parameter.requires_grad]
        with route_products(self.device, self.precision, trained, self._hidden_weights, self.is_population):
            loss = self._compute_loss(name, batch, self._coefficients)
            if trained:
                loss.backward(self._one.expand_as(loss), inputs=trained)
        loss = loss.detach()
        skip = self._check_finite(loss, [parameter.grad for parameter in trained if parameter.grad is not None])
        if name in self._plain_adam:
            group_counts = [len(each.param_groups) for each in self._optimizers.values()]
            rates = self._rates.split(group_counts)[list(self._optimizers).index(name)]
            apply_adam_step(optimizer, rates, skip, elementwise=self.active_backend.compiles or rates.dim() > 1)
        elif skip is None or not skip.item():
            optimizer.step()
        return loss

    def _check_finite(self, loss: Tensor, gradients: list[Tensor]) -> Tensor | None:
        """Record an overflow, and return the flag that cancels the step."""
        if self.active_backend.compiles or not self._plain_adam:
            total = sum((gradient.sum() for gradient in gradients), loss)
            self.overflow.copy_(th.where(total.isfinite(), self.overflow, 1.0))
        else:
            torch_internals.flag_non_finite([loss, *gradients], self.overflow, self._one)
        return self.overflow

    @th.no_grad()
    def _update_targets(self) -> None:
        tau = self._coefficients.get("tau", self._static_hyperparameters.tau)
        if isinstance(tau, float) and self._plain_adam:
            torch_internals.lerp_all(list(self._target_pairs), list(self._target_pairs.values()), tau)
        else:
            for target, source in self._target_pairs.items():
                target.add_((tau if isinstance(tau, float) else align_with(tau, target)) * (source - target))
        for target, source in self._statistics_pairs:
            target.copy_(source)
