"""An ensemble of critics with several families of heads, built from ordinary ``nn.Linear`` layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_composite.networks.heads import STATE_CHANGE, HeadFamily, Q, split_heads
from sb3_composite.networks.normalizers import RewardNormalizer


class CriticNetwork(nn.Module):
    """One member of the ensemble.

    :param widths: The width of the input and of each hidden layer.
    :param layer_norm: Normalize every hidden layer before its activation, without a learned scale.
    :param residual: Add each hidden layer's pre-activation to the next one's, where their widths are equal.
    """

    def __init__(
        self,
        widths: Sequence[int],
        families: Sequence[HeadFamily],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        residual: bool,
    ) -> None:
        super().__init__()
        self.layer_norm, self.residual = layer_norm, residual
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.activations = nn.ModuleList(activation_fn() for _ in self.layers)
        self.depths = {family.name: family.get_depth(len(self.layers)) for family in families}
        self.heads = nn.ModuleDict(
            {family.name: nn.Linear(widths[self.depths[family.name]], family.size) for family in families}
        )

    def forward(self, inputs: Tensor, names: Sequence[str]) -> list[Tensor]:
        """The outputs of the head families in ``names``."""
        hidden, previous = [inputs], None
        for layer, activation in zip(self.layers, self.activations, strict=True):
            output = layer(hidden[-1])
            if self.residual and previous is not None and previous.shape == output.shape:
                output = output + previous
            previous = output
            hidden.append(activation(th.layer_norm(output, output.shape[-1:]) if self.layer_norm else output))
        return [self.heads[name](hidden[self.depths[name]]) for name in names]

    def get_hidden_layers(self) -> list[nn.Module]:
        """The layers whose input and output are both hidden."""
        return list(self.layers)[1:]


class CriticOutput(NamedTuple):
    #: (critics, batch, heads): the value families in order, in units of the reward scale.
    values: Tensor
    #: Each other family as (critics, batch, size).
    auxiliary: dict[str, Tensor]


class EnsembleCritic(ContinuousCritic):
    """SB3's critic with head families. ``forward`` and ``q1_forward`` return the full Q in the reward's units.

    :param value_families: The heads that have TD targets.
    :param state_change_head: Add heads that predict the one-step change of the features.
    :param output_scale: Multiplies the value heads.
    :param reward_normalizer: The unit in which the value heads are learned; by default the reward's own.
    :param kwargs: As for SB3's ``ContinuousCritic``. See ``CriticNetwork`` for ``layer_norm`` and ``residual``.
    """

    def __init__(
        self,
        value_families: Sequence[HeadFamily],
        n_critics: int = 2,
        layer_norm: bool = False,
        residual: bool = False,
        state_change_head: bool = False,
        output_scale: float = 1.0,
        reward_normalizer: RewardNormalizer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_critics=0, **kwargs)
        self.n_critics, self.output_scale, self.reward_normalizer = n_critics, output_scale, reward_normalizer
        self.families = tuple(value_families)
        if state_change_head:
            self.families += (HeadFamily(STATE_CHANGE, kwargs["features_dim"], is_value=False),)
        self.widths = [kwargs["features_dim"] + get_action_dim(self.action_space), *kwargs["net_arch"]]
        self.q_networks: Any = nn.ModuleList(
            CriticNetwork(self.widths, self.families, kwargs["activation_fn"], layer_norm, residual)
            for _ in range(n_critics)
        )

    @property
    def value_families(self) -> list[HeadFamily]:
        return [family for family in self.families if family.is_value]

    def split_values(self, values: Tensor) -> dict[str, Tensor]:
        """Views of each value family in a tensor with the columns of ``CriticOutput.values``."""
        return split_heads(values, self.value_families)

    def compute_features(self, obs: PyTorchObs, requires_grad: bool = False) -> Tensor:
        """As in SB3, a shared features extractor learns from the actor alone."""
        with th.set_grad_enabled(requires_grad and th.is_grad_enabled() and not self.share_features_extractor):
            return self.extract_features(obs, self.features_extractor)

    def _run_networks(self, features: Tensor, actions: Tensor, names: list[str], count: int) -> list[list[Tensor]]:
        inputs = th.cat([features, actions], dim=1)
        return [network(inputs, names) for network in list(self.q_networks)[:count]]

    def _scale_values(self, values: Tensor) -> Tensor:
        return values if self.output_scale == 1 else values * self.output_scale

    def compute_heads(self, obs: PyTorchObs, actions: Tensor, auxiliary: bool = False) -> CriticOutput:
        """The value heads of every critic and, with ``auxiliary``, the other heads."""
        names = [family.name for family in self.value_families]
        others = [family.name for family in self.families if auxiliary and not family.is_value]
        outputs = self._run_networks(self.compute_features(obs, True), actions, names + others, self.n_critics)
        values = th.stack([th.cat(each[: len(names)], dim=-1) if len(names) > 1 else each[0] for each in outputs])
        by_name = {name: th.stack([each[index] for each in outputs]) for index, name in enumerate(others, len(names))}
        return CriticOutput(self._scale_values(values), by_name)

    def compute_q(self, features: Tensor, actions: Tensor, count: int) -> Tensor:
        """Q of the first ``count`` critics as (count, batch, 1), in units of the reward scale."""
        outputs = [heads for (heads,) in self._run_networks(features, actions, [Q], count)]
        heads = th.stack(outputs) if len(outputs) > 1 else outputs[0][None]
        return self._scale_values(heads if heads.shape[-1] == 1 else heads.sum(dim=-1, keepdim=True))

    def normalize_rewards(self, rewards: Tensor) -> Tensor:
        return rewards if self.reward_normalizer is None else self.reward_normalizer(rewards)

    def denormalize_values(self, values: Tensor) -> Tensor:
        return values if self.reward_normalizer is None else values * self.reward_normalizer.scale

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        features = self.compute_features(obs, requires_grad=True)
        return self.denormalize_values(self.compute_q(features, actions, self.n_critics)).unbind()

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.denormalize_values(self.compute_q(self.compute_features(obs), actions, 1))[0]
