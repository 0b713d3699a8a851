"""Checkpoints, for any SB3 algorithm: SB3's zip with one more member that holds the rest of the run."""

import copy
import warnings
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_composite.common import migrations, storage
from sb3_composite.common.randomness import GlobalState, derive_seed
from sb3_composite.data.buffers import get_buffer_state, restore_buffer_state, truncate_open_episodes
from sb3_composite.errors import InputError, check_format
from sb3_composite.files import atomic_write

Algorithm = TypeVar("Algorithm", bound=BaseAlgorithm)

FILE_NAME = "checkpoint.zip"
CHECKPOINT_FORMAT = 2


def save_checkpoint(model: BaseAlgorithm, folder: str | Path) -> None:
    """Write ``folder/checkpoint.zip`` atomically. Call it between calls of ``learn`` or at the start of a rollout."""
    buffer, normalizer, env = getattr(model, "replay_buffer", None), model.get_vec_normalize_env(), model.get_env()
    episode = getattr(model, "_episode", None)
    state = {
        "buffer": None if buffer is None else get_buffer_state(buffer),
        "normalizer": None if normalizer is None else normalizer.__getstate__() | {"returns": normalizer.returns},
        "run": model.get_run_state() if hasattr(model, "get_run_state") else None,
        "globals": getattr(model, "_pending_globals", None) or GlobalState.read(model.device),
        "episode": None if episode is None or env is None else episode.make_snapshot(env),
    }
    with atomic_write(Path(folder) / FILE_NAME) as file:
        model.save(file)
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("checkpoint_version", str(CHECKPOINT_FORMAT))
            with archive.open("checkpoint.pkl", "w", force_zip64=True) as member:
                cloudpickle.dump(state, member)


def read_checkpoint_header(folder: Path) -> dict[str, Any] | None:
    """The model's plain attributes in a folder's checkpoint, if there is one."""
    return storage.read_header(folder / FILE_NAME) if (folder / FILE_NAME).exists() else None


def load_checkpoint(algorithm: type[Algorithm], folder: str | Path, env: GymEnv | str, **kwargs: Any) -> Algorithm:
    """Restore a run in a new env. Continue it with ``learn(remaining_steps, reset_num_timesteps=False)``.

    :param kwargs: As for ``load``, such as ``device``.
    """
    path = Path(folder) / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"There is no checkpoint in {folder}: {FILE_NAME} is missing.")
    n_envs = storage.read_header(path)["n_envs"]
    with zipfile.ZipFile(path) as archive:
        if "checkpoint.pkl" not in archive.namelist():
            raise InputError(f"{path} is a saved model, not a checkpoint. Open it with load().")
        version = int(archive.read("checkpoint_version"))
        check_format(path, version, CHECKPOINT_FORMAT)
        with archive.open("checkpoint.pkl") as member:
            state = migrations.upgrade_checkpoint_state(migrations.load(member), version)

    vec_env = algorithm._wrap_env(maybe_make_env(env, verbose=0))
    if vec_env.num_envs != n_envs:
        raise InputError(f"{path} was written with n_envs={n_envs} and cannot continue with {vec_env.num_envs} envs.")
    if state["normalizer"] is not None and unwrap_vec_normalize(vec_env) is None:
        vec_env = VecNormalize(vec_env)
    model = algorithm.load(path, vec_env, **kwargs)

    if state["buffer"] is not None:
        buffer = model.replay_buffer  # type: ignore[attr-defined]
        if buffer.buffer_size != state["buffer"]["buffer_size"]:
            raise InputError(f"buffer_size cannot change when {path} is continued: it holds that buffer.")
        restore_buffer_state(vars(buffer), state["buffer"])
    _restore_env(model, state)
    if state["run"] is None:
        state["globals"].write(model.device)
    else:
        model.set_run_state(state["run"], state["globals"])  # type: ignore[attr-defined]
    return model


def _restore_env(model: BaseAlgorithm, state: dict[str, Any]) -> None:
    """Restore ``VecNormalize`` and the episode under way; where the latter fails, arrange for a new one."""
    env, normalizer, episode = model.get_env(), model.get_vec_normalize_env(), state["episode"]
    assert env is not None
    if normalizer is not None:
        if state["normalizer"] is None:
            raise InputError("The checkpoint was trained without VecNormalize. Pass an env without it.")
        vars(normalizer).update(state["normalizer"], training=False)
    model._last_obs = None if episode is None else copy.deepcopy(episode.replay(env))
    if normalizer is not None:
        if model._last_obs is not None:
            model._last_original_obs = normalizer.get_original_obs()
        normalizer.training, normalizer.returns = state["normalizer"]["training"], state["normalizer"]["returns"]
    if model._last_obs is not None:
        vars(model)["_episode"] = episode
    elif model.num_timesteps > 0:
        if episode is not None:
            warnings.warn(
                "The unfinished episode could not be restored, so the run goes on with a new one.", stacklevel=2
            )
        if model.seed is not None:
            env.seed(derive_seed(model.seed, model.num_timesteps))
        if state["buffer"] is not None:
            truncate_open_episodes(model.replay_buffer)  # type: ignore[attr-defined]
