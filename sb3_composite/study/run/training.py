"""A run's life cycle in its directory: started or continued, then finished, interrupted or failed."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_composite.common import checkpoint
from sb3_composite.common.algorithm import MultiStepTD3
from sb3_composite.common.callbacks import ResumableCheckpointCallback
from sb3_composite.errors import DivergenceError, InputError
from sb3_composite.files import remove_partial_files, write_text
from sb3_composite.study.run.evaluation import CurveCallback, create_history
from sb3_composite.study.run.manager import RunManager
from sb3_composite.study.run.provenance import describe_hardware, describe_versions
from sb3_composite.study.run.specification import Resources, Run
from sb3_composite.study.run.stock_episode import StockEpisodeCallback
from sb3_composite.study.storage import HISTORY_ATTRIBUTE, RunRecord, check_run_settings

DAMAGED_CHECKPOINT_FILE = "damaged_checkpoint.zip"
ERROR_FILE = "error.txt"


class AlreadyFinishedError(Exception):
    """Another worker finished the run while this one waited for its lock."""


def read_checkpoint_header(run: Run) -> dict[str, Any] | None:
    """Return the plain attributes of the model in the run's checkpoint. A damaged checkpoint is renamed."""
    try:
        return checkpoint.read_checkpoint_header(run.directory)
    except InputError:
        (run.directory / checkpoint.FILE_NAME).replace(run.directory / DAMAGED_CHECKPOINT_FILE)
        print(f"{run} restarts from step 0: its checkpoint is damaged ({DAMAGED_CHECKPOINT_FILE}).", file=sys.stderr)
        return None


def _archive_monitor_files(directory: Path, checkpoint_time: float) -> None:
    """Keep the episodes that were logged up to the checkpoint, since a new ``Monitor`` overwrites its file."""
    for path in list(directory.glob("*.monitor.csv")):
        lines = path.read_text().splitlines(keepends=True)
        start = json.loads(lines[0][1:])["t_start"] if len(lines) > 2 else 0.0
        rows = [row for row in lines[2:] if row.endswith("\n") and start + float(row.split(",")[2]) <= checkpoint_time]
        archive_path = path.with_name(f"{path.name.split('.')[0]}.{start:.3f}.monitor.csv")
        if rows:
            write_text(archive_path, "".join(lines[:2] + rows))
        elif path == archive_path:
            path.unlink()


class ActiveRun:
    """A run's model and callbacks, new or from its checkpoint."""

    def __init__(self, run: Run, device: str, record: RunRecord, counts_cpu: bool) -> None:
        self.run = run
        remove_partial_files(run.directory)
        header = read_checkpoint_header(run)
        history = header[HISTORY_ATTRIBUTE] if header else create_history()
        check_run_settings(run.directory, history.setdefault("settings", record.settings), record.settings)
        _archive_monitor_files(run.directory, history["time"])
        manager = RunManager(run, device)
        self.model = manager.build_model()
        if header:
            assert self.model.env is not None
            self.model = checkpoint.load_checkpoint(type(self.model), run.directory, self.model.env, device=device)
        setattr(self.model, HISTORY_ATTRIBUTE, history)
        if run.tensorboard_directory is not None:
            self.model.set_logger(configure(str(run.tensorboard_directory), ["tensorboard"]))
        self.curve_callback = CurveCallback(manager, record, history, counts_cpu)
        self.callbacks: list[BaseCallback] = [*manager.callbacks, self.curve_callback]
        self.stock_episode: StockEpisodeCallback | None = None
        if isinstance(self.model, OffPolicyAlgorithm | OnPolicyAlgorithm) and not isinstance(self.model, MultiStepTD3):
            self.stock_episode = StockEpisodeCallback(self.model)
            self.callbacks.insert(0, self.stock_episode)
        self.remaining_steps = max(run.n_timesteps - self.model.num_timesteps, 0)

    def save_checkpoint(self) -> None:
        self.curve_callback.read_clocks()
        with self.stock_episode.attach_state() if self.stock_episode else nullcontext():
            checkpoint.save_checkpoint(self.model, self.run.directory)
        self.curve_callback.write_record()

    def close(self) -> None:
        assert self.model.env is not None
        self.model.env.close()
        self.curve_callback.eval_env.close()
        if self.run.tensorboard_directory is not None:
            self.model.logger.close()


