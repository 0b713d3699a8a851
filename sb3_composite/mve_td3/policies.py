from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_composite.common import checks
from sb3_composite.common.policies import CnnDefaults, EnsemblePolicy, MultiInputDefaults
from sb3_composite.networks.dynamics import DynamicsModel, get_vector_shapes


class MVETD3Policy(EnsemblePolicy):
    """The policy of ``MVETD3``, with its model. It takes the arguments of ``EnsemblePolicy``, and:

    :param model_arch: The hidden layers of the model; by default those of the critic.
    :param normalize_model: Whether ``normalize_observations`` applies to the model too.
    """

    def __init__(
        self, *args: Any, model_arch: list[int] | None = None, normalize_model: bool = True, **kwargs: Any
    ) -> None:
        self.model_arch = checks.allow_none(checks.check_layer_sizes)("model_arch", model_arch)
        self.normalize_model = checks.check_bool("normalize_model", normalize_model)
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        shapes = get_vector_shapes(self.observation_space)
        super()._build(lr_schedule)
        normalizers = []
        if self.standardizer is not None and self.normalize_model:
            normalizers = [self.standardizer if key is None else self.standardizer[key] for key in shapes]
        net_arch: Any = self.critic_kwargs["net_arch"] if self.model_arch is None else self.model_arch
        activation_fn = self.chosen_activation_fn or nn.LeakyReLU
        self.dynamics = DynamicsModel(shapes, self.action_space, net_arch, activation_fn, normalizers)
        kwargs: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.dynamics.optimizer = self.optimizer_class(self.dynamics.parameters(), **kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"model_arch": self.model_arch, "normalize_model": self.normalize_model}
        return super()._get_constructor_parameters() | own


MlpPolicy = MVETD3Policy


class CnnPolicy(CnnDefaults, MVETD3Policy):
    """Refuses images with the reason: the model cannot predict them."""


class MultiInputPolicy(MultiInputDefaults, MVETD3Policy):
    """``MVETD3Policy`` for ``Dict`` observations of float vectors."""
