"""Observation normalizers as SB3 features extractors. A saved actor holds ``Standardizer`` under this module's name."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_composite.errors import InputError
from sb3_composite.networks.normalizers import ObservationNormalizer


class Standardizer(ObservationNormalizer):
    """Takes the place of ``FlattenExtractor`` for a ``Box``."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(spaces.flatdim(space))

    @property
    def features_dim(self) -> int:
        return len(self.moments.mean)


class DictStandardizer(nn.ModuleDict):
    """A ``Standardizer`` for each ``Box`` of a ``Dict`` that is not an image."""

    def __init__(self, space: spaces.Dict) -> None:
        standardizers = {key: Standardizer(space[key]) for key in _list_vector_keys(space)}
        # HER trains on achieved goals in place of desired ones, so the two need the same statistics.
        if {"achieved_goal", "desired_goal"} <= standardizers.keys() and (
            space["achieved_goal"].shape == space["desired_goal"].shape
        ):
            standardizers["desired_goal"] = standardizers["achieved_goal"]
        super().__init__(standardizers)


def _is_vector_space(space: spaces.Space, normalized_image: bool = False) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space, normalized_image=normalized_image)


def _list_vector_keys(space: spaces.Dict) -> list[str]:
    """``CombinedExtractor`` may treat any entry with three axes as an image."""
    return [key for key, part in space.items() if _is_vector_space(part, normalized_image=True)]


def can_standardize(space: spaces.Space, extractor_class: type[BaseFeaturesExtractor]) -> bool:
    if isinstance(space, spaces.Dict):
        return extractor_class is CombinedExtractor and bool(_list_vector_keys(space))
    return extractor_class is FlattenExtractor and _is_vector_space(space)


def make_standardizer(space: spaces.Space, extractor_class: type[BaseFeaturesExtractor]) -> Any:
    if not can_standardize(space, extractor_class):
        raise InputError(
            "normalize_observations needs a Box that is not an image, or a Dict with one, and the policy's default "
            f"features extractor, not {space} with {extractor_class.__name__}. Use VecNormalize."
        )
    return DictStandardizer(space) if isinstance(space, spaces.Dict) else Standardizer(space)
