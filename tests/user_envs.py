"""Environments as users write them, good and bad."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from distrl.envs.families.mountain_car import MountainCar


class Counting(MountainCar):
    """Appends a byte to the file `tally` at each step, in whichever process it runs."""

    def __init__(self, tally, **physics):
        super().__init__(**physics)
        self.tally = Path(tally)

    def step(self, action):
        with self.tally.open("a") as file:
            file.write(".")
        return super().step(action)


class Pointless(gym.Env):
    """No action changes the reward, so no policy beats random."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(size=2), 0
        return self.state, {}

    def step(self, action):
        self.state, self.age = 0.9 * self.state + 0.1 * action, self.age + 1
        return self.state, 0.0, False, self.age >= 30, {}


class Chatty(Pointless):
    def step(self, action):
        print("debugging output")
        return super().step(action)


class Wordy(Pointless):
    observation_space = gym.spaces.Text(5)


class Faulty(Pointless):
    """Misbehaves at the `after`-th step of its life."""

    def __init__(self, fault, after=7):
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left <= 0:
            if self.fault == "raise":
                raise RuntimeError("the belt snapped")
            observation = {"nan": np.array([0, np.nan]), "shape": np.zeros(3)}.get(
                self.fault, observation
            )
            reward = np.inf if self.fault == "reward" else reward
        return observation, reward, *rest
