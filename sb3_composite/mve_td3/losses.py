"""MVE-TD3's targets, the loss of its model, and its logged figures."""

from dataclasses import dataclass
from typing import Protocol

import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_composite import targets
from sb3_composite.data.batch import Batch
from sb3_composite.networks.dynamics import DynamicsModel
from sb3_composite.training.losses import (
    Hyperparameters,
    Method,
    Networks,
    compute_change_errors,
    compute_target_actions,
)


class ModelNetworks(Networks, Protocol):
    dynamics: DynamicsModel


@dataclass(frozen=True, kw_only=True)
class MVEHyperparameters(Hyperparameters):
    horizon: int = 3
    predict_termination: bool = True


def compute_targets(networks: ModelNetworks, batch: Batch, hyperparameters: MVEHyperparameters) -> Tensor:
    """The stored window is the rollout's first step; the model continues from the window's last state."""
    model, gamma = networks.dynamics, hyperparameters.gamma
    states = [model.flatten_observations(batch.next_observations)]
    rewards = [targets.compute_partial_returns(batch.rewards, gamma)[:, -1:]]
    actions = [compute_target_actions(networks, batch.next_observations, batch.noise[..., 0], hyperparameters)]
    discounts = [batch.compute_discounts(gamma)]
    for step in range(1, hyperparameters.horizon + 1):
        change, reward, logit = model(states[-1], actions[-1])
        states.append(model.apply_change(states[-1], change))
        rewards.append(reward)
        discounts.append(gamma * (th.sigmoid(-logit) if hyperparameters.predict_termination else th.ones_like(logit)))
        observations = model.unflatten_state(states[-1])
        actions.append(compute_target_actions(networks, observations, batch.noise[..., step], hyperparameters))
    # All steps go through the critics as one large batch.
    values = networks.critic_target.compute_heads(model.unflatten_state(th.cat(states)), th.cat(actions)).values
    next_values = values.amin(dim=0).view(len(states), -1).T
    return targets.compute_value_expansion_target(th.cat(rewards, dim=1), th.cat(discounts, dim=1), next_values)


def _compute_model_errors(
    networks: ModelNetworks, batch: Batch, hyperparameters: MVEHyperparameters
) -> tuple[Tensor, Tensor, Tensor]:
    """On each window's first step: the errors of the change of state and of the reward, and the termination logit."""
    model = networks.dynamics
    state, next_state = map(model.flatten_observations, (batch.observations, batch.first_next_observations))
    change, reward, logit = model(state, batch.actions)
    state, next_state = map(model.normalize_state, (state, next_state))
    change_errors = compute_change_errors(change, state, next_state, batch, hyperparameters)
    return change_errors, reward - networks.critic.normalize_rewards(batch.rewards[:, :1]), logit


def compute_dynamics_loss(networks: ModelNetworks, batch: Batch, hyperparameters: MVEHyperparameters) -> Tensor:
    *errors, logit = _compute_model_errors(networks, batch, hyperparameters)
    loss = th.cat(errors, dim=1).square().mean()
    if not hyperparameters.predict_termination:
        return loss
    # The cross entropy of termination, written out because vmap has no rule for PyTorch's.
    return loss + (batch.first_continues * logit - F.logsigmoid(logit)).mean()


def compute_metrics(
    networks: ModelNetworks, batch: Batch, hyperparameters: MVEHyperparameters, values: Tensor, errors: Tensor
) -> dict[str, Tensor]:
    change_errors, reward_errors, _ = _compute_model_errors(networks, batch, hyperparameters)
    return {
        "td_error_q": errors.abs().mean(),
        "model_error_state": change_errors.abs().mean(),
        "model_error_reward": networks.critic.denormalize_values(reward_errors).abs().mean(),
    }


METHOD = Method(compute_targets, compute_metrics, extra_losses={"dynamics": compute_dynamics_loss})
