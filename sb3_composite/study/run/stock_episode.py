"""Lets a stock algorithm continue exactly from a checkpoint, as this package's algorithms do by themselves."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_composite.common.episode import EpisodeRecord

#: The model attributes that hold this callback's state while a checkpoint is saved or has just been loaded.
_EPISODE_ATTRIBUTE, _GENERATOR_ATTRIBUTE = "_episode", "_action_space_generator"


class StockEpisodeCallback(BaseCallback):
    """Records the unfinished episode, and restores what SB3's ``load`` and ``learn`` reset: the generator of the
    warm-up actions and the state of the action noise."""

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self.model = model
        restored_episode = vars(model).pop(_EPISODE_ATTRIBUTE, None)
        continues_episode = restored_episode is not None and model._last_obs is not None
        self.episode: EpisodeRecord = restored_episode if continues_episode else EpisodeRecord()
        self._restored_noise = copy.deepcopy(model.action_noise) if continues_episode else None
        if (generator_state := vars(model).pop(_GENERATOR_ATTRIBUTE, None)) is not None:
            model.action_space.np_random.bit_generator.state = generator_state

    def _on_training_start(self) -> None:
        if self._restored_noise is not None:
            self.model.action_noise = self._restored_noise

    def _on_step(self) -> bool:
        if not self.locals["dones"][0]:
            # On-policy algorithms clip the actions that they send to the env.
            self.episode.add_action(self.locals.get("clipped_actions", self.locals["actions"]).copy())
        return True

    @contextmanager
    def attach_state(self) -> Iterator[None]:
        """Attach the state for a checkpoint only, so that the run's other saved models load without this package."""
        generator_state = self.model.action_space.np_random.bit_generator.state
        vars(self.model).update({_EPISODE_ATTRIBUTE: self.episode, _GENERATOR_ATTRIBUTE: generator_state})
        try:
            yield
        finally:
            del vars(self.model)[_EPISODE_ATTRIBUTE], vars(self.model)[_GENERATOR_ATTRIBUTE]
