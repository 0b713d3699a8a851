"""A study's directory: ``plan.json``, and a ``run.json`` in each run's zoo directory."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sb3_composite.errors import InputError, check_format
from sb3_composite.files import write_text
from sb3_composite.study.zoo_config import read_zoo_config

STUDY_FORMAT = 1
PLAN_FILE = "plan.json"
RECORD_FILE = "run.json"
REPORT_DIRECTORY = "report"
#: The attribute of a study's models that holds their evaluations and settings.
HISTORY_ATTRIBUTE = "study_history"
#: The settings that all runs of a study share.
BUDGET_KEYS = ("n_timesteps", "eval_freq", "eval_episodes")
#: Matches the recorded error of a run that diverged. The second form is PyTorch's, for a distribution of NaNs.
DIVERGENCE_PATTERN = re.compile(r"DivergenceError|ValueError: Expected parameter (?:loc|scale|logits|probs) ")


def read_json(path: Path) -> dict[str, Any]:
    """Read a versioned JSON file, without its ``format_version``."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
    if not isinstance(content, dict) or type(content.get("format_version")) is not int:
        raise DamagedFileError(f"{path} has no integer format_version. Restore it from a copy.")
    check_format(path, content.pop("format_version"), STUDY_FORMAT)
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": STUDY_FORMAT, **content}, indent=1) + "\n")


class DamagedFileError(InputError):
    """A JSON file of a study cannot be parsed."""


def to_json_value(value: Any) -> Any:
    """Convert settings to what JSON stores. An object from a Python file becomes its ``repr`` without the address."""
    return json.loads(json.dumps(value, default=lambda item: re.sub(r" at 0x\w+", "", repr(item))))


class Difference(NamedTuple):
    key: str
    first: Any
    second: Any


def find_difference(first: dict[str, Any], second: dict[str, Any]) -> Difference | None:
    """Return the first setting that differs, with a dotted key inside nested mappings."""
    for key in sorted({*first, *second}, key=str):
        values = first.get(key, "unset"), second.get(key, "unset")
        if all(isinstance(value, dict) for value in values):
            if nested := find_difference(*values):
                return nested._replace(key=f"{key}.{nested.key}")
        elif values[0] != values[1]:
            return Difference(key, *values)
    return None


def read_plan(study_directory: Path) -> dict[str, Any] | None:
    path = study_directory / PLAN_FILE
    return read_json(path) if path.exists() else None


def get_evaluation_steps(n_timesteps: int, eval_freq: int) -> list[int]:
    return [*range(0, n_timesteps, eval_freq), n_timesteps]


def get_run_directory(study_directory: Path, label: str, algorithm: str, env: str, seed: int) -> Path:
    """The zoo's layout, with the seed plus one as the run's id. A labelled arm has a log directory of its own."""
    log_directory = study_directory if label == algorithm else study_directory / "arms" / label
    return log_directory / algorithm / f"{env.replace('/', '-')}_{seed + 1}"


class RunKey(NamedTuple):
    algo: str  #: The arm's label, under the name of its CSV column.
    env: str
    seed: int

    def __str__(self) -> str:
        return f"{self.algo} on {self.env}, seed {self.seed}"


def iterate_planned_runs(plan: dict[str, Any]) -> Iterator[RunKey]:
    """Yield every combination of arm, task and seed. In a merged study, an arm lists its own seeds by task."""
    for label, arm in plan["arms"].items():
        for env in plan["envs"]:
            for seed in sorted(arm["seeds"].get(env, []) if "seeds" in arm else plan["seeds"]):
                yield RunKey(label, env, seed)


def describe_run_settings(
    algorithm: str, env: str, seed: int, eval_freq: int, eval_episodes: int, hyperparams: dict[str, Any]
) -> dict[str, Any]:
    """Return all that determines a run's curve. The budget is left out, because a run can be extended."""
    protocol = {"env": env, "seed": seed, "eval_freq": eval_freq, "eval_episodes": eval_episodes}
    return {"algorithm": algorithm, **protocol, **to_json_value(hyperparams)}


def check_run_settings(directory: Path, actual: dict[str, Any], expected: dict[str, Any]) -> None:
    if difference := find_difference(actual, expected):
        raise InputError(
            f"The run in {directory} was trained with {difference.key}={difference.first!r}, but the study has "
            f"{difference.second!r}. Move that directory out of the study."
        )


@dataclass
class RunRecord:
    """The content of ``run.json``. ``state`` is ``finished`` only once the final model has been saved."""

    state: str = "missing"
    steps: int = 0
    together: int = 1
    hardware: str = ""
    versions: str = ""
    error: str = ""
    #: Every evaluation, including those at the end of an earlier budget.
    curve: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> "RunRecord":
        try:
            return cls(**read_json(directory / RECORD_FILE))
        except FileNotFoundError:
            return cls()
        except (DamagedFileError, TypeError):
            return cls._recover(directory)

    @classmethod
    def _recover(cls, directory: Path) -> "RunRecord":
        """Rebuild a damaged record from the final model. Without one, the run continues from its checkpoint."""
        try:
            with zipfile.ZipFile(directory / f"{_get_env_name(directory)}.zip") as archive:
                history = json.loads(archive.read("data"))[HISTORY_ATTRIBUTE]
        except (OSError, zipfile.BadZipFile, zlib.error, KeyError):
            return cls("partial", error=f"{RECORD_FILE} is damaged.")
        return cls(
            "finished", history["curve"][-1]["step"], curve=history["curve"], settings=history.get("settings", {})
        )

    def write(self, directory: Path) -> None:
        write_json(directory / RECORD_FILE, asdict(self))

    def is_finished(self, n_timesteps: int) -> bool:
        return self.state == "finished" and any(point["step"] == n_timesteps for point in self.curve)

    def has_diverged(self) -> bool:
        return self.state == "failed" and bool(DIVERGENCE_PATTERN.match(self.error))


def _get_env_name(run_directory: Path) -> str:
    return run_directory.name.rpartition("_")[0]


def locate_run(study_directory: Path, plan: dict[str, Any], key: RunKey) -> Path:
    return get_run_directory(study_directory, key.algo, plan["arms"][key.algo]["algorithm"], key.env, key.seed)


def read_planned_record(study_directory: Path, plan: dict[str, Any], key: RunKey) -> RunRecord:
    """Read a run's record, and refuse a run that was trained with other settings than the plan's."""
    directory, arm = locate_run(study_directory, plan, key), plan["arms"][key.algo]
    record = RunRecord.read(directory)
    if not record.curve:
        return record
    protocol = key.env, key.seed, plan["eval_freq"], plan["eval_episodes"]
    expected = describe_run_settings(arm["algorithm"], *protocol, arm["hyperparams"].get(key.env, {}))
    actual, config_path = record.settings, directory / _get_env_name(directory) / "config.yml"
    if not actual:  # A record of an earlier release: the numbers in the zoo's config.yml can still be compared.
        config = read_zoo_config(config_path) if config_path.exists() else {}
        actual = expected | {name: value for name, value in config.items() if isinstance(value, int | float)}
        actual.pop("n_timesteps", None)
    check_run_settings(directory, actual, expected)
    return record
