"""Independent computations as parallel branches of a CUDA graph."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch as th

First = TypeVar("First")
Second = TypeVar("Second")


@cache
def get_stream(device: th.device, purpose: str) -> th.cuda.Stream:
    return th.cuda.Stream(device)


def run_on_parallel_streams(
    device: th.device, first: Callable[[], First], second: Callable[[], Second]
) -> tuple[First, Second]:
    """Call two independent functions. While a CUDA graph is captured, ``first`` runs on a stream of its own."""
    if device.type != "cuda" or not th.cuda.is_current_stream_capturing():
        return first(), second()
    main, branch = th.cuda.current_stream(), get_stream(device, "branch")
    branch.wait_stream(main)
    with th.cuda.stream(branch):
        first_result = first()
    second_result = second()
    main.wait_stream(branch)
    return first_result, second_result
