"""Checks the hyperparameters of any zoo algorithm before its model is built.

Stock algorithms accept almost any value, and fail or learn nothing once they train.
"""

import typing
from itertools import pairwise
from typing import Any

from sb3_composite.bounds import Number
from sb3_composite.common import checks
from sb3_composite.errors import InputError, unknown_name

MAX_LAYERS = 100
MAX_WEIGHTS = 10**8
_FRACTION = Number(0, 1)
_RANGES = {
    "gamma": _FRACTION,
    "tau": _FRACTION,
    "gae_lambda": _FRACTION,
    "batch_size": Number(1, 10**6, integer=True),
    "buffer_size": Number(1, 10**9, integer=True),
    "learning_starts": Number(0, integer=True),
    "gradient_steps": Number(-1, 10**6, integer=True),
    "policy_delay": Number(1, integer=True),
    "n_steps": Number(1, 10**7, integer=True),
    "n_epochs": Number(1, 10**6, integer=True),
    "target_policy_noise": Number(0),
    "target_noise_clip": Number(0),
    "n_envs": Number(1, 1024, integer=True),
    "frame_stack": Number(1, 1000, integer=True),
    "n_critics": Number(1, 100, integer=True),
    "n_quantiles": Number(1, 10**4, integer=True),
}


def check_ranges(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if name in _RANGES:
            _RANGES[name](name, value)


def check_constructor_arguments(arguments: dict[str, Any], algorithm_class: Any) -> None:
    """:param arguments: The hyperparameters, after the zoo has evaluated those that are Python expressions."""
    policy, aliases = arguments["policy"], algorithm_class.policy_aliases
    if isinstance(policy, str) and policy not in aliases:
        raise unknown_name("policy", policy, aliases)
    policy_class, policy_kwargs = aliases.get(policy, policy), arguments.get("policy_kwargs") or {}
    if not isinstance(policy_kwargs, dict):
        raise InputError(f"policy_kwargs must be a dict, not {policy_kwargs!r:.80}.")
    checks.check_keywords("policy_kwargs key", policy_kwargs, policy_class)
    policy_kwargs = arguments.get("preset", {}).get("policy_kwargs", {}) | policy_kwargs
    check_ranges(policy_kwargs)
    _check_types(arguments, algorithm_class)
    _check_types(policy_kwargs, policy_class)
    net_arch = policy_kwargs.get("net_arch")
    for layer_sizes in net_arch.values() if isinstance(net_arch, dict) else [net_arch]:
        if isinstance(layer_sizes, list | tuple):
            _check_network_size(layer_sizes)


def _check_types(arguments: dict[str, Any], constructor: type) -> None:
    """Refuse text such as ``0,99`` for a parameter whose annotation allows numbers or booleans and no text."""
    for name, parameter in checks.get_parameters(constructor).items():
        allowed_types = typing.get_args(parameter.annotation) or (parameter.annotation,)
        allows_number = any(kind in allowed_types for kind in (int, float, bool))
        if isinstance(arguments.get(name), str) and allows_number and str not in allowed_types:
            expected = "true or false" if bool in allowed_types else "a number like 0.99"
            raise InputError(f"{name} must be {expected}, not {arguments[name]!r}.")


def _check_network_size(layer_sizes: Any) -> None:
    if len(layer_sizes) > MAX_LAYERS:
        raise InputError(f"net_arch has {len(layer_sizes):,} layers, and the limit is {MAX_LAYERS}.")
    # SB3's on-policy algorithms also take a list that holds one dict of sizes.
    widths = [
        Number(1, 10**5, integer=True)("Each size in net_arch", size)
        for size in layer_sizes
        if not isinstance(size, dict)
    ]
    weight_count = sum(first * second for first, second in pairwise(widths))
    if weight_count > MAX_WEIGHTS:
        raise InputError(f"net_arch has {weight_count:,} weights in one network, and the limit is {MAX_WEIGHTS:,}.")
