from typing import Any

from sb3_composite.common.policies import CnnDefaults, EnsemblePolicy, MultiInputDefaults
from sb3_composite.networks.heads import HeadFamily, Q


class TD3DeltaPolicy(EnsemblePolicy):
    """The policy of ``TD3Delta``. It takes the arguments of ``EnsemblePolicy``, and:

    :param n_heads: The number of discounts. The algorithm passes its own.
    """

    def __init__(self, *args: Any, n_heads: int = 8, **kwargs: Any) -> None:
        self.n_heads = n_heads
        super().__init__(*args, **kwargs)

    def get_head_families(self) -> list[HeadFamily]:
        return [HeadFamily(Q, self.n_heads)]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_heads": self.n_heads}


MlpPolicy = TD3DeltaPolicy


class CnnPolicy(CnnDefaults, TD3DeltaPolicy):
    """``TD3DeltaPolicy`` for images."""


class MultiInputPolicy(MultiInputDefaults, TD3DeltaPolicy):
    """``TD3DeltaPolicy`` for ``Dict`` observations."""
