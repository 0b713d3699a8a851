"""Off-policy multi-step Q-learning for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sb3_composite._version import __version__

if TYPE_CHECKING:
    from sb3_composite.common.callbacks import ResumableCheckpointCallback
    from sb3_composite.composite_td3 import CompositeTD3
    from sb3_composite.mve_td3 import MVETD3
    from sb3_composite.td3_delta import TD3Delta
    from sb3_composite.zoo import register

__all__ = ["MVETD3", "CompositeTD3", "ResumableCheckpointCallback", "TD3Delta", "__version__", "register"]

# Imported on first use, so that the `report` and `tabular` commands start without PyTorch.
_HOMES = {
    "CompositeTD3": "composite_td3",
    "MVETD3": "mve_td3",
    "ResumableCheckpointCallback": "common.callbacks",
    "TD3Delta": "td3_delta",
    "register": "zoo",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
