"""Describes the hardware and software that a run was trained with."""

import platform
import sys
from functools import cache
from pathlib import Path

import torch as th

_PACKAGES = ("sb3_composite", "stable_baselines3", "sb3_contrib", "rl_zoo3", "torch", "numpy", "gymnasium", "mujoco")


@cache
def describe_hardware(device: th.device) -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    cpu = fields.get("model name") or platform.processor() or platform.machine()
    cpu += f" (family {fields['cpu family']})" if "cpu family" in fields else ""
    return f"{th.cuda.get_device_name(device)}, {cpu}" if device.type == "cuda" else cpu


def describe_versions() -> str:
    versions = [f"{name} {sys.modules[name].__version__}" for name in _PACKAGES if name in sys.modules]
    return ", ".join([f"Python {platform.python_version()}", *versions])
