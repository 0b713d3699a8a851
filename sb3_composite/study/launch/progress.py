"""Shows how far the runs are: a bar on a terminal, and a line a minute elsewhere."""

import time
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from sb3_composite.study.run.specification import Run
from sb3_composite.study.storage import RunRecord

LOG_SECONDS = 60
#: A run whose step count has not changed for this long is named.
STALL_SECONDS = 600


class ProgressDisplay:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        self.bar = Progress(*columns, console=self.console, speed_estimate_period=600, transient=True)
        self._task_id = self.bar.add_task("", total=0)
        self._steps: dict[Path, int] = {}
        #: When the step count of each run last changed, for runs that have started.
        self._change_times: dict[Path, float] = {}
        self._total_steps = self._completed_steps = self._run_count = self._ended_count = 0
        self._log_time = time.monotonic()

    def add_run(self, run: Run) -> None:
        self._steps[run.directory] = RunRecord.read(run.directory).steps
        self._total_steps += run.n_timesteps - self._steps[run.directory]
        self._run_count += 1

    def end_run(self, run: Run) -> None:
        self._completed_steps += run.n_timesteps - self._steps.pop(run.directory)
        self._change_times.pop(run.directory, None)
        self._ended_count += 1

    def update(self, active_runs: list[Run]) -> None:
        now = time.monotonic()
        for run in active_runs:
            record = RunRecord.read(run.directory)
            if record.state == "partial":
                self._change_times.setdefault(run.directory, now)
            if record.steps != self._steps[run.directory]:
                self._completed_steps += record.steps - self._steps[run.directory]
                self._steps[run.directory], self._change_times[run.directory] = record.steps, now
            elif now - self._change_times.get(run.directory, now) > STALL_SECONDS:
                self.console.print(f"Waiting for {run}, which has been at step {record.steps} for {STALL_SECONDS} s.")
                self._change_times[run.directory] = now
        description = f"{self._ended_count}/{self._run_count} runs"
        self.bar.update(
            self._task_id, total=self._total_steps, completed=self._completed_steps, description=description
        )
        if not self.console.is_terminal and now - self._log_time > LOG_SECONDS:
            task, self._log_time = self.bar.tasks[0], now
            minutes = (task.time_remaining or 0) / 60
            self.console.print(f"{task.percentage:.0f}% of the queued steps, about {minutes:.0f} min left")
