"""A one-step model of the env, for value expansion."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_composite.errors import InputError
from sb3_composite.networks.normalizers import ObservationNormalizer


def get_vector_shapes(space: spaces.Space) -> dict[Any, Any]:
    """The shape of each entry of a ``Dict``, or of a ``Box`` under the key ``None``."""
    parts = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
    for part in parts.values():
        if not (isinstance(part, spaces.Box) and np.issubdtype(part.dtype, np.floating) and len(part.shape) < 3):
            raise InputError(
                f"MVETD3 cannot model the observation space {space}: its model predicts the change of a vector of "
                "floats, which has no meaning for images, integers or categories. Use CompositeTD3 or TD3Delta."
            )
    return {key: part.shape for key, part in parts.items()}


class Prediction(NamedTuple):
    """One step of the model, for a batch. ``change`` is that of the normalized state."""

    change: Tensor
    reward: Tensor
    termination_logit: Tensor


class DynamicsModel(nn.Module):
    """From a state and an action to the change of state, the reward and the odds of termination.

    A state is the observation as one vector.

    :param shapes: From ``get_vector_shapes``.
    :param normalizers: One for each entry of ``shapes``, or none for a model of raw states.
    """

    optimizer: th.optim.Optimizer

    def __init__(
        self,
        shapes: dict[Any, Any],
        action_space: spaces.Space,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        normalizers: Sequence[ObservationNormalizer] = (),
    ) -> None:
        super().__init__()
        self.shapes, self.sizes = shapes, [math.prod(shape) for shape in shapes.values()]
        self.normalizers: Any = nn.ModuleList(normalizers)
        widths = [sum(self.sizes) + get_action_dim(action_space), *net_arch]
        self.net = nn.Sequential()
        for sizes in pairwise(widths):
            self.net.extend([nn.Linear(*sizes), activation_fn()])
        self.net.append(nn.Linear(widths[-1], sum(self.sizes) + 2))

    def flatten_observations(self, observations: PyTorchObs) -> Tensor:
        if isinstance(observations, dict):
            return th.cat([observations[key].flatten(1) for key in self.shapes], dim=1)
        return observations.flatten(1)

    def unflatten_state(self, state: Tensor) -> PyTorchObs:
        parts = zip(self.shapes.items(), state.split_with_sizes(self.sizes, dim=1), strict=True)
        observations = {key: part.reshape(-1, *shape) for (key, shape), part in parts}
        return observations.get(None, observations)

    def normalize_state(self, state: Tensor) -> Tensor:
        if not self.normalizers:
            return state
        parts = zip(self.normalizers, state.split_with_sizes(self.sizes, dim=1), strict=True)
        return th.cat([normalizer(part) for normalizer, part in parts], dim=1)

    def apply_change(self, state: Tensor, change: Tensor) -> Tensor:
        if not self.normalizers:
            return state + change
        return state + change / th.cat([normalizer.transform[1] for normalizer in self.normalizers])

    def forward(self, state: Tensor, actions: Tensor) -> Prediction:
        outputs = self.net(th.cat([self.normalize_state(state), actions], dim=1))
        return Prediction(*outputs.split_with_sizes([state.shape[1], 1, 1], dim=1))

    def get_hidden_layers(self) -> list[nn.Module]:
        """The layers whose input and output are both hidden."""
        return list(self.net)[::2][1:-1]
