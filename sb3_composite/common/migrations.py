"""Converts files of earlier format versions when they are loaded. It also serves as ``torch.load``'s pickle module."""

import base64
import io
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import cloudpickle
import numpy as np
import torch as th

from sb3_composite.common.storage import MODEL_FORMAT, PathOrFile
from sb3_composite.data.buffers import PackedReplayBuffer

#: From the module and name in a pickle to today's. A class that is gone becomes a namespace of its attributes.
MOVED_CLASSES = {
    ("sb3_composite.common.policies", "StackedPolicy"): ("sb3_composite.common.policies", "EnsemblePolicy"),
    ("sb3_composite.common.randomness", "Randomness"): ("types", "SimpleNamespace"),
    ("sb3_composite.common.randomness", "Stream"): ("types", "SimpleNamespace"),
    ("sb3_composite.common.replay", "PackedReplayBuffer"): ("sb3_composite.data.buffers", "PackedReplayBuffer"),
}
#: Version 1 stacked each layer of the critics in one tensor. These are that layer's names in a member's network.
RENAMED_LAYERS = {"head": "heads.q", "truncated_head": "heads.truncated", "shifted_head": "heads.shifted"}
REMOVED_BUFFER_ATTRIBUTES = ("layout", "widths", "n_added")

_STACKED_PARAMETER = re.compile(rf"(critic(?:_target)?)\.(layers\.\d+|{'|'.join(RENAMED_LAYERS)})\.(weight|bias)")


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*MOVED_CLASSES.get((module, name), (module, name)))


def load(file: IO[bytes]) -> Any:
    """``pickle.load`` for a file of any version."""
    result = Unpickler(file).load()
    if isinstance(result, PackedReplayBuffer):
        _remove_buffer_attributes(vars(result))
    return result


def _remove_buffer_attributes(attributes: dict[str, Any]) -> None:
    for name in REMOVED_BUFFER_ATTRIBUTES if "rows" in attributes else ():
        attributes.pop(name, None)


def _rename_parameter(name: str, member: int) -> str:
    network, layer, kind = _STACKED_PARAMETER.fullmatch(name).groups()  # type: ignore[union-attr]
    return f"{network}.q_networks.{member}.{RENAMED_LAYERS.get(layer, layer)}.{kind}"


def _select_member(name: str, value: Any, member: int) -> Any:
    """One critic's part of a stacked parameter, or of an optimizer's state for it, in ``nn.Linear``'s layout."""
    if not isinstance(value, th.Tensor):
        return value
    if value.dim() == 3:
        value = value[member].T if name.endswith("weight") else value[member, 0]
    return value.clone(memory_format=th.contiguous_format)


def upgrade_policy_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if "critic.head.weight" not in state:
        return state
    upgraded: dict[str, Any] = {}
    for name, value in state.items():
        if _STACKED_PARAMETER.fullmatch(name):
            upgraded |= {_rename_parameter(name, i): _select_member(name, value, i) for i in range(len(value))}
        else:
            upgraded[name] = value
    return upgraded


def upgrade_policy_kwargs(policy_kwargs: dict[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """In version 1, MVE's model learned from raw observations under ``normalize_observations``."""
    if {"critic.head.weight", "dynamics.net.0.weight", "standardizer._extra_state"} <= state.keys():
        return policy_kwargs | {"normalize_model": False}
    return policy_kwargs


def _upgrade_optimizer(optimizer: dict[str, Any], groups: list[list[str]], n_critics: int) -> list[list[str]]:
    """Split the stacked parameters in an optimizer's state dict, in place. Returns the new names in each group."""
    states: dict[int, Any] = {}
    new_groups: list[list[str]] = []
    for group, names in zip(optimizer["param_groups"], groups, strict=True):
        old_states = {
            name: optimizer["state"].get(index, {}) for name, index in zip(names, group["params"], strict=True)
        }
        stacked = [name for name in names if _STACKED_PARAMETER.fullmatch(name)]
        members = {name: state for name, state in old_states.items() if name not in stacked}
        for member in range(n_critics):
            for name in stacked:
                state = {key: _select_member(name, value, member) for key, value in old_states[name].items()}
                members[_rename_parameter(name, member)] = state
        first_index = sum(map(len, new_groups))
        group["params"] = list(range(first_index, first_index + len(members)))
        states |= {index: state for index, state in enumerate(members.values(), first_index) if state}
        new_groups.append(list(members))
    optimizer["state"] = states
    return new_groups


def _deserialize(entry: Any) -> Any:
    """An attribute in the JSON of SB3's archive."""
    return load(io.BytesIO(base64.b64decode(entry[":serialized:"]))) if ":serialized:" in entry else entry


def _serialize(value: Any) -> dict[str, str]:
    return {":serialized:": base64.b64encode(cloudpickle.dumps(value)).decode()}


def upgrade_model(path: PathOrFile, header: dict[str, Any]) -> PathOrFile:
    """A model's archive in today's format. An earlier one is converted in memory."""
    if header["_format_version"] == MODEL_FORMAT:
        return path
    with zipfile.ZipFile(path) as archive:
        members = {
            name: th.load(io.BytesIO(archive.read(name)), map_location="cpu", weights_only=True)
            for name in archive.namelist()
            if name.endswith(".pth")
        }
        system_info = archive.read("system_info.txt")
    data = header | {"_format_version": MODEL_FORMAT}
    for key, entry in header.items():
        pickled = base64.b64decode(entry.get(":serialized:", "")) if isinstance(entry, dict) else b""
        if any(module.encode() in pickled for module, _ in MOVED_CLASSES):
            data[key] = _serialize(_deserialize(entry))

    state = members["policy.pth"]
    if extra_kwargs := upgrade_policy_kwargs({}, state):
        data["policy_kwargs"] = _serialize(_deserialize(data["policy_kwargs"]) | extra_kwargs)
    n_critics, members["policy.pth"] = len(state["critic.head.weight"]), upgrade_policy_state(state)
    data["_optimizer_groups"] = {
        name: _upgrade_optimizer(members[f"{name}.pth"], groups, n_critics)
        for name, groups in header["_optimizer_groups"].items()
    }

    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("system_info.txt", system_info)
        for name, content in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                th.save(content, member)
    return result


def upgrade_checkpoint_state(state: dict[str, Any], version: int) -> dict[str, Any]:
    """In version 1, ``"randomness"`` held the global generators' state, or a model's copy of it and its own stream."""
    if version > 1:
        return state
    randomness = state.pop("randomness")
    _remove_buffer_attributes(state["buffer"] or {})
    if not hasattr(randomness, "stream"):
        return state | {"globals": randomness, "run": None}
    run = {"generator": np.random.Generator(randomness.stream._bits), "updates": (0, 0)}
    return state | {"globals": randomness._globals, "run": run}
