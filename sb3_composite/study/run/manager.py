"""Builds a run's model and envs with the zoo's own ``ExperimentManager``."""

import argparse
import contextlib
import copy
import importlib
import io
import tempfile
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed

from sb3_composite.study.run import validation
from sb3_composite.study.run.specification import Run
from sb3_composite.zoo import register

register()


@contextlib.contextmanager
def suppress_zoo_output() -> Iterator[None]:
    """Discard what the zoo prints, and Gymnasium's advice to leave the v4 tasks, which would repeat for every run."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")
        yield


class RunManager(ExperimentManager):
    """Uses the run's directory and hyperparameters, both of which were resolved when the study was planned."""

    def __init__(self, run: Run, device: str) -> None:
        for package in run.gym_packages:
            importlib.import_module(package)
        # The zoo would give a file's env_kwargs to the training env alone.
        env_kwargs = run.hyperparams.get("env_kwargs")
        args = argparse.Namespace(algo=run.algorithm, env=run.env, seed=run.seed, env_kwargs=env_kwargs)
        log_directory = str(run.directory.parents[1])
        options: dict[str, Any] = {"eval_freq": -1, "seed": run.seed, "verbose": 0, "device": device}
        super().__init__(args, run.algorithm, run.env, log_directory, env_kwargs=env_kwargs, **options)
        self.run = run
        self.save_path, self.params_path = str(run.directory), str(run.directory / self.env_name)

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = self.run.hyperparams | {"n_timesteps": self.run.n_timesteps}
        return copy.deepcopy(entry), OrderedDict(sorted(entry.items()))

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        validation.check_ranges(hyperparams.get("preset", {}) | hyperparams)
        result = super()._preprocess_hyperparams(hyperparams)
        validation.check_constructor_arguments(result[0], ALGOS[self.algo])
        return result

    def build_model(self) -> BaseAlgorithm:
        set_random_seed(self.run.seed)
        with suppress_zoo_output():
            result = self.setup_experiment()
        assert result is not None
        return result[0]


@contextlib.contextmanager
def open_template_model(run: Run, device: str) -> Iterator[BaseAlgorithm]:
    """Build the run's model outside the study's directory, and close its env after the block."""
    with tempfile.TemporaryDirectory() as directory:
        model = RunManager(replace(run, directory=Path(directory, run.algorithm, "template")), device).build_model()
        assert model.env is not None
        with contextlib.closing(model.env):
            yield model


def build_template_model(run: Run, device: str) -> BaseAlgorithm:
    """Return the run's model with its env closed."""
    with open_template_model(run, device) as model:
        return model
