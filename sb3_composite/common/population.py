"""Connects SB3 models to the population trainer."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch import nn

from sb3_composite.backends.selection import select_backend
from sb3_composite.backends.snapshot import has_custom_code
from sb3_composite.common.algorithm import MultiStepTD3
from sb3_composite.data.batch import RowLayout
from sb3_composite.data.buffers import PackedReplayBuffer
from sb3_composite.data.sampling import has_custom_sampling
from sb3_composite.training.exchange import PopulationBuffers, PopulationServer
from sb3_composite.training.optimizers import is_plain_adam
from sb3_composite.training.population import PopulationLearner

#: Layers that draw random numbers or depend on the training mode.
_STATEFUL_MODULES = (nn.Dropout.__module__, nn.BatchNorm1d.__module__, nn.InstanceNorm1d.__module__)


def get_vectorization_error(model: BaseAlgorithm) -> str | None:
    """Why agents like this model cannot be trained as one population, or None."""
    if not isinstance(model, MultiStepTD3):
        return "only composite_td3, td3_delta, mve_td3 and plain_td3 can be"
    policy, extractor = model.policy, model.policy.features_extractor_class
    stateful = [
        type(each) for each in policy.modules() if each.__module__ in _STATEFUL_MODULES or type(each) is nn.RReLU
    ]
    reasons = {
        "its observations are not a flat vector of floats": not PackedReplayBuffer.supports_space(
            model.observation_space
        ),
        f"features_extractor_class={extractor.__name__} cannot be vectorized": extractor is not FlattenExtractor,
        "its policy holds a custom class, which cannot be vectorized": has_custom_code(policy),
        f"the layer {stateful[0].__name__ if stateful else ''} cannot be vectorized": bool(stateful),
        "its optimizer is not the default Adam": not is_plain_adam(model.critic.optimizer),
        "its train_freq is not 1 step": model.train_freq != (1, TrainFrequencyUnit.STEP),
        "its replay buffer does its own sampling": has_custom_sampling(model.replay_buffer),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def make_population_buffers(template: MultiStepTD3, n_agents: int, is_shared: bool) -> PopulationBuffers:
    buffer = template.replay_buffer
    n_updates = template.n_envs if template.gradient_steps == -1 else max(template.gradient_steps, 1)
    return PopulationBuffers(
        template.policy,
        template.method.losses,
        RowLayout(buffer.obs_shape[0], buffer.action_dim),
        n_agents=n_agents,
        n_envs=template.n_envs,
        sample_shape=(n_updates, template.batch_size, template.get_window_length()),
        n_target_actions=template.n_target_actions,
        is_shared=is_shared,
    )


def make_population_server(template: MultiStepTD3, buffers: PopulationBuffers) -> PopulationServer:
    """Call this when every agent has joined ``buffers``. It takes over the template's networks."""
    backend = select_backend(template.policy, template.device, template.capture, compile=False, n_updates=0)
    learner = PopulationLearner(template.policy, template.method.losses, backend, buffers.state, template.precision)
    return PopulationServer(learner, buffers, [template.get_hyperparameters()] * buffers.n_agents)
