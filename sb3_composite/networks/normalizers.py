"""Running statistics that are part of a network, and so of every save of it.

The statistics stay on the host in float64. A float32 buffer follows them in place, so that a recorded or compiled
update reads each change.
"""

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import Tensor, nn

#: As in ``VecNormalize``.
CLIP, EPSILON = 10.0, 1e-8


class ObservationNormalizer(nn.Module):
    """Flattens observations, subtracts their running mean, divides by their deviation and clips the result."""

    #: The mean and the inverse deviation.
    transform: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.moments = RunningMeanStd(shape=(size,))
        self.register_buffer("transform", th.empty(2, size), persistent=False)
        self._update_transform()

    def update(self, observations: np.ndarray) -> None:
        """Add observations, with any leading axes, to the statistics."""
        rows = observations.reshape(-1, len(self.moments.mean)).astype(np.float64)
        if len(rows) == 1:  # The same result without NumPy's mean and var, which take most of the time.
            self.moments.update_from_moments(rows[0], 0.0, 1)  # type: ignore[arg-type]
        else:
            self.moments.update(rows)
        self._update_transform()

    def _update_transform(self) -> None:
        transform = np.array([self.moments.mean, (self.moments.var + EPSILON) ** -0.5], dtype=np.float32)
        self.transform.copy_(th.from_numpy(transform), non_blocking=True)

    def forward(self, observations: Tensor) -> Tensor:
        mean, inverse_std = self.transform.unbind()
        return ((observations.flatten(1) - mean) * inverse_std).clamp(-CLIP, CLIP)

    def get_extra_state(self) -> Tensor:
        return th.from_numpy(np.hstack([self.moments.count, self.moments.mean, self.moments.var]))

    def set_extra_state(self, state: Tensor) -> None:
        values = state.cpu().numpy().copy()
        self.moments.count, (self.moments.mean, self.moments.var) = float(values[0]), np.split(values[1:], 2)
        self._update_transform()


class RewardNormalizer(nn.Module):
    """Divides rewards by their running root mean square, so that learning does not depend on their unit.

    The scale is at least the largest magnitude over ``CLIP``, which bounds sparse rewards without clipping them.
    """

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        #: The count, the sum of squares and the largest magnitude.
        self.statistics = np.zeros(3)
        self.register_buffer("scale", th.ones(()), persistent=False)

    def update(self, rewards: np.ndarray) -> None:
        values = rewards.ravel().astype(np.float64)
        count, square_sum, maximum = self.statistics.tolist()
        self.statistics[:] = count + len(values), square_sum + values @ values, max(maximum, np.abs(values).max())
        self._update_scale()

    def _update_scale(self) -> None:
        count, square_sum, maximum = self.statistics.tolist()
        self.scale.fill_(max((square_sum / count) ** 0.5, maximum / CLIP, 1e-30) if maximum else 1.0)

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self.scale

    def get_extra_state(self) -> Tensor:
        return th.from_numpy(self.statistics.copy())

    def set_extra_state(self, state: Tensor) -> None:
        self.statistics[:] = state.cpu().numpy()
        self._update_scale()
