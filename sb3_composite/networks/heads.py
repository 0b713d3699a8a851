"""The one description of a critic's outputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class HeadFamily:
    """Outputs of a critic that one linear layer computes.

    :param size: The number of heads.
    :param offset: The hidden layer that they read, counted back from the last (0), or the first if there are too few.
    :param is_value: Whether they are sums of rewards, which have TD targets and the critic's output scale.
    """

    name: str
    size: int
    offset: int = 0
    is_value: bool = True

    def get_depth(self, n_layers: int) -> int:
        """The number of hidden layers before the heads."""
        return max(n_layers - self.offset, min(n_layers, 1))


#: The family whose heads add up to Q. Every critic has one.
Q = "q"
#: The auxiliary family that predicts the one-step change of the features.
STATE_CHANGE = "state_change"


def split_heads(heads: Tensor, families: Iterable[HeadFamily]) -> dict[str, Tensor]:
    """Views of each family's columns of ``heads``."""
    sizes = {family.name: family.size for family in families}
    parts = heads.split_with_sizes(list(sizes.values()), dim=-1) if len(sizes) > 1 else [heads]
    return dict(zip(sizes, parts, strict=True))
