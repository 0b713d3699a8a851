"""From stored transitions to the batch that a loss reads. The conversion is pure tensor code, so it is part of a
recorded or compiled update."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor
from torch.nn import functional as F

#: What a replay row holds, in order. The names are those of the arrays of SB3's ``ReplayBuffer``.
FIELDS = ("observations", "actions", "next_observations", "dones", "rewards", "timeouts")
#: Per-sample values that a custom buffer may add.
OPTIONAL_FIELDS = ("discounts", "weights")


@dataclass(frozen=True)
class RowLayout:
    """The columns of each of ``FIELDS`` in a flat float32 row."""

    observation_size: int
    action_size: int

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        observation = (self.observation_size,)
        return dict(zip(FIELDS, [observation, (self.action_size,), observation, (), (), ()], strict=True))

    @cached_property
    def columns(self) -> dict[str, slice | int]:
        ends = accumulate(map(math.prod, self.shapes.values()))
        return {
            name: slice(end - shape[0], end) if shape else end - 1
            for (name, shape), end in zip(self.shapes.items(), ends, strict=True)
        }

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def split(self, rows: Any) -> dict[str, Any]:
        """Views of the fields in an array or tensor of rows."""
        return {name: rows[..., columns] for name, columns in self.columns.items()}

    def pack(self, fields: dict[str, Tensor]) -> Tensor:
        """The inverse of ``split``."""
        return th.cat([fields[name] if shape else fields[name][..., None] for name, shape in self.shapes.items()], -1)


class Batch(NamedTuple):
    """Windows of consecutive transitions. A window ends early at the end of an episode or of the stored data."""

    observations: PyTorchObs
    actions: Tensor
    #: (batch, n_steps): the reward of each step, and 0 after the window's end.
    rewards: Tensor
    #: (batch, 1): the number of steps in the window.
    lengths: Tensor
    #: After the window's last step.
    next_observations: PyTorchObs
    #: (batch, 1): 0 where the episode terminated within the window, 1 elsewhere.
    continues: Tensor
    #: ``next_observations`` and ``continues`` of the first step alone, for one-step models.
    first_next_observations: PyTorchObs
    first_continues: Tensor
    #: (batch, actions, target actions per window), not yet clipped.
    noise: Tensor
    #: (batch, 1): a custom buffer's replacement for ``gamma ** lengths``.
    discounts: Tensor | None = None
    #: (batch, 1): a custom buffer's weight of each sample in the critic's loss.
    weights: Tensor | None = None

    def compute_discounts(self, gamma: float | Tensor) -> Tensor:
        """The factor of the value that is bootstrapped at the window's end."""
        if self.discounts is not None:
            return self.discounts * self.continues
        return (gamma if self.rewards.shape[-1] == 1 else gamma**self.lengths) * self.continues


class Sample(NamedTuple):
    """What a sampler returns: ``n_steps`` consecutive rows for each window, which may run past its end.

    ``tensors`` holds ``"noise"`` and either ``"rows"`` in ``layout``, or each of ``FIELDS`` with the axes (batch,
    n_steps, ...). An entry of ``Dict`` observations has a name such as ``"observations/key"``.
    """

    tensors: dict[str, Tensor]
    layout: RowLayout | None = None

    def to(self, device: th.device) -> "Sample":
        return Sample(
            {name: tensor.to(device, non_blocking=True) for name, tensor in self.tensors.items()}, self.layout
        )

    def make_batch(self) -> Batch:
        fields = self.tensors if self.layout is None else self.layout.split(self.tensors["rows"])
        observations, next_observations = (_get_entries(fields, name) for name in ("observations", "next_observations"))
        dones, timeouts, rewards = fields["dones"], fields["timeouts"], fields["rewards"]
        continues = th.addcmul(1 - dones, dones, timeouts)
        first_next_observations = last_observations = _select_step(next_observations, 0)
        first_continues = last_continues = continues[:, :1]

        if rewards.shape[1] == 1:
            lengths = th.ones_like(rewards)
        else:
            # A row leads to the next one unless its episode ended, or the env was reset between the two.
            is_linked = (dones + timeouts)[:, :-1] == 0
            for key, values in observations.items():
                is_equal = values[:, 1:] == next_observations[key][:, :-1]
                is_linked = is_linked & is_equal.flatten(2).all(dim=-1)
            mask = F.pad(is_linked.to(rewards.dtype).cumprod(dim=1), (1, 0), value=1.0)
            rewards, lengths = rewards * mask, mask.sum(dim=1, keepdim=True)
            last_steps = lengths.long() - 1
            last_observations, last_continues = (
                _select_step(next_observations, last_steps),
                continues.gather(1, last_steps),
            )

        return Batch(
            observations=_select_step(observations, 0),
            actions=fields["actions"][:, 0],
            rewards=rewards,
            lengths=lengths,
            next_observations=last_observations,
            continues=last_continues,
            first_next_observations=first_next_observations,
            first_continues=first_continues,
            noise=self.tensors["noise"],
            discounts=self.tensors.get("discounts"),
            weights=self.tensors.get("weights"),
        )


def flatten_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Name the entries of ``Dict`` observations as ``Sample`` does."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        flat |= {f"{name}/{key}": entry for key, entry in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def _get_entries(fields: dict[str, Tensor], name: str) -> dict[str | None, Tensor]:
    """A field by the key of each entry, or under ``None`` if the observations are not a ``Dict``."""
    if name in fields:
        return {None: fields[name]}
    return {key.removeprefix(f"{name}/"): value for key, value in fields.items() if key.startswith(f"{name}/")}


def _select_step(entries: dict[Any, Tensor], step: int | Tensor) -> PyTorchObs:
    """Observations at one step, or at a step for each window, given as (batch, 1)."""

    def select(values: Tensor) -> Tensor:
        if isinstance(step, int):
            return values[:, step]
        return values.gather(1, step.view(-1, *[1] * (values.dim() - 1)).expand_as(values[:, :1]))[:, 0]

    selected = {key: select(values) for key, values in entries.items()}
    return selected.get(None, selected)
