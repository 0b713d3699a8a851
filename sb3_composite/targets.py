"""The equations of Kalweit, Huegle and Boedecker, "Off-policy Multi-step Q-learning" (arXiv 1909.13518), extended to
windows of several stored steps.

Every function is pure: it draws nothing, reads no tensor's value in Python and has no state, so the same code runs
eagerly, compiled, in a CUDA graph and under ``vmap``. Heads lie along the last axis and the batch along the one before.

A window has ``lengths`` steps, at most as many as ``rewards`` has columns; the rewards after its end are 0.
``continues`` is 0 where the episode terminated within the window and 1 elsewhere, also at a time limit. A ``next_*``
value is the target critics' at the window's last state and the smoothed action. With windows of one step, the
functions are the paper's equations.
"""

import math

import torch as th
from torch import Tensor
from torch.nn import functional as F

#: A coefficient: a number, or a tensor without axes.
Scalar = float | Tensor
#: Added to the variance of the Q-pairs, so that the entropy and its gradient are finite when the pairs agree.
VARIANCE_FLOOR = 1e-6


def smooth_actions(actions: Tensor, noise: Tensor, noise_clip: Scalar) -> Tensor:
    """TD3's target policy smoothing, on actions scaled to [-1, 1]."""
    return (actions + noise.clamp(-noise_clip, noise_clip)).clamp(-1.0, 1.0)  # type: ignore[arg-type]


def compute_td_loss(heads: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean squared error over the batch and the heads, summed over the critics on the first axis of ``heads``."""
    if weights is None:
        return F.mse_loss(heads, targets.expand_as(heads)) * len(heads)
    return (weights * (heads - targets).square()).mean() * len(heads)


def compute_partial_returns(rewards: Tensor, gamma: Scalar) -> Tensor:
    """Column k holds the discounted sum of the window's first k + 1 rewards."""
    if rewards.shape[-1] == 1:
        return rewards
    return (rewards * gamma ** th.arange(rewards.shape[-1], dtype=rewards.dtype, device=rewards.device)).cumsum(dim=-1)


def select_by_lowest_sum(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """For each head, both values of the critic (on the first axis) whose ``first + second`` is lowest."""
    selected = first[0], second[0]
    for candidate in zip(first[1:], second[1:], strict=True):
        is_lower = candidate[0] + candidate[1] < selected[0] + selected[1]
        selected = th.where(is_lower, candidate[0], selected[0]), th.where(is_lower, candidate[1], selected[1])
    return selected


def _delay_heads(head_zero: Tensor, heads: Tensor, lengths: Tensor, max_length: int) -> Tensor:
    """Head i - ``lengths`` for each head i, counted from 1, and ``head_zero`` where that is not positive."""
    extended = th.cat([head_zero, heads[..., :-1]], dim=-1)
    if max_length == 1:
        return extended
    horizons = th.arange(1, heads.shape[-1] + 1, device=heads.device)
    return extended.gather(-1, (horizons - lengths.long()).clamp(min=0))


def _extend_to_horizon(returns: Tensor, horizon: int) -> Tensor:
    """The partial return for each head. It broadcasts where the window has one step."""
    max_length = returns.shape[-1]
    if max_length == 1 or max_length >= horizon:
        return returns[..., :horizon]
    return th.cat([returns, returns[..., -1:].expand(*returns.shape[:-1], horizon - max_length)], dim=-1)


def compute_truncated_targets(returns: Tensor, discounts: Tensor, lengths: Tensor, next_truncated: Tensor) -> Tensor:
    """Eq. 7: head i is the window's return over i steps, plus the discounted head for the steps that remain.

    :param returns: From ``compute_partial_returns``.
    :param discounts: ``gamma ** lengths * continues``.
    """
    remaining = _delay_heads(th.zeros_like(discounts), next_truncated, lengths, returns.shape[-1])
    return _extend_to_horizon(returns, next_truncated.shape[-1]) + discounts * remaining


def compute_shifted_targets(
    returns: Tensor, discounts: Tensor, lengths: Tensor, next_q: Tensor, next_shifted: Tensor
) -> Tensor:
    """Eq. 8: head i is the window's return after step i, plus the discounted earlier head, or Q if there is none."""
    bootstrap = discounts * _delay_heads(next_q, next_shifted, lengths, returns.shape[-1])
    if returns.shape[-1] == 1:
        return bootstrap
    return returns[..., -1:] - _extend_to_horizon(returns, next_shifted.shape[-1]) + bootstrap


def compute_composite_target(
    returns: Tensor, discounts: Tensor, next_truncated: Tensor, next_shifted: Tensor
) -> Tensor:
    """Eq. 9: the full Q bootstraps from the last Truncated head plus the last Shifted head."""
    return returns[..., -1:] + discounts * (next_truncated[..., -1:] + next_shifted[..., -1:])


def compute_pair_penalty(q: Tensor, truncated: Tensor, shifted: Tensor) -> Tensor:
    """Eq. 10's second term before its weight: the mean squared difference of Q and the pairs Truncated + Shifted."""
    return F.mse_loss(truncated + shifted, q.expand_as(truncated))


def compute_pair_entropy(truncated: Tensor, shifted: Tensor) -> Tensor:
    """The journal version's regularizer: the mean entropy of a Gaussian fitted to each sample's Q-pairs."""
    variance = (truncated + shifted).var(dim=-1, correction=0)
    return 0.5 * th.log(2 * math.pi * math.e * (variance + VARIANCE_FLOOR)).mean()


def make_discount_schedule(gamma: float) -> list[float]:
    """Section 5.2: start at 0 and halve the distance to 1, up to ``gamma``, which must be below 1."""
    gammas = [0.0]
    while gammas[-1] < gamma:
        gammas.append(min((gammas[-1] + 1) / 2, gamma))
    return gammas


def compute_delta_targets(rewards: Tensor, discounts: Tensor, next_values: Tensor, gammas: Tensor) -> Tensor:
    """Eq. 11 and 12: the differences between the targets of consecutive discounts. One discount gives TD3's target.

    :param discounts: ``gammas ** lengths * continues``, with a column for each discount.
    :param next_values: Q for each discount.
    """
    if rewards.shape[-1] > 1:
        exponents = th.arange(rewards.shape[-1], dtype=rewards.dtype, device=rewards.device)
        rewards = (rewards[..., None, :] * gammas[:, None] ** exponents).sum(dim=-1)
    values = rewards + discounts * next_values
    return th.cat([values[..., :1], values[..., 1:] - values[..., :-1]], dim=-1) if len(gammas) > 1 else values


def compute_value_expansion_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Section 4.2's TD-k trick: the mean of the 1- to k-step returns, with a rollout's k steps on the last axis."""
    cumulative_discounts = discounts.cumprod(dim=-1)
    returns = (F.pad(cumulative_discounts[..., :-1], (1, 0), value=1.0) * rewards).cumsum(dim=-1)
    return (returns + cumulative_discounts * next_values).mean(dim=-1, keepdim=True)
