"""The callback that measures a run's learning curve."""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization

from sb3_composite.common.algorithm import MultiStepTD3
from sb3_composite.common.randomness import derive_seed, preserve_global_state
from sb3_composite.files import atomic_write
from sb3_composite.study.run.manager import RunManager, suppress_zoo_output
from sb3_composite.study.storage import RunRecord, get_evaluation_steps
from sb3_composite.zoo.scripts import BEST_STATISTICS_DIRECTORY

MAX_EVAL_ENVS = 10
PROGRESS_SECONDS = 2.0


def get_next_evaluation_step(last_step: int, eval_freq: int, n_timesteps: int) -> int:
    """Return the first step after ``last_step`` at which a run is evaluated.

    A rollout that overshoots the budget is evaluated too, since a larger budget could not repeat those steps.
    """
    periodic_step = (last_step // eval_freq + 1) * eval_freq
    return min(periodic_step, n_timesteps) if last_step < n_timesteps else periodic_step


def create_history() -> dict[str, Any]:
    """What a run has measured. It is an attribute of the model, so each checkpoint holds the matching state."""
    return {"curve": [], "returns": [], "lengths": [], "wall_seconds": 0.0, "cpu_seconds": 0.0, "time": 0.0}


class CurveCallback(BaseCallback):
    """Evaluates from initial states that depend on the seed and the step alone, so that all arms share them.

    It writes the zoo's ``evaluations.npz`` and ``best_model.zip``, and the run's record.

    :param counts_cpu: Whether this process's CPU time is the run's.
    """

    def __init__(self, manager: RunManager, record: RunRecord, history: dict[str, Any], counts_cpu: bool) -> None:
        super().__init__()
        self.manager, self.run, self.record, self.history = manager, manager.run, record, history
        self.counts_cpu = counts_cpu
        self.final_model_path = self.run.directory / f"{manager.env_name}.zip"
        history.setdefault("successes", [None] * len(history["curve"]))
        with suppress_zoo_output():
            self.eval_env = manager.create_envs(min(self.run.eval_episodes, MAX_EVAL_ENVS), eval_env=True)

    def _on_training_start(self) -> None:
        self._restart_clocks()
        if not self.history["curve"]:
            self._evaluate(0)
        steps = [point["step"] for point in self.history["curve"]]
        if steps[-1] > self.run.n_timesteps and self.run.n_timesteps not in steps:
            self._evaluate(self.run.n_timesteps)  # The new budget lies within the last rollout of the previous one.
        self._next_step = get_next_evaluation_step(max(steps), self.run.eval_freq, self.run.n_timesteps)
        self._evaluate_due_steps()
        self._write_evaluations()
        self.write_record()

    def _restart_clocks(self) -> None:
        self._wall_start, self._cpu_start = time.perf_counter(), time.process_time()

    def read_clocks(self) -> None:
        """Add the time since the last reading to the history."""
        self.history["wall_seconds"] += time.perf_counter() - self._wall_start
        self.history["cpu_seconds"] += time.process_time() - self._cpu_start
        self.history["time"] = time.time()
        self._restart_clocks()

    def _on_step(self) -> bool:
        self._evaluate_due_steps()
        if time.monotonic() - self._record_time > PROGRESS_SECONDS:
            self.write_record()
        return True

    def _evaluate_due_steps(self) -> None:
        while self.model.num_timesteps >= self._next_step:
            self.read_clocks()
            self._evaluate(self._next_step)
            self._next_step = get_next_evaluation_step(self._next_step, self.run.eval_freq, self.run.n_timesteps)
            self.write_record()

    def write_record(self) -> None:
        self.record.steps, self.record.curve = self.model.num_timesteps, self.history["curve"]
        self.record.write(self.run.directory)
        self._record_time = time.monotonic()

    def _run_episodes(self, step: int) -> tuple[Any, Any, list[bool] | None]:
        """Return the episodes' returns and lengths, and their ``is_success`` if the env reports it."""
        model, seed, outcomes = self.model, derive_seed(self.run.seed, step, 1), []

        def record_outcome(variables: dict[str, Any], _: dict[str, Any]) -> None:
            if variables["done"] and "episode" in variables["info"]:
                outcomes.append(variables["info"].get("is_success"))

        if model.get_vec_normalize_env() is not None:
            sync_envs_normalization(self.training_env, self.eval_env)
        self.eval_env.seed(seed)
        with preserve_global_state(model.device, seed):
            returns, lengths = evaluate_policy(
                model,
                self.eval_env,
                self.run.eval_episodes,
                self.manager.deterministic_eval,
                callback=record_outcome,
                return_episode_rewards=True,
            )
        reports_success = any(outcome is not None for outcome in outcomes)
        return returns, lengths, list(map(bool, outcomes)) if reports_success else None

    def _evaluate(self, step: int) -> None:
        model, history = self.model, self.history
        returns, lengths, successes = self._run_episodes(step)
        point: dict[str, Any] = {
            "step": step,
            "return": float(np.mean(returns)),
            "wall_seconds": round(history["wall_seconds"], 3),
            "cpu_seconds": round(history["cpu_seconds"], 3) if self.counts_cpu else None,
        }
        if successes is not None:
            point["success_rate"] = float(np.mean(successes))
        if isinstance(model, MultiStepTD3) and model._n_updates > 0:
            errors = {name: value for name, value in model.diagnostics().items() if name.startswith("td_error")}
            point |= {name: float(f"{value:.4g}") for name, value in errors.items()}
        is_best = all(point["return"] > earlier["return"] for earlier in history["curve"])
        for key, value in {"curve": point, "returns": returns, "lengths": lengths, "successes": successes}.items():
            history[key].append(value)
        self._write_evaluations()
        if is_best:
            self._save_best_model()
        if self.run.tensorboard_directory is not None:
            self.logger.record("eval/mean_reward", point["return"])
            self.logger.record("eval/mean_ep_length", float(np.mean(lengths)))
            if successes is not None:
                self.logger.record("eval/success_rate", point["success_rate"])
            self.logger.dump(step)
        self._restart_clocks()

    def _write_evaluations(self) -> None:
        history = self.history
        indices_by_step = {point["step"]: index for index, point in enumerate(history["curve"])}
        steps = [s for s in get_evaluation_steps(self.run.n_timesteps, self.run.eval_freq) if s in indices_by_step]
        columns = {"results": history["returns"], "ep_lengths": history["lengths"]}
        if any(history["successes"]):
            columns["successes"] = [row or [False] * self.run.eval_episodes for row in history["successes"]]
        arrays: dict[str, Any] = {name: [rows[indices_by_step[s]] for s in steps] for name, rows in columns.items()}
        with atomic_write(self.run.directory / "evaluations.npz") as file:
            np.savez(file, timesteps=steps, **arrays)

    def _save_best_model(self) -> None:
        """The zoo's layout has one ``vecnormalize.pkl``, which is the final model's. The best model gets a copy of
        that directory with its own statistics."""
        config_directory = Path(self.manager.params_path)
        statistics_directories = [] if self.final_model_path.exists() else [config_directory]
        if self.model.get_vec_normalize_env() is not None:
            best_directory = self.run.directory / BEST_STATISTICS_DIRECTORY / config_directory.name
            shutil.copytree(
                config_directory, best_directory, ignore=shutil.ignore_patterns("*.pkl"), dirs_exist_ok=True
            )
            statistics_directories.append(best_directory)
        self._save_model(self.run.directory / "best_model.zip", statistics_directories)

    def save_final_model(self) -> None:
        self._save_model(self.final_model_path, [Path(self.manager.params_path)])

    def _save_model(self, path: Path, statistics_directories: list[Path]) -> None:
        with atomic_write(path) as file:
            self.model.save(file)
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            for directory in statistics_directories:
                with atomic_write(directory / "vecnormalize.pkl") as file:
                    normalizer.save(file.name)
