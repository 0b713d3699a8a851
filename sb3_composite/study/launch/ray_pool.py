"""Runs jobs on an existing Ray cluster."""

import os
import sys
from importlib.util import find_spec
from typing import Any

from sb3_composite.common import checks
from sb3_composite.errors import InputError
from sb3_composite.study.launch.pool import EndedJob, announce_stop
from sb3_composite.study.processes import get_thread_limits
from sb3_composite.study.run.specification import Job, Resources
from sb3_composite.study.run.worker import run_job

MAX_RETRIES = 3


def check_ray_address(address: str) -> None:
    """Refuse an address for which ``ray.init`` starts a head node, which queries cloud metadata services."""
    if find_spec("ray") is None:
        raise InputError("--ray-address needs Ray. In the checkout, run: pip install '.[ray]'")
    name = "--ray-address"
    if address == "auto" and os.environ.get("RAY_ADDRESS"):
        name, address = "RAY_ADDRESS", os.environ["RAY_ADDRESS"]
    if address in ("", "local"):
        raise InputError(
            f"{name}={address!r} would start a new Ray cluster. Give the HOST:PORT of a running one, or leave out "
            "--ray-address to train on this machine."
        )


def resolve_ray_device(device: str, gpus: float) -> str:
    """Return the device of a job that reserves ``gpus`` GPUs. Ray shows a job only the GPUs that it has reserved."""
    if device == "auto":
        return "cuda" if gpus else "cpu"
    if device.startswith("cuda") and not gpus:
        raise InputError(f"--device {device} on Ray needs a share of a GPU for each job. Pass it, as in --gpus 0.25.")
    if device.startswith("cuda") and device not in ("cuda", "cuda:0"):
        raise InputError(f"--device {device} cannot be used on Ray, which assigns the GPUs. Pass --device cuda.")
    return device


def _run_ray_job(job: Job, resources: Resources) -> None:
    if not job[0].directory.parent.is_dir():
        raise RuntimeError(f"This node does not see {job[0].directory.parent}. --out must be on shared storage.")
    checks.check_device("--device", resources.device)
    run_job(job, resources)


class RayPool:
    def __init__(self, resources: Resources, address: str, gpus: float, stop_timeout: float) -> None:
        import ray

        print(f"Connecting to the Ray cluster at {address}.", file=sys.stderr)
        ray.init(address=address, log_to_driver=False, runtime_env={"env_vars": get_thread_limits(resources.cores)})
        self._ray, self._resources, self._stop_timeout = ray, resources, stop_timeout
        self._request = {"CPU": resources.cores, "GPU": gpus}
        decorator = ray.remote(num_cpus=resources.cores, num_gpus=gpus, max_retries=MAX_RETRIES, max_calls=1)
        self._task = decorator(_run_ray_job)
        self._jobs: dict[Any, Job] = {}
        self._has_announced_wait = False

    def get_capacity(self) -> int:
        return sum(
            int(min(node["Resources"].get(name, 0) / amount for name, amount in self._request.items() if amount))
            for node in self._ray.nodes()
            if node["Alive"]
        )

    def get_active_jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def submit(self, job: Job) -> None:
        self._jobs[self._task.remote(job, self._resources)] = job

    def poll(self) -> list[EndedJob]:
        has_no_node = self.get_capacity() == 0
        if has_no_node and not self._has_announced_wait:
            print(
                f"Waiting for a Ray node with {self._request['CPU']} CPUs and {self._request['GPU']:g} GPUs. The "
                "cluster has none now: add one, or start again with smaller --cores and --gpus.",
                file=sys.stderr,
            )
        self._has_announced_wait = has_no_node
        ended = []
        for reference in self._ray.wait(list(self._jobs), num_returns=len(self._jobs), timeout=1)[0]:
            try:
                ended.append(EndedJob(self._jobs[reference], self._ray.get(reference)))
            except self._ray.exceptions.RayError as error:
                ended.append(EndedJob(self._jobs[reference], error))
            del self._jobs[reference]
        return ended

    def close(self) -> None:
        try:
            if self._jobs:
                announce_stop(len(self._jobs), self._stop_timeout)
                for reference in self._jobs:
                    self._ray.cancel(reference)  # Raises SIGINT in the worker.
                self._ray.wait(list(self._jobs), num_returns=len(self._jobs), timeout=self._stop_timeout)
        finally:
            for reference in self._jobs:
                self._ray.cancel(reference, force=True)
            self._ray.shutdown()
