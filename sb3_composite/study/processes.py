"""How a study starts and kills processes."""

import contextlib
import multiprocessing
import os
import sys
from typing import Any

import psutil


def get_process_context() -> Any:
    """On Linux, workers fork from a server that has imported PyTorch and the zoo once for all of them."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    # PyTorch's default way to ask for a GPU starts the driver, after which a forked process cannot use it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sb3_composite.study.run.worker", "torch._dynamo", "mujoco"])
    return context


def start_fork_server() -> None:
    """Let the fork server do its imports while the launcher does its own."""
    if get_process_context().get_start_method() == "forkserver":
        from multiprocessing import forkserver

        forkserver.ensure_running()


def get_thread_limits(thread_count: int) -> dict[str, str]:
    """Return the environment variables that cap the thread pools of the numerical libraries."""
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))


def kill_process_tree(pid: int) -> None:
    """Kill a process and its descendants, such as the processes that step its envs."""
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
