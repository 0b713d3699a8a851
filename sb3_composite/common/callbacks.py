"""A callback that keeps a checkpoint up to date and leaves one when the process is told to stop."""

import signal
import threading
import time
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_composite.common import checks
from sb3_composite.common.checkpoint import save_checkpoint

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class ResumableCheckpointCallback(BaseCallback):
    """Save a checkpoint at intervals, at the end of ``learn``, and on SIGTERM or Ctrl-C. Works with any SB3 algorithm.

    After the checkpoint, Ctrl-C raises ``KeyboardInterrupt`` and SIGTERM ``SystemExit``, so that the code after
    ``learn`` never takes a partial run for a finished one. A second Ctrl-C stops at once.

    :param folder: Where ``checkpoint.zip`` goes. Each checkpoint replaces the last.
    :param save_freq: Save every this many steps, counted over all envs.
    :param save_seconds: Save when this many seconds have passed since the last checkpoint.
    """

    def __init__(
        self, folder: str | Path, save_freq: int | None = None, save_seconds: float | None = 300, verbose: int = 0
    ) -> None:
        super().__init__(verbose)
        self.folder = Path(folder)
        self.save_freq = checks.allow_none(checks.check_positive_int)("save_freq", save_freq)
        self.save_seconds = checks.allow_none(checks.check_non_negative)("save_seconds", save_seconds)
        self._handlers: dict[int, Any] = {}
        self._signal: int | None = None

    def _write(self) -> None:
        save_checkpoint(self.model, self.folder)

    def save(self) -> None:
        self._write()
        self._saved_step, self._saved_time = self.model.num_timesteps, time.monotonic()
        if self.verbose:
            print(f"Saved a checkpoint at step {self._saved_step} in {self.folder}")

    def _on_training_start(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._saved_step, self._saved_time, self._signal = self.model.num_timesteps, time.monotonic(), None
        if threading.current_thread() is threading.main_thread() and not self._handlers:
            heeded = [number for number in STOP_SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
            self._handlers = {number: signal.signal(number, self._on_signal) for number in heeded}

    def _on_rollout_start(self) -> None:
        # The one point at which the last transition is both stored and trained on.
        if self._signal is not None:
            self._save_and_stop()
        steps, every = self.model.num_timesteps, self.save_freq
        if (every is not None and steps // every > self._saved_step // every) or (
            self.save_seconds is not None and time.monotonic() - self._saved_time >= self.save_seconds
        ):
            self.save()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        # The zoo calls this once more after learn(), also after an error or a signal.
        if self._learn_calls():
            self.save()
            if self._signal is not None:
                self._stop()
        self._release_signals()

    def _learn_calls(self) -> set[str]:
        """The names of the functions under way, if this model is learning."""
        frames = [frame for frame, _ in traceback.walk_stack(None)]
        learning = any(f.f_code.co_name == "learn" and f.f_locals.get("self") is self.model for f in frames)
        return {frame.f_code.co_name for frame in frames} if learning else set()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        calls = self._learn_calls()
        if not calls or self._signal == number == signal.SIGINT:  # No calls: learn() has raised and told no callback.
            self._release_signals()
            signal.raise_signal(number)
            return
        self._signal = number
        # Env processes get the signal too, so the next rollout may never come.
        if isinstance(self.training_env.unwrapped, SubprocVecEnv) and not calls & {
            "train",
            "_store_transition",
            "save",
        }:
            self._save_and_stop()

    def _save_and_stop(self) -> None:
        self.save()
        self._stop()

    def _stop(self) -> None:
        self._release_signals()
        assert self._signal is not None
        raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    def _release_signals(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
