"""Adam steps that a back end can record or compile, and a learning rate for each parameter group."""

from typing import Any

import torch as th
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from sb3_composite.backends import torch_internals


def is_plain_adam(optimizer: Optimizer) -> bool:
    """Whether ``apply_adam_step`` does all that ``optimizer.step`` would."""
    return (
        type(optimizer) in (Adam, AdamW)
        and not any(torch_internals.get_optimizer_hooks(optimizer))
        and "step" not in vars(optimizer)
        and all(group["fused"] and not group["amsgrad"] for group in optimizer.param_groups)
    )


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def get_adam_state(optimizer: Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    """Adam's state for a parameter, created on first use as ``Adam.step`` creates it."""
    state = optimizer.state[parameter]
    if not state:
        state["step"] = th.zeros((), dtype=th.float32, device=parameter.device)
        state["exp_avg"], state["exp_avg_sq"] = th.zeros_like(parameter), th.zeros_like(parameter)
    return state


def align_with(value: Tensor, tensor: Tensor) -> Tensor:
    """Let a scalar, or one value for each agent, broadcast over a tensor whose first axis is the agents'."""
    return value.view(-1, *[1] * (tensor.dim() - 1)) if value.dim() else value


@th.no_grad()
def apply_adam_step(optimizer: Optimizer, rates: Tensor, skip: Tensor | None, elementwise: bool = False) -> None:
    """``optimizer.step()`` without its Python wrappers, which cost more than the step itself on small networks.

    :param rates: A rate for each parameter group, or with ``elementwise`` a row of one rate for each agent.
    :param skip: A flag on the device. If it is 1, neither the parameters nor the state change.
    :param elementwise: Use basic tensor operations, which a compiler can fuse, in place of PyTorch's fused kernel.
    """
    increment = rates.new_ones((), dtype=th.float32) if skip is None else 1 - skip
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if not parameters:
            continue
        states = [get_adam_state(optimizer, parameter) for parameter in parameters]
        if elementwise:
            _apply_elementwise_adam(parameters, states, group, rate, increment)
        else:
            torch_internals.add_to_all([state["step"] for state in states], increment)
            torch_internals.apply_fused_adam(parameters, states, group, rate, skip)


def _apply_elementwise_adam(
    parameters: list[Tensor], states: list[dict[str, Tensor]], group: dict[str, Any], rate: Tensor, increment: Tensor
) -> None:
    """A skipped step has an ``increment`` of 0, which makes every coefficient of a change 0."""
    (beta1, beta2), decay, is_applied = group["betas"], group["weight_decay"], increment > 0
    steps = th.stack([state["step"].add_(increment) for state in states]).clamp(min=1).double()
    step_sizes = (rate * increment)[..., None] / (1 - beta1**steps)
    # The stack makes a compiler store these scalars, where it would otherwise compute the powers for every element.
    scalars = th.stack([step_sizes, (1 - beta2**steps).rsqrt().expand_as(step_sizes)]).float()
    weight1, weight2 = (1 - beta1) * increment, (1 - beta2) * increment
    for index, (parameter, state) in enumerate(zip(parameters, states, strict=True)):
        step_size, correction = (align_with(scalars[row, ..., index], parameter) for row in (0, 1))
        gradient = th.where(is_applied, -parameter.grad if group["maximize"] else parameter.grad, 0)  # type: ignore[operator, arg-type]
        if decay and group["decoupled_weight_decay"]:
            parameter.mul_(1 - decay * align_with(rate * increment, parameter).float())
        elif decay:
            gradient = gradient + decay * parameter
        mean = state["exp_avg"].add_(weight1 * (gradient - state["exp_avg"]))
        mean_square = state["exp_avg_sq"].add_(weight2 * (gradient * gradient - state["exp_avg_sq"]))
        parameter.sub_(step_size * mean / (mean_square.sqrt() * correction + group["eps"]))


def apply_scheduled_rate(
    optimizer: Optimizer, rate: float, initial_rate: float, named_rates: dict[str, float | None], default_name: str
) -> None:
    """Move every group to the scheduled ``rate``. A group that has a rate of its own keeps its ratio to it.

    :param initial_rate: The schedule's first value. Where it is 0 there is no ratio, and a named rate stays constant.
    :param named_rates: Initial rates by group name, which override what the groups hold.
    :param default_name: The name of groups that have none.
    """
    for group in optimizer.param_groups:
        if group["lr"] != group.get("scheduled_lr"):  # New, or set from outside since the last call.
            reference = rate if "scheduled_lr" in group else initial_rate
            group["lr_ratio"] = group["lr"] / reference if reference else 1.0
        named_rate = named_rates.get(group.get("name", default_name))
        if named_rate is None:
            group["lr"] = group["scheduled_lr"] = rate * group["lr_ratio"]
        else:
            group["lr"] = group["scheduled_lr"] = named_rate * (rate / initial_rate if initial_rate else 1.0)


def get_group_members(optimizer: Optimizer, policy: nn.Module) -> list[list[str]]:
    """The names of the parameters in each group. Parameters of layers that were replaced have none."""
    names = {each: name.replace(torch_internals.COMPILED_PREFIX, "") for name, each in policy.named_parameters()}
    return [[names.get(parameter, "") for parameter in group["params"]] for group in optimizer.param_groups]


def restore_groups(optimizer: Optimizer, policy: nn.Module, members: list[list[str]]) -> None:
    """Give a new optimizer the groups that ``get_group_members`` recorded, so that it can load their state."""
    parameters = dict(policy.named_parameters())
    if all(name in parameters for names in members for name in names):
        optimizer.param_groups = []
        for names in members:
            optimizer.add_param_group({"params": [parameters[name] for name in names]})
