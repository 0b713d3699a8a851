"""TD3(Delta)'s targets and logged figures."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from sb3_composite import targets
from sb3_composite.data.batch import Batch
from sb3_composite.training.losses import Hyperparameters, Method, Networks, compute_next_values


@dataclass(frozen=True, kw_only=True)
class DeltaHyperparameters(Hyperparameters):
    #: A tuple of floats, or a vector.
    gammas: Any
    target_minimum: str = "head"


def compute_targets(networks: Networks, batch: Batch, hyperparameters: DeltaHyperparameters) -> Tensor:
    deltas = compute_next_values(networks, batch, hyperparameters)
    gammas = (
        hyperparameters.gammas
        if isinstance(hyperparameters.gammas, Tensor)
        else deltas.new_tensor(hyperparameters.gammas)
    )
    is_by_sum = hyperparameters.target_minimum == "sum"
    next_values = deltas.cumsum(dim=-1).amin(dim=0) if is_by_sum else deltas.amin(dim=0).cumsum(dim=-1)
    return targets.compute_delta_targets(batch.rewards, batch.compute_discounts(gammas), next_values, gammas)


def compute_metrics(
    networks: Networks, batch: Batch, hyperparameters: DeltaHyperparameters, values: Tensor, errors: Tensor
) -> dict[str, Tensor]:
    by_discount, gammas = errors.cumsum(dim=-1).abs().mean(dim=(0, 1)), hyperparameters.gammas
    last = len(gammas) - 1
    logged_indices = sorted({0, last // 3, 2 * last // 3} - {last})
    return {"td_error_q": by_discount[-1], **{f"td_error_gamma_{gammas[i]:g}": by_discount[i] for i in logged_indices}}


METHOD = Method(compute_targets, compute_metrics)
