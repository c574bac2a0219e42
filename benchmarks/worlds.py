"""Environments that only the benchmark needs: small variants, impostors and a disguise."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.acrobot import AcrobotEnv
from scipy.linalg import expm

import distrl.envs.families  # noqa: F401  (registers the shipped ids)


def make(env_id, **physics):
    return gym.make(env_id, disable_env_checker=True, **physics)


def family(name, **physics):
    return make(f"distrl/{name}-v0", **physics)


def acrobot():
    env = AcrobotEnv()
    env.LINK_MASS_2, env.dt = 1.3, 0.17
    return gym.wrappers.TimeLimit(env, 500)


class Linear(gym.Env):
    """A random linear system with a real task's size and kind of reward.

    `goal` is "stay" (1 a step near the origin), "leave" (-1 a step until far from it) or "cost".
    """

    def __init__(self, size, actions, goal, seed):
        rng = np.random.default_rng(seed)
        swirl = rng.normal(size=(size, size))
        growth = {"cost": -0.5, "stay": 0.1, "leave": -0.3}[goal]
        self.flow = expm(0.05 * (swirl - swirl.T + growth * np.eye(size)))
        self.pushes = np.outer(np.linspace(-1, 1, actions), 0.05 * rng.normal(size=size))
        self.goal, self.age = goal, 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = gym.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        width = 1.0 if self.goal == "cost" else 0.05
        self.state, self.age = self.np_random.uniform(-width, width, len(self.flow)), 0
        return self.state, {}

    def step(self, action):
        self.state, self.age = self.flow @ self.state + self.pushes[action], self.age + 1
        distance = self.state @ self.state / len(self.state)
        reward, limit = {"cost": (-distance, np.inf), "stay": (1, 0.1), "leave": (-1, 0.6)}[
            self.goal
        ]
        return self.state, reward, distance > limit, self.age >= 200, {}


class Rotated(gym.Wrapper):
    """The same task with its actions reversed, and its sensors mixed by a random rotation,
    rescaled by 0.1 to 10 and shifted."""

    def __init__(self, build, seed):
        super().__init__(build())
        rng, size = np.random.default_rng(seed), self.observation_space.shape[0]
        rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
        self._mixing = rotation / _spread(build)[:, None] * 10 ** rng.uniform(-1, 1, size)
        self._shift = rng.normal(size=size)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        return observation @ self._mixing + self._shift, info

    def step(self, action):
        observation, *rest = self.env.step(getattr(self.action_space, "n", 1) - 1 - action)
        return observation @ self._mixing + self._shift, *rest


@cache
def _spread(build):
    """Each sensor's standard deviation under random actions."""
    env = build()
    env.action_space.seed(0)
    observations = [env.reset(seed=0)[0]]
    for _ in range(2000):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return np.array(observations, dtype=float).std(0)
