"""Seeds, and the state of the global generators, from which Dropout and some envs draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th


@dataclass
class GlobalState:
    """The state of the global generators of Python, NumPy and PyTorch."""

    python: Any
    numpy: Any
    torch: np.ndarray
    cuda: np.ndarray | None

    @classmethod
    def read(cls, device: th.device) -> "GlobalState":
        cuda = th.cuda.get_rng_state(device).numpy() if device.type == "cuda" else None
        return cls(random.getstate(), np.random.get_state(legacy=False), th.get_rng_state().numpy(), cuda)

    def write(self, device: th.device) -> None:
        random.setstate(self.python)
        if np.random.get_state(legacy=False)["bit_generator"] == self.numpy["bit_generator"]:
            np.random.set_state(self.numpy)
        th.set_rng_state(th.from_numpy(self.torch))
        if device.type == "cuda" and self.cuda is not None:
            th.cuda.set_rng_state(th.from_numpy(self.cuda), device)


@contextmanager
def preserve_global_state(device: th.device, seed: int | None = None) -> Iterator[None]:
    """Restore the global generators after the block. With ``seed``, seed them for it."""
    state = GlobalState.read(device)
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
            th.manual_seed(seed)
        yield
    finally:
        state.write(device)


def derive_seed(*keys: int) -> int:
    """A 31-bit seed that depends on all of ``keys``."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0] >> 1)
