"""The cases of ``speed.py``, and the functions that it calls in each contestant's process."""

import importlib
import os
import resource
import time
import timeit
from collections import Counter
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Case:
    critic: tuple[int, ...] = (256, 256)
    actor: tuple[int, ...] = (256, 256)
    batch: int = 100
    policy_delay: int = 2
    threads: int = 1
    gradient_steps: int = 1
    n_envs: int = 1
    task: str = "Hopper-v5"
    buffer: int = 1_000_000
    #: For our algorithms only. The other contestants get the same layers and update schedule.
    preset: str = "paper"


BASE = Case()
NO_DELAY = Case(critic=(128,) * 3, actor=(128, 128), batch=128, policy_delay=1, task="Walker2d-v5")
CASES = {
    "tuned": replace(NO_DELAY, preset="tuned", task="Hopper-v5"),
    "tuned-humanoid": replace(NO_DELAY, preset="tuned", task="Humanoid-v5"),
    "3x128": NO_DELAY,
    "3x256": replace(NO_DELAY, critic=(256,) * 3, actor=(256, 256)),
    "2x64": replace(BASE, critic=(64, 64), actor=(64, 64)),
    "2x256": BASE,
    "2x500": replace(BASE, critic=(500,) * 2, actor=(400, 300)),
    "4x500": replace(BASE, critic=(500,) * 4, actor=(400, 300)),
    "batch-256": replace(BASE, batch=256),
    "2-threads": replace(BASE, threads=2),
    "8-updates": replace(BASE, gradient_steps=8),
    "8-envs": replace(BASE, n_envs=8),
    "humanoid": replace(BASE, task="Humanoid-v5"),
}
OURS = ("CompositeTD3", "TD3Delta", "MVETD3")
#: These keep the networks, batch and update schedule of their MuJoCo entries in the zoo.
ZOO_PEERS = {"CrossQ": "crossq", "TQC": "tqc"}
#: What ``NAME+OPTION`` passes to one of our algorithms.
OPTIONS = {
    "recorded": {"compile": False},
    "eager": {"compile": False, "capture": False},
    "bfloat16": {"precision": "bfloat16"},
    "tf32": {"precision": "tf32"},
}
model = None  # Of the contestant that this process holds.


def make_zoo_peer(name, env, device):
    import argparse
    import contextlib
    import io

    from rl_zoo3 import ALGOS
    from rl_zoo3.exp_manager import ExperimentManager

    manager = ExperimentManager(argparse.Namespace(), ZOO_PEERS[name], "Hopper-v4", "", verbose=0)
    with contextlib.redirect_stdout(io.StringIO()):
        arguments = manager._preprocess_hyperparams(manager.read_hyperparameters()[0])[0]
    return ALGOS[ZOO_PEERS[name]](env=env, seed=0, device=device, **arguments | {"learning_starts": 100})


def start_model(name: str, case: Case, device: str) -> float:
    """Build the model and train until anything that compiles or records has done so. Returns the seconds taken."""
    global model
    start = time.perf_counter()
    os.environ.update(OMP_NUM_THREADS=str(case.threads), MKL_NUM_THREADS=str(case.threads))
    if device == "cpu" and hasattr(os, "sched_setaffinity"):  # JAX sizes its pools by the cores it may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: case.threads])
    import numpy as np
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    name, *options = name.split("+")
    env = make_vec_env(case.task, case.n_envs, seed=0)
    arguments = {
        "learning_starts": 100,
        "batch_size": case.batch,
        "buffer_size": case.buffer,
        "gradient_steps": case.gradient_steps,
        "policy_delay": case.policy_delay,
        "action_noise": NormalActionNoise(np.zeros(env.action_space.shape), np.full(env.action_space.shape, 0.15)),
        "policy_kwargs": {"net_arch": {"pi": list(case.actor), "qf": list(case.critic)}},
    }
    if name in OURS:  # A run of any real length compiles by default. These short turns have to ask for it.
        arguments |= {"preset": case.preset, "compile": True}
        for option in options:
            arguments |= OPTIONS[option]
    if name in ZOO_PEERS:
        model = make_zoo_peer(name, env, device)
    else:
        package = importlib.import_module({"TD3": "stable_baselines3", "SBX": "sbx"}.get(name, "sb3_composite"))
        model = getattr(package, name if name in OURS else "TD3")("MlpPolicy", env, seed=0, device=device, **arguments)
    model.learn(100 + 20 * case.n_envs)
    return time.perf_counter() - start


def time_steps(steps: int) -> float:
    """Seconds per step."""
    first_step, start = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    model.predict(model._last_obs)  # Waits for work that is still queued.
    return (time.perf_counter() - start) / (model.num_timesteps - first_step)


def time_predict() -> float:
    observation = model.observation_space.sample()
    return min(timeit.repeat(lambda: model.predict(observation, deterministic=True), number=100, repeat=5)) / 100


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def count_flops() -> float:
    """The matrix arithmetic of one update, counted by PyTorch over one cycle of the policy delay."""
    import torch as th
    from torch.utils.flop_counter import FlopCounterMode

    from sb3_composite.backends.base import Backend
    from sb3_composite.training.learner import Learner

    names = tuple(model.method.losses)
    schedule = [names] + [tuple(name for name in names if name != "actor")] * (model.policy_delay - 1)
    updates = [(model.sample_windows(model.batch_size), each) for each in schedule]
    learner = Learner(model.policy, model.method.losses, Backend(model.device))
    th.backends.mkldnn.enabled = False  # The counter does not know oneDNN's product.
    with FlopCounterMode(display=False) as counter:
        learner.train(updates, model.get_hyperparameters())
    return counter.get_total_flops() / model.policy_delay


def measure_product_rate() -> float:
    """FLOP/s of a large float32 product, by the fastest kernel that an update would use."""
    import torch as th

    from sb3_composite.backends.matmul import route_products

    size = 1024 if model.device.type == "cpu" else 8192
    matrix = th.randn(size, size, device=model.device)
    with route_products(model.device, "float32", (), ()):
        times = timeit.repeat(
            lambda: th.nn.functional.linear(matrix, matrix, matrix[0])[0, 0].item(), number=1, repeat=10
        )
    return 2 * size**3 / min(times)


def profile_steps(steps: int) -> dict[str, float]:
    """Seconds per step in each part of ``learn``. A part's time excludes that of the parts that it calls."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    from sb3_composite.backends.snapshot import Snapshot
    from sb3_composite.training.learner import Learner

    parts = {
        "update": (Learner, "_run_function"),
        "env": (DummyVecEnv, "step_wait"),
        "acting and noise": (type(model), "_sample_action"),
        "sampling windows": (type(model), "sample_windows"),
        "detecting changes": (Snapshot, "is_current"),
        "storing": (type(model), "_store_transition"),
        "running statistics": (type(model.policy), "update_statistics"),
        "mode switches": (type(model.policy), "set_training_mode"),
        "logging": (type(model), "_record_metrics"),
    }
    seconds, active = Counter(), ["the rest"]

    def add_timer(label, method):
        def timed_method(*args, **kwargs):
            active.append(label)
            start = time.perf_counter()
            result = method(*args, **kwargs)
            elapsed = time.perf_counter() - start
            seconds[active.pop()] += elapsed
            seconds[active[-1]] -= elapsed
            return result

        return timed_method

    for label, (owner, name) in parts.items():
        setattr(owner, name, add_timer(label, getattr(owner, name)))
    total = time_steps(steps) * steps
    seconds["the rest"] += total
    return {label: value / steps for label, value in seconds.most_common()}
