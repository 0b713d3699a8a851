from dataclasses import dataclass
from typing import ClassVar

from sb3_composite.bounds import Number
from sb3_composite.common.algorithm import MultiStepTD3
from sb3_composite.common.arguments import checked_field, preset_field
from sb3_composite.common.checks import allow_none, check_bool, check_non_negative_int
from sb3_composite.data.sampling import can_sample
from sb3_composite.errors import InputError
from sb3_composite.mve_td3.losses import METHOD, MVEHyperparameters
from sb3_composite.mve_td3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_composite.networks.dynamics import DynamicsModel

MAX_HORIZON = 100


@dataclass(eq=False, repr=False, kw_only=True)
class MVETD3(MultiStepTD3):
    """Model-based value expansion within TD3 (arXiv 1909.13518, Section 4.2): the critic's target looks ahead along
    a learned model. It takes every argument of SB3's ``TD3``, those that ``docs/guide.rst`` lists, such as ``preset``,
    and:

    :param horizon: The number of imagined steps, from 1 to 100.
    :param predict_termination: Learn where episodes end, and discount imagined steps by it. The paper does not.
    :param model_learning_starts: The step from which the model learns, if it is to start before ``learning_starts``.
    """

    algorithm_name = "MVETD3"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
    method = METHOD
    hyperparameter_class = MVEHyperparameters

    horizon: int = preset_field(Number(1, MAX_HORIZON, integer=True))
    predict_termination: bool = checked_field(check=check_bool, default=True)
    model_learning_starts: int | None = checked_field(check=allow_none(check_non_negative_int), default=None)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if (self.model_learning_starts or 0) > self.learning_starts:
            raise InputError(
                f"model_learning_starts={self.model_learning_starts} must not exceed "
                f"learning_starts={self.learning_starts}: the critic would learn from an untrained model."
            )

    @property
    def dynamics(self) -> DynamicsModel:
        return self.policy.dynamics

    @property
    def n_target_actions(self) -> int:  # type: ignore[override]
        return self.horizon + 1

    def _on_step(self) -> None:
        start = self.model_learning_starts
        if start is not None and start < self.num_timesteps <= self.learning_starts and can_sample(self.replay_buffer):
            self._apply_updates([("dynamics",)], self.batch_size)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, "dynamics.optimizer"], variables
