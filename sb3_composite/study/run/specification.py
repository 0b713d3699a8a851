"""What the launcher tells a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sb3_composite.study.storage import RunRecord, describe_run_settings


@dataclass(frozen=True)
class Run:
    """One arm on one task with one seed."""

    label: str
    algorithm: str
    env: str
    seed: int
    directory: Path
    hyperparams: dict[str, Any]
    n_timesteps: int
    eval_freq: int
    eval_episodes: int
    gym_packages: list[str]
    #: Whether the finished run keeps a checkpoint, from which a larger budget continues.
    keeps_checkpoint: bool = True
    tensorboard_directory: Path | None = None

    def __str__(self) -> str:
        return f"{self.label} on {self.env}, seed {self.seed}"

    def describe_settings(self) -> dict[str, Any]:
        protocol = self.env, self.seed, self.eval_freq, self.eval_episodes
        return describe_run_settings(self.algorithm, *protocol, self.hyperparams)

    def is_finished(self) -> bool:
        return RunRecord.read(self.directory).is_finished(self.n_timesteps)


#: The runs of one worker: a single run, or seeds that are trained together.
Job = list[Run]


@dataclass(frozen=True)
class Resources:
    """How a job is executed. These values may change while a study is under way."""

    device: str = "auto"
    cores: int = 1
    checkpoint_seconds: float = 120.0
