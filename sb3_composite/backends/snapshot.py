"""Detects the changes that a recorded or compiled function would miss, and the user code that it would skip."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_composite.backends import torch_internals

_KNOWN_PACKAGES = ("torch.nn.modules.", "stable_baselines3.", "sb3_composite.")
_get_requires_grad = attrgetter("requires_grad")
_ADAM_OPTIONS = ("betas", "eps", "weight_decay", "maximize", "decoupled_weight_decay", "amsgrad", "fused")


def has_custom_code(root: nn.Module) -> bool:
    """Whether a module holds a class of the user's, or a method that was replaced on an instance."""
    return any(
        not type(module).__module__.startswith(_KNOWN_PACKAGES)
        or any(callable(getattr(type(module), name, None)) for name, value in vars(module).items() if callable(value))
        for module in root.modules()
    )


class Snapshot:
    """The Python state of modules and Adam optimizers: structure, attributes, hooks and the addresses of tensors.

    ``is_current`` runs at every step, so it compares flat lists with built-in functions.
    """

    def __init__(self, root: nn.Module, optimizers: Iterable[Optimizer] = ()) -> None:
        self._members = modules = list(root.modules())
        self._optimizers = list(optimizers)
        self._parameters = list(root.parameters())
        self._tensors: list[Tensor] = [*self._parameters, *root.buffers()]
        self._hooks = torch_internals.get_module_hooks(modules)
        # Compared by equality, which is fast for identical values.
        self._attributes = [vars(module) for module in modules]
        self._saved_attributes = [dict(attributes) for attributes in self._attributes]
        # Compared by identity, since they hold tensors.
        containers: list[Any] = [each for module in modules for each in torch_internals.get_registries(module)]
        for optimizer in self._optimizers:
            self._hooks += torch_internals.get_optimizer_hooks(optimizer)
            containers += [vars(optimizer), optimizer.state, *optimizer.state.values()]
        self._empty_containers = [container for container in containers if not container]
        self._views = [container.values() for container in containers if container]
        for optimizer in self._optimizers:
            self._views += [optimizer.param_groups, *(group["params"] for group in optimizer.param_groups)]
        self._objects = list(chain.from_iterable(self._views))
        self._settings = self._read_settings()
        #: Whether any hook of a module, a parameter or an optimizer is registered.
        self.has_hooks = self._has_hooks()

    def _has_hooks(self) -> bool:
        return any(self._hooks) or torch_internals.has_gradient_hooks(self._parameters)

    def _read_settings(self) -> tuple[Any, ...]:
        return (
            list(map(type, self._members)),
            list(map(Tensor.data_ptr, self._tensors)),
            list(map(_get_requires_grad, self._parameters)),
            [list(map(group.get, _ADAM_OPTIONS)) for optimizer in self._optimizers for group in optimizer.param_groups],
            torch_internals.get_kernel_settings(),
        )

    def is_current(self) -> bool:
        try:
            if self._attributes != self._saved_attributes:
                return False
        except (RuntimeError, ValueError):  # An attribute is another tensor or array now.
            return False
        objects = list(chain.from_iterable(self._views))
        return (
            len(objects) == len(self._objects)
            and all(map(is_, objects, self._objects))
            and not any(self._empty_containers)
            and self._has_hooks() == self.has_hooks
            and self._read_settings() == self._settings
        )
