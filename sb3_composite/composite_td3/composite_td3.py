from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sb3_composite.bounds import Number
from sb3_composite.common.algorithm import MultiStepTD3, Values
from sb3_composite.common.arguments import checked_field, preset_field
from sb3_composite.common.checks import allow_none, check_non_negative, make_choice_check
from sb3_composite.composite_td3.losses import METHOD, SHIFTED, TRUNCATED, CompositeHyperparameters
from sb3_composite.composite_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_composite.networks.heads import Q

MAX_HORIZON = 1000


@dataclass(frozen=True)
class CompositeValues(Values):
    """``truncated`` and ``shifted`` have the shape (batch, horizon); column i belongs to i + 1 steps."""

    truncated: np.ndarray
    shifted: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class CompositeTD3(MultiStepTD3):
    """Composite TD3 (arXiv 1909.13518, Eq. 7 to 10): Q is learned as the sum of the next ``horizon`` rewards and the
    return after them, each of which has heads of its own. It takes every argument of SB3's ``TD3``, those that
    ``docs/guide.rst`` lists, such as ``preset``, and:

    :param horizon: The paper's n, from 1 to 1000.
    :param beta: The weight of Eq. 10's penalty.
    :param target_minimum: ``"head"`` takes each target head from the critic where it is lowest. ``"sum"`` takes each
        pair of a Truncated and a Shifted head from the critic where their sum is lowest.
    :param regularizer: ``"penalty"`` (Eq. 10), or the journal version's ``"entropy"``, which replaces it.
    :param truncated_entropy_coef: How strongly the Truncated heads lower the entropy of the Q-pairs.
    :param shifted_entropy_coef: How strongly the Shifted heads raise it.
    :param truncated_learning_rate: For the Truncated heads and the hidden layer beside them (journal version: 6e-5).
        It is the rate at the start, and follows a ``learning_rate`` schedule in proportion.
    :param shifted_learning_rate: Likewise for the Shifted heads (journal version: 5e-3).
    """

    algorithm_name = "CompositeTD3"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
    method = METHOD
    hyperparameter_class = CompositeHyperparameters

    horizon: int = preset_field(Number(1, MAX_HORIZON, integer=True))
    beta: float = preset_field(check_non_negative)
    target_minimum: str = preset_field(make_choice_check("head", "sum"))
    regularizer: str = checked_field(check=make_choice_check("penalty", "entropy"), default="penalty")
    truncated_entropy_coef: float = checked_field(check=check_non_negative, default=0.002)
    shifted_entropy_coef: float = checked_field(check=check_non_negative, default=0.001)
    truncated_learning_rate: float | None = checked_field(check=allow_none(check_non_negative), default=None)
    shifted_learning_rate: float | None = checked_field(check=allow_none(check_non_negative), default=None)

    def _get_policy_arguments(self) -> dict[str, Any]:
        return {"horizon": self.horizon}

    def _get_group_rates(self) -> dict[str, float | None]:
        return super()._get_group_rates() | {
            TRUNCATED: self.truncated_learning_rate,
            SHIFTED: self.shifted_learning_rate,
        }

    def _make_values(self, heads: dict[str, Tensor]) -> CompositeValues:
        return CompositeValues(heads[Q].numpy()[:, 0], heads[TRUNCATED].numpy(), heads[SHIFTED].numpy())
