"""The actor's forward pass during training."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_composite.backends import torch_internals
from sb3_composite.backends.base import Backend, TensorFunction, Tensors
from sb3_composite.backends.snapshot import Snapshot, has_custom_code


def compute_actions(actor: nn.Module, inputs: Tensors) -> Tensors:
    with th.no_grad():
        return {"actions": actor(inputs["observations"])}


class ActorRunner:
    """Computes actions, scaled to [-1, 1], on ``backend`` unless that would skip a hook or a custom module."""

    def __init__(self, backend: Backend, trust_modules: bool = False) -> None:
        self.backend, self.trust_modules = backend, trust_modules
        self._snapshot: Snapshot | None = None
        self._key: Any = None
        self._function: TensorFunction | None = None
        self._prefetched: tuple[Any, list[int], np.ndarray] | None = None

    def act(self, actor: nn.Module, observations: Any) -> np.ndarray:
        prefetched, self._prefetched = self._prefetched, None
        input_type = (observations.shape, observations.dtype) if isinstance(observations, np.ndarray) else None
        if self._snapshot is None or (actor, input_type) != self._key or not self._snapshot.is_current():
            self._prepare(actor, input_type)
        elif prefetched is not None and prefetched[0] is observations and prefetched[1] == self._get_versions():
            return prefetched[2]
        if self._function is None:
            inputs: Any = {"observations": obs_as_tensor(observations, self.backend.device)}
            return compute_actions(actor, inputs)["actions"].cpu().numpy()
        return self._function({"observations": th.from_numpy(observations)})["actions"].cpu().numpy().copy()

    def prefetch(self, actor: nn.Module, observations: Any) -> None:
        """``act`` returns these actions if it gets the same array and the actor is unchanged."""
        if self._function is not None:
            actions = self.act(actor, observations)
            self._prefetched = observations, self._get_versions(), actions

    def _get_versions(self) -> list[int]:
        return list(map(torch_internals.get_version, self._state))

    def _prepare(self, actor: nn.Module, input_type: Any) -> None:
        self._snapshot, self._key, self._function = Snapshot(actor), (actor, input_type), None
        self._state = [*actor.parameters(), *actor.buffers()]
        runs_user_code = self._snapshot.has_hooks or (has_custom_code(actor) and not self.trust_modules)
        if self.backend.skips_python and input_type is not None and not runs_user_code:
            self._function = self.backend.prepare(lambda inputs: compute_actions(actor, inputs), self._state)
