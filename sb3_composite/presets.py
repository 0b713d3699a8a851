"""The named settings of the algorithms: one source for the constructors, the zoo, studies and hyperparameter searches.

A preset maps constructor arguments to values that JSON can hold. ``noise_std`` is the deviation of the default action
noise.
"""

import copy
from collections.abc import Mapping
from typing import Any

from sb3_composite.errors import InputError, unknown_name

#: By preset, the settings of all algorithms and those of each one. A preset starts from ``"paper"``.
_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "all": {
            "learning_rate": 1e-3,
            "actor_learning_rate": None,
            "learning_starts": 100,
            "batch_size": 100,
            "tau": 0.005,
            "gamma": 0.99,
            "gradient_steps": 1,
            "n_steps": 1,
            "policy_delay": 2,
            "noise_std": 0.15,
            "target_policy_noise": 0.2,
            "target_noise_clip": 0.5,
            "target_actions": "target",
            "actor_q": "first",
            "preactivation_coef": 0.0,
            "state_change_coef": 10.0,
            "recency_bias": 0.0,
            "policy_kwargs": {},
        },
        "CompositeTD3": {"horizon": 50, "beta": 1e-4, "target_minimum": "head"},
        "TD3Delta": {"target_minimum": "head"},
        "MVETD3": {"horizon": 3},
    },
    "tuned": {
        "all": {
            "actor_learning_rate": 3e-4,
            "learning_starts": 2000,
            "batch_size": 128,
            "tau": 0.04,
            "gradient_steps": -1,
            "n_steps": 3,
            "policy_delay": 1,
            "noise_std": 0.2,
            "target_actions": "online",
            "actor_q": "mean",
            "preactivation_coef": 0.03,
            "recency_bias": 1.0,
            "policy_kwargs": {
                "net_arch": {"pi": [128, 128], "qf": [128, 128, 128]},
                "layer_norm": True,
                "actor_layer_norm": True,
                "residual": True,
                "output_scale": 10.0,
                "state_change_head": True,
                "normalize_observations": True,
                "normalize_rewards": True,
            },
        },
        "CompositeTD3": {"horizon": 32, "beta": 0.0, "target_minimum": "sum", "policy_kwargs": {"shallow": True}},
        "TD3Delta": {"target_minimum": "sum"},
    },
}
PRESET_NAMES = tuple(_PRESETS)
Preset = str | Mapping[str, Any]


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy of ``base`` with ``overrides``, whose ``policy_kwargs`` replace only the keys that they name."""
    policy_kwargs = {**base.get("policy_kwargs", {}), **overrides.get("policy_kwargs", {})}
    return copy.deepcopy({**base, **overrides, "policy_kwargs": policy_kwargs})


def _get_named_preset(name: str, algorithm_name: str) -> dict[str, Any]:
    return merge_settings(_PRESETS[name]["all"], _PRESETS[name].get(algorithm_name, {}))


def get_preset(preset: Preset, algorithm_name: str) -> dict[str, Any]:
    """Every value of a preset for one algorithm.

    :param preset: A name, or a mapping of the values that differ from ``"paper"``, such as an earlier result.
    :param algorithm_name: ``"CompositeTD3"``, ``"TD3Delta"`` or ``"MVETD3"``.
    """
    paper = _get_named_preset("paper", algorithm_name)
    if isinstance(preset, str):
        if preset not in _PRESETS:
            raise unknown_name("preset", preset, _PRESETS)
        preset = _get_named_preset(preset, algorithm_name)
    if not isinstance(preset, Mapping) or not isinstance(preset.get("policy_kwargs", {}), Mapping):
        raise InputError(f"preset must be one of {PRESET_NAMES} or a mapping of arguments, not {preset!r}.")
    for name in preset:
        if name not in paper:
            raise unknown_name(f"{algorithm_name} preset key", name, paper)
    return merge_settings(paper, preset)
