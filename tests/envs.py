"""Small envs and a features extractor. Importing this module registers the envs that subprocesses ask for."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


def box(*shape, dtype=np.float32):
    return spaces.Box(-1, 1, shape, dtype)


class Random(gym.Env):
    """Observes samples of any space, ten to an episode. ``fault`` is (step, "reward" or "observation", value)."""

    def __init__(self, observation_space=None, action_space=None, scale=1.0, fault=None):
        self.observation_space = observation_space or box(3)
        self.action_space = action_space or box(2)
        self.scale, self.fault, self.steps, self.actions = scale, fault, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        self.actions.append(np.array(action))
        output = {"observation": self._observe(), "reward": self.scale * (1.0 - float(np.mean(np.square(action))))}
        if self.fault and self.fault[0] == self.steps:
            output[self.fault[1]] = output[self.fault[1]] * 0 + self.fault[2]
        return output["observation"], output["reward"], self.time == 10, False, {}


class Ring(gym.Env):
    """Walks through one-hot states whatever the action, and pays REWARDS[state].

    If it ``ends``, the last state terminates. If not, it leads to the first, and a time limit cuts the episode off.
    """

    REWARDS = (1.0, -0.5, 0.25, 0.75)
    observation_space, action_space = spaces.Box(0, 1, (4,)), box(1)

    def __init__(self, ends):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.eye(4, dtype=np.float32)[0], {}

    def step(self, action):
        reward, self.time = self.REWARDS[self.time % 4], self.time + 1
        return np.eye(4, dtype=np.float32)[self.time % 4], reward, self.ends and self.time == 4, self.time == 6, {}


class Counter(gym.Env):
    """Observes the step number and the last action, pays the step number, and times out after ``length`` steps.

    :param reuses_array: Write every observation into the same array.
    """

    action_space = box(1)

    def __init__(self, is_dict=False, length=10, reuses_array=False):
        space = spaces.Box(-1, length, (2,))
        self.observation_space = spaces.Dict(x=space) if is_dict else space
        self.is_dict, self.length, self.reuses_array = is_dict, length, reuses_array
        self.state, self.actions = np.zeros(2, np.float32), []

    def _observe(self):
        observation = self.state if self.reuses_array else self.state.copy()
        return {"x": observation} if self.is_dict else observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0
        return self._observe(), {}

    def step(self, action):
        self.actions.append(action.item())
        self.state[:] = self.state[0] + 1, action.item()
        return self._observe(), float(self.state[0]), False, bool(self.state[0] == self.length), {}


def make_goal_env():
    env = BitFlippingEnv(3, continuous=True, max_steps=5)
    space = spaces.Dict({key: box(3) for key in env.observation_space.spaces})
    return gym.wrappers.TransformObservation(env, lambda obs: {key: np.float32(obs[key]) for key in obs}, space)


class Reach(gym.Env):
    """Steers a point to a random goal in the plane, for a reward of 0 within 0.1 of it and -1 elsewhere."""

    observation_space = spaces.Dict(observation=box(2), achieved_goal=box(2), desired_goal=box(2))
    action_space = box(2)

    def __init__(self, length=20):
        self.length = length

    def _observe(self):
        position = np.float32(self.position)
        return {"observation": position, "achieved_goal": position.copy(), "desired_goal": np.float32(self.goal)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.position, self.goal), self.time = self.np_random.uniform(-1, 1, (2, 2)), 0
        return self._observe(), {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.float32(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1)

    def step(self, action):
        self.position, self.time = np.clip(self.position + 0.15 * action, -1, 1), self.time + 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._observe(), reward, False, self.time == self.length, {"is_success": reward == 0}


class Noisy(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))

    def forward(self, observations):
        return self.net(observations)


gym.register("Matrix-v0", Random, kwargs={"action_space": box(2, 3)})
gym.register("Reach-v0", Reach)
gym.register("Random-v0", Random)
