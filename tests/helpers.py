import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

TESTS = Path(__file__).parent
SMALL = {"learning_starts": 20, "batch_size": 16, "buffer_size": 2000, "seed": 0, "device": "cpu"}


def make_small_model(algo, env="Pendulum-v1", policy="MlpPolicy", policy_kwargs=(), **kwargs):
    return algo(policy, env, policy_kwargs={"net_arch": [16, 16], **dict(policy_kwargs)}, **SMALL | kwargs)


def get_weights(model):
    return model.policy.parameters_to_vector()


def assert_same_weights(first, second):
    np.testing.assert_array_equal(get_weights(first), get_weights(second))


class AtStep(BaseCallback):
    """Calls ``action(model)`` at one step; training stops if it returns False."""

    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        return self.num_timesteps != self.step or self.action(self.model) is not False


def make_subprocess_env(**more):
    """For a subprocess that can import the tests' envs."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | more


def run_command(*command, cwd, status=0, env=None):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env or make_subprocess_env(), capture_output=True, text=True, timeout=600
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def run_python(*arguments, **kwargs):
    return run_command(sys.executable, *arguments, **kwargs)


def read_csv_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def read_returns(study):
    """A study's curves, by (arm, seed, step)."""
    curves = read_csv_rows(Path(study, "report", "curves.csv"))
    return {(row["algo"], int(row["seed"]), int(row["step"])): float(row["return"]) for row in curves}
