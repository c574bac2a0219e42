"""The tasks of this folder's library and runs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sleds(gym.Env):
    """Masses on rails, each with a motor of its own, to be brought to rest at zero."""

    def __init__(self, count, gain=1.0):
        self.count, self.gain = count, gain
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 * count,), np.float64)
        self.action_space = spaces.Box(-1.0, 2.0, (count,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-1, 1, (2, self.count)), 0
        return self.state.flatten(), {}

    def step(self, action):
        self.state[1] = 0.9 * self.state[1] + 0.2 * self.gain * np.asarray(action)
        self.state[0] += 0.1 * self.state[1]
        self.age += 1
        return self.state.flatten(), -np.sum(self.state[0] ** 2), False, self.age >= 40, {}


class Geared(gym.Wrapper):
    """One sled behind Dict spaces, with a gear, a throttle and a whole-numbered brake."""

    def __init__(self, gain=1.0):
        super().__init__(Sleds(1, gain))
        self.observation_space = spaces.Dict(
            sled=self.env.observation_space, side=spaces.Discrete(2, start=3)
        )
        self.action_space = spaces.Dict(
            gear=spaces.Discrete(2, start=1),
            throttle=spaces.Box(-1.0, 1.0, (1,)),
            brake=spaces.Box(0, 9, (1,), np.int64),
        )

    def seen(self, observation):
        return {"sled": observation, "side": 3 + int(observation[0] > 0)}

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.seen(observation), info

    def step(self, action):
        assert action in self.action_space
        push = action["gear"] * action["throttle"] - 0.05 * action["brake"] * self.env.state[1]
        observation, *rest = self.env.step(push)
        return self.seen(observation), *rest
