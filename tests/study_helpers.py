"""Runs the study commands, in this process or in one that a test can signal. Importing it registers two envs."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_composite.cli import main

TESTS = Path(__file__).parent


class OneStepEnv(gym.Env):
    """One-step episodes that pay for an action near the observation, and report ``is_success``."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target.copy(), {}

    def step(self, action):
        distance = float(abs(action[0] - self.target[0]))
        return self.target.copy(), 2 - distance, True, False, {"is_success": distance < 0.5}


class FaultyEnv(OneStepEnv):
    """Has a fault from its 60th step on, if its first seed was 1."""

    def __init__(self, fault):
        self.fault, self.is_faulty, self.step_count = fault, None, 0

    def reset(self, *, seed=None, options=None):
        self.is_faulty = seed == 1 if self.is_faulty is None else self.is_faulty
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        if self.is_faulty and self.step_count >= 60:
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                Path("hung_pid").write_text(f"{os.getpid()}\n")
                time.sleep(600)
            reward = 1e30 if self.fault == "overflow" else float("nan")
        return observation, reward, *rest


gym.register("OneStep-v0", OneStepEnv)
gym.register("Faulty-v0", FaultyEnv)


def run_cli(*arguments, status=0):
    """Call ``sb3-composite`` in this process, and return its output. Strings are split at whitespace."""
    words = [word for each in arguments for word in (each.split() if isinstance(each, str) else [str(each)])]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        actual_status = main(words)
    assert actual_status == status, output.getvalue()
    return output.getvalue()


@contextlib.contextmanager
def start_process(directory, *arguments, **variables):
    """Start Python in a process group of its own, which is killed after the block. Its output goes to ``log``."""
    python_path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path} | variables
    with (directory / "log").open("w") as log:
        command = [sys.executable, *" ".join(arguments).split()]
        process = subprocess.Popen(
            command, cwd=directory, env=environment, start_new_session=True, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def read_returns(study_directory):
    """Return the curves of a study's report, by (arm, seed, step)."""
    return pd.read_csv(study_directory / "report/curves.csv").set_index(["algo", "seed", "step"])["return"].to_dict()


def read_runs(study_directory):
    return pd.read_csv(study_directory / "report/runs.csv", keep_default_na=False)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
