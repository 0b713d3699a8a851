"""Times one run of ``CompositeTD3`` through Python, the zoo's script and ``sb3-composite compare``."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contestants import Case

STEPS, WARM_UP_STEPS = 6000, 100


def compare_interfaces(label: str, case: Case) -> None:
    """Each interface runs the warm-up alone and then the whole run, which separates its fixed cost from its steps."""
    arguments = {
        "preset": case.preset,
        "compile": True,
        "learning_starts": WARM_UP_STEPS,
        "batch_size": case.batch,
        "policy_delay": case.policy_delay,
        "gradient_steps": case.gradient_steps,
        "policy_kwargs": {"net_arch": {"pi": list(case.actor), "qf": list(case.critic)}},
    }
    model = f"CompositeTD3('MlpPolicy', {case.task!r}, device='cpu', **{arguments!r})"
    zoo = f"-m rl_zoo3.train --algo composite_td3 --env {case.task} --conf-file entry.yml --eval-freq -1 --device cpu"
    compare = f"-m sb3_composite compare --algos composite_td3 --envs {case.task} --conf-file entry.yml --seeds 1"
    compare += " --eval-episodes 1 --device cpu --out study"
    commands = {
        "Python": lambda steps: ["-c", f"from sb3_composite import CompositeTD3; {model}.learn({steps})"],
        "zoo": lambda steps: f"{zoo} -n {steps}".split(),
        "compare": lambda steps: f"{compare} --n-timesteps {steps} --eval-freq {steps}".split(),
    }

    def time_command(name: str, steps: int) -> float:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "entry.yml").write_text(json.dumps({"default": arguments}))
            start, env = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(
                [sys.executable, *commands[name](steps)], cwd=directory, env=env, check=True, capture_output=True
            )
            return time.perf_counter() - start

    time_command("Python", WARM_UP_STEPS + 2)  # Fills the compilation cache.
    print(f"\n{label}: {STEPS} steps\n{'':10}ms/step  fixed s")
    for name in commands:
        fixed, total = (time_command(name, WARM_UP_STEPS + 2 + steps) for steps in (0, STEPS))
        print(f"{name:10}{(total - fixed) / STEPS * 1e3:7.2f}{fixed:9.1f}", flush=True)
