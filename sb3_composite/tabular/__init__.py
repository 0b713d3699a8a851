"""Tabular Composite Q-learning, its baselines and exact values (Section 5.1 of arXiv 1909.13518)."""

from sb3_composite.tabular.chain import ChainEnv
from sb3_composite.tabular.data import Transitions, collect
from sb3_composite.tabular.exact import ExactValues, exact_values
from sb3_composite.tabular.learners import (
    CompositeQLearning,
    ModelNStepQLearning,
    NStepQLearning,
    QLearning,
    ShiftedQLearning,
)

__all__ = [
    "ChainEnv",
    "CompositeQLearning",
    "ExactValues",
    "ModelNStepQLearning",
    "NStepQLearning",
    "QLearning",
    "ShiftedQLearning",
    "Transitions",
    "collect",
    "exact_values",
]
