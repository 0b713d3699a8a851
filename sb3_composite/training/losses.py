"""TD3's losses for a critic with several heads. A method supplies the targets of its heads.

A loss is a pure function of networks, a batch and hyperparameters: it draws nothing, calls no ``item()`` and does not
branch on a tensor's value. It may branch on hyperparameters that are not floats.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from sb3_composite import targets
from sb3_composite.backends.streams import run_on_parallel_streams
from sb3_composite.data.batch import Batch
from sb3_composite.networks.actor import compute_actions_and_preactivations
from sb3_composite.networks.critic import CriticOutput, EnsembleCritic
from sb3_composite.networks.heads import STATE_CHANGE
from sb3_composite.targets import Scalar


class Networks(Protocol):
    """An ``nn.Module`` with these children, such as a policy. Each network that has a loss has an ``optimizer``."""

    actor: Any
    actor_target: Any
    critic: EnsembleCritic
    critic_target: EnsembleCritic


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """What the losses and the target update read. The names are those of the algorithm's arguments.

    A learner may replace each float with a tensor. A coefficient that is ``None`` switches its term off.
    """

    gamma: Scalar = 0.99
    tau: Scalar = 0.005
    target_noise_clip: Scalar = 0.5
    target_actions: str = "target"
    actor_q: str = "first"
    preactivation_coef: Scalar | None = None
    state_change_coef: Scalar | None = None
    #: That buffer overwrites an episode's last observation with the first of the next episode.
    optimize_memory_usage: bool = False


Loss = Callable[[Any, Batch, Any], Tensor]


def compute_target_actions(
    networks: Networks, observations: PyTorchObs, noise: Tensor, hyperparameters: Hyperparameters
) -> Tensor:
    actor = networks.actor if hyperparameters.target_actions == "online" else networks.actor_target
    return targets.smooth_actions(actor(observations), noise, hyperparameters.target_noise_clip)


def compute_next_values(networks: Networks, batch: Batch, hyperparameters: Hyperparameters) -> Tensor:
    """The value heads of each target critic, at the window's last state and the smoothed action."""
    actions = compute_target_actions(networks, batch.next_observations, batch.noise[..., 0], hyperparameters)
    return networks.critic_target.compute_heads(batch.next_observations, actions).values


def compute_change_errors(
    predicted: Tensor, state: Tensor, next_state: Tensor, batch: Batch, hyperparameters: Hyperparameters
) -> Tensor:
    """The errors of a predicted one-step change of the state."""
    errors = predicted - (next_state - state)
    return errors * batch.first_continues if hyperparameters.optimize_memory_usage else errors


def compute_actor_loss(networks: Networks, batch: Batch, hyperparameters: Hyperparameters) -> Tensor:
    critic, penalty = networks.critic, None
    if hyperparameters.preactivation_coef is None:
        actions = networks.actor(batch.observations)
    else:
        actions, preactivations = compute_actions_and_preactivations(networks.actor, batch.observations)
        penalty = hyperparameters.preactivation_coef * preactivations.square().mean()
    count = critic.n_critics if hyperparameters.actor_q == "mean" else 1
    q = critic.compute_q(critic.compute_features(batch.observations), actions, count).mean()
    return -q if penalty is None else penalty - q


@dataclass(frozen=True)
class Method:
    """The pure functions that distinguish one algorithm from another.

    :param compute_targets: From (networks, batch, hyperparameters) to the target of each value head, (batch, heads).
    :param compute_metrics: From those three, the value heads and their TD errors to the logged figures.
    :param compute_regularization: From the value heads by family and the hyperparameters to a term of each critic's
        loss, or ``None``.
    :param extra_losses: Losses of further networks, by the network's name.
    """

    compute_targets: Loss
    compute_metrics: Callable[[Any, Batch, Any, Tensor, Tensor], dict[str, Tensor]]
    compute_regularization: Callable[[dict[str, Tensor], Any], Tensor | None] | None = None
    extra_losses: Mapping[str, Loss] = field(default_factory=dict)

    @cached_property
    def losses(self) -> dict[str, Loss]:
        """The loss of each trained network, in the order of their steps."""
        return {"critic": partial(compute_critic_loss, self), "actor": compute_actor_loss, **self.extra_losses}


def _evaluate_critic(
    method: Method, networks: Networks, batch: Batch, hyperparameters: Hyperparameters
) -> tuple[Tensor, CriticOutput]:
    """The targets, and the critic's heads at the stored actions."""
    normalized = batch._replace(rewards=networks.critic.normalize_rewards(batch.rewards))
    return run_on_parallel_streams(
        batch.actions.device,
        th.no_grad()(lambda: method.compute_targets(networks, normalized, hyperparameters)),
        lambda: networks.critic.compute_heads(batch.observations, batch.actions, auxiliary=True),
    )


def _compute_state_change_error(
    critic: EnsembleCritic, output: CriticOutput, batch: Batch, hyperparameters: Hyperparameters
) -> Tensor:
    state, next_state = map(critic.compute_features, (batch.observations, batch.first_next_observations))
    return (
        compute_change_errors(output.auxiliary[STATE_CHANGE], state, next_state, batch, hyperparameters).square().mean()
    )


def compute_critic_loss(method: Method, networks: Networks, batch: Batch, hyperparameters: Hyperparameters) -> Tensor:
    """The sum of the critics' losses."""
    critic = networks.critic
    target_values, output = _evaluate_critic(method, networks, batch, hyperparameters)
    loss, terms = targets.compute_td_loss(output.values, target_values, batch.weights), []
    if method.compute_regularization is not None:
        terms.append(method.compute_regularization(critic.split_values(output.values), hyperparameters))
    if STATE_CHANGE in output.auxiliary and hyperparameters.state_change_coef is not None:
        error = _compute_state_change_error(critic, output, batch, hyperparameters)
        terms.append(hyperparameters.state_change_coef * error)
    for term in terms:
        if term is not None:  # Each term is a mean over the critics.
            loss = loss.add(term, alpha=critic.n_critics)
    return loss


@th.no_grad()
def compute_diagnostics(
    method: Method, networks: Networks, batch: Batch, hyperparameters: Hyperparameters
) -> dict[str, Tensor]:
    """The method's logged figures, in the reward's units."""
    critic = networks.critic
    target_values, output = _evaluate_critic(method, networks, batch, hyperparameters)
    values, errors = map(critic.denormalize_values, (output.values, output.values - target_values))
    metrics = method.compute_metrics(networks, batch, hyperparameters, values, errors)
    if STATE_CHANGE in output.auxiliary:
        metrics["state_change_error"] = _compute_state_change_error(critic, output, batch, hyperparameters)
    return metrics
