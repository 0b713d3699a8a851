from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_composite.common import checks
from sb3_composite.common.policies import CnnDefaults, EnsemblePolicy, MultiInputDefaults
from sb3_composite.composite_td3.losses import SHIFTED, TRUNCATED
from sb3_composite.networks.heads import HeadFamily, Q


class CompositeTD3Policy(EnsemblePolicy):
    """The policy of ``CompositeTD3``. It takes the arguments of ``EnsemblePolicy``, and:

    :param horizon: The number of Truncated and of Shifted heads. The algorithm passes its own.
    :param shallow: Appendix G's critic: two hidden layers by default, with all heads on the last.
    """

    def __init__(self, *args: Any, horizon: int = 50, shallow: bool = False, **kwargs: Any) -> None:
        self.horizon = horizon
        self.shallow = checks.check_bool("shallow", shallow)
        self.default_critic_arch = (500,) * (2 if shallow else 4)
        super().__init__(*args, **kwargs)

    def get_head_families(self) -> list[HeadFamily]:
        """Figure 1b: the Shifted heads read the layer before Q's, and the Truncated heads the one before that."""
        return [
            HeadFamily(Q, 1),
            HeadFamily(TRUNCATED, self.horizon, offset=0 if self.shallow else 2),
            HeadFamily(SHIFTED, self.horizon, offset=0 if self.shallow else 1),
        ]

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        kwargs: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.critic.optimizer = self.optimizer_class(self._make_parameter_groups(), **kwargs)

    def _make_parameter_groups(self) -> list[dict[str, Any]]:
        """The rest, then each family of heads with the hidden layer that reads the same input, if it has its own."""
        groups: dict[str, list[nn.Parameter]] = {TRUNCATED: [], SHIFTED: []}
        for network in self.critic.q_networks:
            for name, parameters in groups.items():
                parameters += network.heads[name].parameters()
                if network.depths[TRUNCATED] != network.depths[SHIFTED]:
                    parameters += network.layers[network.depths[name]].parameters()
        grouped = {*groups[TRUNCATED], *groups[SHIFTED]}
        groups = {"rest": [parameter for parameter in self.critic.parameters() if parameter not in grouped], **groups}
        return [{"params": parameters, "name": name} for name, parameters in groups.items()]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"horizon": self.horizon, "shallow": self.shallow}


MlpPolicy = CompositeTD3Policy


class CnnPolicy(CnnDefaults, CompositeTD3Policy):
    """``CompositeTD3Policy`` for images."""


class MultiInputPolicy(MultiInputDefaults, CompositeTD3Policy):
    """``CompositeTD3Policy`` for ``Dict`` observations."""
