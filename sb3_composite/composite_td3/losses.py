"""Composite TD3's targets, regularizers and logged figures."""

from dataclasses import dataclass

import torch as th
from torch import Tensor

from sb3_composite import targets
from sb3_composite.data.batch import Batch
from sb3_composite.networks.heads import Q
from sb3_composite.targets import Scalar
from sb3_composite.training.losses import Hyperparameters, Method, Networks, compute_next_values

TRUNCATED, SHIFTED = "truncated", "shifted"


@dataclass(frozen=True, kw_only=True)
class CompositeHyperparameters(Hyperparameters):
    target_minimum: str = "head"
    regularizer: str = "penalty"
    beta: Scalar | None = None
    truncated_entropy_coef: Scalar = 0.0
    shifted_entropy_coef: Scalar = 0.0


def compute_targets(networks: Networks, batch: Batch, hyperparameters: CompositeHyperparameters) -> Tensor:
    split, next_values = networks.critic.split_values, compute_next_values(networks, batch, hyperparameters)
    if hyperparameters.target_minimum == "sum":
        heads = split(next_values)
        q, (truncated, shifted) = heads[Q].amin(dim=0), targets.select_by_lowest_sum(heads[TRUNCATED], heads[SHIFTED])
    else:
        heads = split(next_values.amin(dim=0))
        q, truncated, shifted = heads[Q], heads[TRUNCATED], heads[SHIFTED]
    returns = targets.compute_partial_returns(batch.rewards, hyperparameters.gamma)
    discounts = batch.compute_discounts(hyperparameters.gamma)
    by_family = {
        Q: targets.compute_composite_target(returns, discounts, truncated, shifted),
        TRUNCATED: targets.compute_truncated_targets(returns, discounts, batch.lengths, truncated),
        SHIFTED: targets.compute_shifted_targets(returns, discounts, batch.lengths, q, shifted),
    }
    return th.cat([by_family[name] for name in heads], dim=-1)


def compute_regularization(heads: dict[str, Tensor], hyperparameters: CompositeHyperparameters) -> Tensor | None:
    truncated, shifted = heads[TRUNCATED], heads[SHIFTED]
    if hyperparameters.regularizer == "entropy":
        lowered = hyperparameters.truncated_entropy_coef * targets.compute_pair_entropy(truncated, shifted.detach())
        return lowered - hyperparameters.shifted_entropy_coef * targets.compute_pair_entropy(
            truncated.detach(), shifted
        )
    if hyperparameters.beta is None:
        return None
    return hyperparameters.beta * targets.compute_pair_penalty(heads[Q], truncated, shifted)


def compute_metrics(
    networks: Networks, batch: Batch, hyperparameters: CompositeHyperparameters, values: Tensor, errors: Tensor
) -> dict[str, Tensor]:
    heads, mean_errors = map(networks.critic.split_values, (values, errors.abs().mean(dim=(0, 1))))
    horizon = len(mean_errors[TRUNCATED])
    logged_horizons = sorted({1, max(horizon // 5, 1), max(horizon // 2, 1), horizon})
    return {
        "td_error_q": mean_errors[Q][0],
        **{f"td_error_truncated_{steps}": mean_errors[TRUNCATED][steps - 1] for steps in logged_horizons},
        f"td_error_shifted_{horizon}": mean_errors[SHIFTED][-1],
        "penalty": targets.compute_pair_penalty(heads[Q], heads[TRUNCATED], heads[SHIFTED]),
        "q_pair_spread": (heads[TRUNCATED] + heads[SHIFTED]).std(dim=-1, correction=0).mean(),
    }


METHOD = Method(compute_targets, compute_metrics, compute_regularization)
