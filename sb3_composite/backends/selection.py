"""Chooses the back end for a run."""

import warnings

import torch as th
from torch import nn

from sb3_composite.backends.base import Backend
from sb3_composite.backends.compiled import CompiledBackend, can_compile
from sb3_composite.backends.recorded import RecordedBackend

#: From this many updates, the time that compiled code saves exceeds that of a first compilation.
MIN_UPDATES_TO_COMPILE = 20_000


def select_backend(
    networks: nn.Module, device: th.device, capture: bool | None, compile: bool | None, n_updates: int
) -> Backend:
    """The choice never depends on a timing or on the cache, so that a seed gives the same run every time.

    :param capture: ``False`` rules out recording, and compiling unless ``compile`` is ``True``.
    :param compile: ``None`` compiles a run of ``n_updates`` if that repays it.
    """
    if device.type == "cpu":
        # Convolutions take nearly all the time of their networks, and the compiler does not change them.
        is_worthwhile = n_updates >= MIN_UPDATES_TO_COMPILE and not any(
            isinstance(module, nn.Conv2d) for module in networks.modules()
        )
        if compile or (compile is None and capture is not False and is_worthwhile):
            if can_compile():
                return CompiledBackend(device)
            if compile:
                warnings.warn("compile=True needs a C++ compiler and found none, so it is ignored.", stacklevel=2)
    return RecordedBackend(device) if capture is not False and device.type in ("cpu", "cuda") else Backend(device)
