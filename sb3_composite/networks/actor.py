"""SB3's TD3 actor, with optional layer normalization."""

from functools import partial
from typing import Any

from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.td3 import policies
from torch import Tensor, nn


class Actor(policies.Actor):
    """It takes the arguments of SB3's ``Actor``, and:

    :param layer_norm: Normalize every hidden layer before its activation, without a learned scale.
    """

    def __init__(self, *args: Any, layer_norm: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.layer_norm = layer_norm
        if layer_norm:
            norm: Any = partial(nn.LayerNorm, elementwise_affine=False)
            sizes = self.features_dim, get_action_dim(self.action_space), self.net_arch
            self.mu = nn.Sequential(
                *create_mlp(*sizes, self.activation_fn, squash_output=True, post_linear_modules=[norm])
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        # Without the key, SB3's own Actor class loads the file too.
        return super()._get_constructor_parameters() | ({"layer_norm": True} if self.layer_norm else {})

    def get_hidden_layers(self) -> list[nn.Linear]:
        """The layers whose input and output are both hidden."""
        return [layer for layer in self.mu.children() if isinstance(layer, nn.Linear)][1:-1]


def compute_actions_and_preactivations(actor: policies.Actor, observations: PyTorchObs) -> tuple[Tensor, Tensor]:
    """The actions, and the input of the final tanh. The actor is called whole, so that its hooks and overrides run."""
    inputs: list[Tensor] = []
    with list(actor.mu.modules())[-1].register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        return actor(observations), inputs[-1]
