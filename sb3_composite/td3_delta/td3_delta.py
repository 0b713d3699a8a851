import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from sb3_composite import targets
from sb3_composite.bounds import Number
from sb3_composite.common.algorithm import MultiStepTD3, Values
from sb3_composite.common.arguments import FROM_PRESET, checked_field, preset_field
from sb3_composite.common.checks import allow_none, make_choice_check
from sb3_composite.errors import InputError
from sb3_composite.networks.heads import Q
from sb3_composite.td3_delta.losses import METHOD, DeltaHyperparameters
from sb3_composite.td3_delta.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

MAX_DISCOUNTS = 100


@dataclass(frozen=True)
class DeltaValues(Values):
    """``by_discount`` has the shape (batch, discounts): Q for each discount, so its last column is ``q``."""

    by_discount: np.ndarray


def _check_gammas(name: str, value: Any) -> list[float]:
    if not isinstance(value, list | tuple | np.ndarray) or np.ndim(value) != 1:
        raise InputError(f"{name} must be a list of discounts, such as [0, 0.9, 0.99], not {value!r}.")
    if not 1 <= len(value) <= MAX_DISCOUNTS:
        raise InputError(f"{name} must hold 1 to {MAX_DISCOUNTS} discounts, not {len(value)}.")
    gammas = [Number(0, 1)(f"Each of {name}", gamma) for gamma in value]
    if any(later <= earlier for earlier, later in pairwise(gammas)):
        raise InputError(f"{name} must increase strictly, which {gammas} does not.")
    return gammas


@dataclass(eq=False, repr=False, kw_only=True)
class TD3Delta(MultiStepTD3):
    """TD3(Delta) (arXiv 1909.13518, Eq. 11 and 12): Q is learned as a sum of the differences between the values of
    growing discounts. It takes every argument of SB3's ``TD3``, those that ``docs/guide.rst`` lists, such as
    ``preset``, and:

    :param gammas: Up to 100 increasing discounts; the last is ``gamma``, which may then be left out. By default the
        paper's schedule 0, 0.5, 0.75, ... up to ``gamma``. With a single discount this is plain TD3.
    :param target_minimum: ``"head"`` takes the minimum over the target critics of each difference, and ``"sum"`` that
        of each discount's value.
    """

    algorithm_name = "TD3Delta"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
    method = METHOD
    hyperparameter_class = DeltaHyperparameters

    gammas: Any = checked_field(check=allow_none(_check_gammas), default=None)
    target_minimum: str = preset_field(make_choice_check("head", "sum"))

    def __post_init__(self) -> None:
        #: The schedule made from ``gamma``, while ``gammas`` is that and not the user's.
        self._schedule: list[float] | None = None
        if self.gammas is not None and self.gamma is FROM_PRESET:
            self.gamma = _check_gammas("gammas", self.gammas)[-1]
        super().__post_init__()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.gammas in (None, self._schedule):
            if self.gamma == 1:
                raise InputError("gamma=1 has no finite discount schedule. Pass gammas, ending in 1.")
            self._schedule = targets.make_discount_schedule(self.gamma)
            self.gammas = list(self._schedule)
        elif not math.isclose(self.gammas[-1], self.gamma, abs_tol=1e-7):
            raise InputError(f"gammas={self.gammas} must end in gamma={self.gamma}. Change one of them.")

    def _get_policy_arguments(self) -> dict[str, Any]:
        return {"n_heads": len(self.gammas)}

    def _supports_sample_discounts(self) -> bool:
        return len(self.gammas) == 1

    def _make_values(self, heads: dict[str, Tensor]) -> DeltaValues:
        by_discount = heads[Q].numpy().cumsum(axis=1)
        return DeltaValues(by_discount[:, -1], by_discount)
