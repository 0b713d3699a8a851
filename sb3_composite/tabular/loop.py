"""The one update loop, compiled by Numba around each method's target."""

from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np

from sb3_composite.errors import InputError


class MissingNumbaError(InputError, ImportError):
    """The extra ``tabular`` is not installed."""


def require_numba() -> ModuleType:
    """Import Numba, or say how to get it."""
    try:
        import numba
    except ImportError as error:
        raise MissingNumbaError(
            f"The tabular learners need Numba ({error}). Install it with: pip install 'sb3_composite[tabular]'"
        ) from error
    return numba


@cache
def compile_loop(method_target: Callable[..., float]) -> Callable[..., None]:
    """
    Build ``loop``, which makes updates number ``start`` to ``stop - 1``, sweeping the data in order again and again.

    :param method_target: ``(q, greedy, state, action, reward, next_state, discount, context) -> target for Q``. It
        moves the method's other tables, which it finds in ``context``.
    """
    numba = require_numba()
    target = numba.njit(inline="always")(method_target)

    @numba.njit(nogil=True, error_model="numpy")
    def loop(
        q: np.ndarray,
        greedy: np.ndarray,
        dropped_at: np.ndarray,
        rate: float,
        steps: tuple,
        context: tuple,
        start: int,
        stop: int,
    ) -> None:
        states, actions, rewards, next_states, discounts = steps
        row = start % len(states)
        for update in range(start, stop):
            state, action = states[row], actions[row]
            y = target(q, greedy, state, action, rewards[row], next_states[row], discounts[row], context)
            q[state, action] += rate * (y - q[state, action])

            best, best_value = 0, q[state, 0]
            for other in range(1, q.shape[1]):
                if q[state, other] > best_value:
                    best, best_value = other, q[state, other]
            if best != greedy[state]:
                dropped_at[state, greedy[state]] = update + 1
                greedy[state] = best

            row += 1
            if row == len(states):
                row = 0

    return loop
