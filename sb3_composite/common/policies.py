"""TD3's policy with an ensemble critic that has several heads."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_device
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_composite.backends.torch_internals import set_training_mode
from sb3_composite.bounds import Number
from sb3_composite.common import checks, migrations
from sb3_composite.common.standardizer import DictStandardizer, make_standardizer
from sb3_composite.errors import InputError
from sb3_composite.networks.actor import Actor
from sb3_composite.networks.critic import EnsembleCritic
from sb3_composite.networks.heads import HeadFamily, Q
from sb3_composite.networks.normalizers import RewardNormalizer

Self = TypeVar("Self", bound=BaseModel)

PAPER_ACTOR_ARCH = [400, 300]
MAX_CRITICS = 100
#: Arguments that are kept in the attribute of the same name.
_OPTIONS = (
    *("layer_norm", "actor_layer_norm", "residual", "output_scale", "state_change_head"),
    *("normalize_observations", "normalize_rewards"),
)


class EnsemblePolicy(TD3Policy):
    """SB3's ``TD3Policy`` with the paper's networks. It takes every argument of that class, and:

    :param net_arch: By default an actor of 400 and 300 units and the method's own critic.
    :param activation_fn: For all networks. By default the actor has ReLU and the others leaky ReLU.
    :param layer_norm: Normalize the critic's hidden layers.
    :param actor_layer_norm: Normalize the actor's hidden layers.
    :param residual: Give the critic skip connections between hidden layers of equal width.
    :param output_scale: Multiplies the critic's value heads.
    :param state_change_head: Let the critic also predict the one-step change of its input features.
    :param normalize_observations: Standardize what the networks see, by running statistics that are saved with them.
    :param normalize_rewards: Learn values in units of the rewards' running root mean square.
    """

    critic: EnsembleCritic
    critic_target: EnsembleCritic
    default_critic_arch: tuple[int, ...] = (500, 500)
    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        *,
        n_critics: int = 2,
        layer_norm: bool = False,
        actor_layer_norm: bool = False,
        residual: bool = False,
        output_scale: float = 1.0,
        state_change_head: bool = False,
        normalize_observations: bool = False,
        normalize_rewards: bool = False,
        **kwargs: Any,
    ) -> None:
        checks.check_keywords("policy_kwargs key", kwargs, checks.get_package_class(type(self)))
        self.chosen_activation_fn = activation_fn
        self.layer_norm = checks.check_bool("layer_norm", layer_norm)
        self.actor_layer_norm = checks.check_bool("actor_layer_norm", actor_layer_norm)
        self.residual = checks.check_bool("residual", residual)
        self.output_scale = Number(0, above_low=True)("output_scale", output_scale)
        self.state_change_head = checks.check_bool("state_change_head", state_change_head)
        self.normalize_observations = checks.check_bool("normalize_observations", normalize_observations)
        self.normalize_rewards = checks.check_bool("normalize_rewards", normalize_rewards)
        if net_arch is None:
            net_arch = {"pi": PAPER_ACTOR_ARCH, "qf": list(self.default_critic_arch)}
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            checks.check_net_arch(net_arch),
            activation_fn or nn.ReLU,
            features_extractor_class or self.default_extractor,
            n_critics=Number(1, MAX_CRITICS, integer=True)("n_critics", n_critics),
            **kwargs,
        )

    def _build(self, lr_schedule: Schedule) -> None:
        space, extractor_class = self.observation_space, self.features_extractor_class
        if self.optimizer_class in (th.optim.Adam, th.optim.AdamW) and "foreach" not in self.optimizer_kwargs:
            self.optimizer_kwargs = {"fused": True, **self.optimizer_kwargs}
        if self.state_change_head and not has_fixed_features(space, extractor_class):
            raise InputError(
                f"state_change_head needs features that are not learned, but {extractor_class.__name__} learns those "
                f"of {space}. Set it to False."
            )
        self.standardizer = make_standardizer(space, extractor_class) if self.normalize_observations else None
        self.reward_normalizer = RewardNormalizer() if self.normalize_rewards else None
        super()._build(lr_schedule)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        """All networks share the standardizer."""
        if self.standardizer is not None and not isinstance(self.standardizer, DictStandardizer):
            return self.standardizer
        extractor: Any = super().make_features_extractor()
        if self.standardizer is not None:
            extractor.extractors.update(self.standardizer)
        return extractor

    def get_head_families(self) -> list[HeadFamily]:
        """The critic's value heads."""
        return [HeadFamily(Q, 1)]

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return Actor(layer_norm=self.actor_layer_norm, **kwargs).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> EnsembleCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        kwargs["activation_fn"] = self.chosen_activation_fn or nn.LeakyReLU
        return EnsembleCritic(
            self.get_head_families(),
            layer_norm=self.layer_norm,
            residual=self.residual,
            state_change_head=self.state_change_head,
            output_scale=self.output_scale,
            reward_normalizer=self.reward_normalizer,
            **kwargs,
        ).to(self.device)

    def update_statistics(self, observations: Any, rewards: np.ndarray | None = None) -> None:
        """Add observations and rewards, as the networks would receive them, to the running statistics."""
        standardizer = self.standardizer
        if isinstance(standardizer, DictStandardizer):
            for key in standardizer:
                standardizer[key].update(observations[key])  # type: ignore[operator]
        elif standardizer is not None:
            standardizer.update(observations)
        if rewards is not None and self.reward_normalizer is not None:
            self.reward_normalizer.update(rewards)

    def set_training_mode(self, mode: bool) -> None:
        set_training_mode(self.actor, mode)
        set_training_mode(self.critic, mode)
        self.__dict__["training"] = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _OPTIONS}
        return super()._get_constructor_parameters() | options | {"activation_fn": self.chosen_activation_fn}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(migrations.upgrade_policy_state(state_dict), *args, **kwargs)

    @classmethod
    def load(cls: type[Self], path: str, device: th.device | str = "auto") -> Self:
        """As SB3's ``load``. The file is read on the CPU, since some devices cannot hold float64 statistics."""
        saved = th.load(path, map_location="cpu", weights_only=False, pickle_module=migrations)
        policy = cls(**migrations.upgrade_policy_kwargs(saved["data"], saved["state_dict"]))
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))


def has_fixed_features(space: spaces.Space, extractor_class: type[BaseFeaturesExtractor]) -> bool:
    """Whether the features are the flattened observation."""
    if isinstance(space, spaces.Dict):
        return extractor_class is CombinedExtractor and all(len(part.shape or ()) < 3 for part in space.values())
    return extractor_class is FlattenExtractor


class CnnDefaults:
    """Mixed into a policy for images."""

    default_extractor: type[BaseFeaturesExtractor] = NatureCNN


class MultiInputDefaults:
    """Mixed into a policy for ``Dict`` observations."""

    default_extractor: type[BaseFeaturesExtractor] = CombinedExtractor


class LeakyCriticTD3Policy(TD3Policy):
    """The paper's baseline, for stock ``TD3``: ``activation_fn`` goes to the actor and the critic has leaky ReLU."""

    def _build(self, lr_schedule: Schedule) -> None:
        self.critic_kwargs["activation_fn"] = nn.LeakyReLU
        super()._build(lr_schedule)
