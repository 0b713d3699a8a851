"""Reproducible calls of code that can only draw from ``np.random``, such as SB3's HER buffer and noise classes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_LOCK = threading.RLock()


@contextmanager
def seed_global_generator(generator: np.random.Generator) -> Iterator[None]:
    """Seed ``np.random`` from ``generator`` within the block, and restore its state afterwards."""
    with _LOCK:
        state = np.random.get_state(legacy=False)
        np.random.seed(generator.integers(2**32, size=2))
        try:
            yield
        finally:
            np.random.set_state(state)
