"""Resolves an arm's hyperparameters on a task to values that no later change of a file or preset can alter."""

import argparse
import importlib
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager

from sb3_composite.errors import InputError
from sb3_composite.presets import get_preset
from sb3_composite.study.plan.settings import PLAIN_TD3, Arm
from sb3_composite.study.run.manager import suppress_zoo_output
from sb3_composite.study.storage import to_json_value
from sb3_composite.study.yaml_input import check_mapping, read_yaml
from sb3_composite.zoo import ALGORITHMS, hyperparams

#: Constructor arguments that the launcher sets, and what to do instead.
_RESERVED_ADVICE = {
    "env": "Use --envs.",
    "seed": "Use --seeds or --seed-list.",
    "device": "Use --device.",
    "tensorboard_log": "Use --tensorboard-log.",
    "verbose": "Remove it; --tensorboard-log records the training logs.",
}


@dataclass(frozen=True)
class ResolvedEntry:
    hyperparams: dict[str, Any]
    #: Whether the hyperparameter file has no entry for the task, so that its ``default`` entry applies.
    is_untuned: bool
    #: What the user stated, which tells a change of theirs from a change of the installed defaults. It is None for an
    #: arm that an earlier release planned.
    source: dict[str, Any] | None


def _read_conf_file(conf_file: str) -> dict[str, Any]:
    """Return the entries by task, from any of the three forms that the zoo's ``--conf-file`` takes."""
    if conf_file.endswith((".yml", ".yaml")):
        return check_mapping(conf_file, read_yaml(Path(conf_file)))
    names = runpy.run_path(conf_file) if conf_file.endswith(".py") else vars(importlib.import_module(conf_file))
    return names["hyperparams"]


def _read_file_entry(arm: Arm, env: str, n_timesteps: int) -> tuple[dict[str, Any], bool]:
    """Return the task's entry as the zoo reads it, and whether it is the file's ``default``."""
    conf_file = arm.conf_file
    if conf_file == "paper":
        conf_file = str(hyperparams.FOLDER / "paper" / f"{arm.algorithm}.yml")
        if not Path(conf_file).is_file():
            raise InputError(
                f"The paper has no settings for {arm.algorithm}. Give conf_file to each other arm in a study file."
            )
    elif conf_file is None and arm.algorithm in ALGORITHMS:
        conf_file = str(hyperparams.FOLDER / f"{arm.algorithm}.yml")
    with suppress_zoo_output():
        options: dict[str, Any] = {"config": conf_file, "n_timesteps": n_timesteps}
        manager = ExperimentManager(argparse.Namespace(), arm.algorithm, env, "", **options)
        is_untuned = env not in _read_conf_file(manager.config) and not manager.is_atari(env)
        return manager.read_hyperparameters()[0], is_untuned


def finalize_entry(arm: Arm, entry: dict[str, Any]) -> dict[str, Any]:
    """Validate an entry, replace a preset's name by its values, and give ``plain_td3`` its single discount."""
    for key in entry.keys() & _RESERVED_ADVICE.keys():
        raise InputError(f"{key} is not a hyperparameter of a study. {_RESERVED_ADVICE[key]}")
    if "preset" in entry and arm.algorithm not in ALGORITHMS:
        raise InputError(f"{arm.algorithm} takes no preset. Pass --preset, which applies only to arms that take one.")
    entry = hyperparams.validate_hyperparams({"policy": "MlpPolicy"} | entry, ALGOS[arm.algorithm])
    entry.pop("n_timesteps", None)
    algorithm_name = ALGOS[arm.algorithm].__name__
    if "preset" in entry:
        entry["preset"] = get_preset(entry["preset"], algorithm_name)
    if arm.method == PLAIN_TD3:
        if "gammas" in arm.overrides:
            raise InputError(f"{PLAIN_TD3} has a single discount and takes no gammas. Set gamma, or use td3_delta.")
        gammas = entry.get("gammas") or [entry.get("preset", get_preset("paper", algorithm_name))["gamma"]]
        entry["gammas"] = [entry.get("gamma", gammas[-1])]
    return entry


def resolve_entry(arm: Arm, env: str, n_timesteps: int, stored_arm: dict[str, Any] | None) -> ResolvedEntry:
    """:param stored_arm: The arm in the plan of the study that is being continued."""
    file_entry, is_untuned = _read_file_entry(arm, env, n_timesteps)
    merged = hyperparams.merge_entries(file_entry, arm.overrides)
    has_user_file = arm.conf_file not in (None, "paper")
    source: Any = {"algo": arm.method, "conf_file": has_user_file or arm.conf_file, "overrides": arm.overrides}
    preset_name = merged["preset"] if isinstance(merged.get("preset"), str) else None
    source = to_json_value(source | {"preset": preset_name if has_user_file else None})
    entry = finalize_entry(arm, merged)
    if stored_arm is None or stored_arm["algorithm"] != arm.algorithm or env not in stored_arm["hyperparams"]:
        return ResolvedEntry(entry, is_untuned, source)

    stored_entry, stored_source = stored_arm["hyperparams"][env], stored_arm.get("sources", {}).get(env)
    given = {"conf_file": arm.conf_file is not None, "overrides": sorted(arm.overrides)}
    if stored_source is None and stored_arm.get("given", given) == given:
        # Earlier releases stored at most the names of the overrides, and an override replaced policy_kwargs whole.
        kept, source = finalize_entry(arm, (file_entry if has_user_file else stored_entry) | arm.overrides), None
    elif stored_source != source:
        return ResolvedEntry(entry, is_untuned, source)
    elif has_user_file:
        kept = finalize_entry(arm, merged | ({"preset": stored_entry["preset"]} if preset_name else {}))
    else:
        # The plan holds a Python object as text, so a value that is unchanged is taken from the new entry.
        kept = stored_entry | {
            key: entry[key] for key in stored_entry if to_json_value(entry).get(key, ...) == stored_entry[key]
        }
    if changed := sorted(key for key in {*kept, *entry} if kept.get(key, "unset") != entry.get(key, "unset")):
        print(f"{arm.label} on {env} keeps the {', '.join(changed)} that it was started with; the defaults differ now.")
    return ResolvedEntry(kept, env in stored_arm["untuned"], source)