@contextmanager
def _lock_run(run: Run) -> Iterator[None]:
    run.directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.directory / ".lock")
    try:
        acquired = lock.acquire(timeout=0)
    except Timeout:  # The worker of a killed launcher saves a checkpoint before it releases the lock.
        print(f"{run} waits for another process to release {lock.lock_file}.", file=sys.stderr)
        acquired = lock.acquire()
    with acquired:
        yield


@contextmanager
def _detect_divergence(active: ActiveRun) -> Iterator[None]:
    """Report an error as divergence if the weights are not finite. Stock algorithms do not check them."""
    try:
        yield
    except Exception as error:
        parameters = active.model.policy.parameters()
        if isinstance(error, DivergenceError) or all(parameter.isfinite().all() for parameter in parameters):
            raise
        raise DivergenceError(f"The weights are not finite at step {active.model.num_timesteps}.") from error


@contextmanager
def open_run(
    run: Run, device: str, together: int = 1, hardware: str | None = None, counts_cpu: bool = True
) -> Iterator[ActiveRun]:
    """Lock a run for the duration of the block, and record how it ended. An error is recorded and then raised.

    :param hardware: What the run is trained on, where that is not the model's ``device``.
    """
    with _lock_run(run), ExitStack() as cleanup:
        record = RunRecord.read(run.directory)
        if record.is_finished(run.n_timesteps):
            raise AlreadyFinishedError
        record.state, record.error, record.together = "partial", "", together
        record.settings = run.describe_settings()
        try:
            active = ActiveRun(run, device, record, counts_cpu)
            cleanup.callback(active.close)
            record.hardware, record.versions = hardware or describe_hardware(active.model.device), describe_versions()
            with _detect_divergence(active):
                yield active
            if active.model.num_timesteps < run.n_timesteps:
                record.error = f"A callback stopped it at step {active.model.num_timesteps}."
                active.curve_callback.write_record()
                return
            if run.keeps_checkpoint:
                active.save_checkpoint()
            active.curve_callback.save_final_model()
            record.state = "finished"
            active.curve_callback.write_record()
        except Exception as error:
            record_failure(run, error, record)
            raise
        (run.directory / ERROR_FILE).unlink(missing_ok=True)
        if not run.keeps_checkpoint:
            delete_checkpoint(run.directory)


def delete_checkpoint(run_directory: Path) -> None:
    (run_directory / checkpoint.FILE_NAME).unlink(missing_ok=True)


def record_failure(run: Run, error: BaseException, record: RunRecord | None = None) -> None:
    record = record or RunRecord.read(run.directory)
    if record.state in ("finished", "failed"):
        return
    record.state, record.error = "failed", f"{type(error).__name__}: {' '.join(str(error).split())}"[:500]
    try:
        record.write(run.directory)
        write_text(run.directory / ERROR_FILE, "".join(traceback.format_exception(error)))
    except OSError as write_error:
        print(f"{run} failed with {record.error}, which cannot be recorded: {write_error}", file=sys.stderr)


class _RunCheckpointCallback(ResumableCheckpointCallback):
    def __init__(self, active: ActiveRun, seconds: float) -> None:
        super().__init__(active.run.directory, save_seconds=seconds)
        self.active = active

    def _write(self) -> None:
        if self.model.num_timesteps < self.active.run.n_timesteps:  # open_run saves the last one.
            self.active.save_checkpoint()


def train_alone(run: Run, resources: Resources) -> None:
    with open_run(run, resources.device) as active:
        callbacks = [*active.callbacks, _RunCheckpointCallback(active, resources.checkpoint_seconds)]
        options: dict[str, Any] = {"log_interval": None} if run.tensorboard_directory is None else {}
        assert active.model.env is not None
        with active.stock_episode.episode.record_resets(active.model.env) if active.stock_episode else nullcontext():
            active.model.learn(active.remaining_steps, callbacks, reset_num_timesteps=False, **options)
