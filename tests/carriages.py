"""A carriage that is to be brought to 0, with several ways for an episode to end."""

import gymnasium as gym
import numpy as np


class Carriage(gym.Env):
    """A step pays `offset` less the distance. An end stop at 3.2 m trips, and pays `on_trip`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-10, 10, (1,), np.float32)

    def __init__(self, offset=-1.0, on_trip=0.0, told=False, length=100, own_seed=False):
        self.offset, self.on_trip, self.told = offset, on_trip, told
        self.length, self.own_seed = length, own_seed
        self.trips = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=1 if self.own_seed else seed)
        self.state, self.age = np.array([self.np_random.uniform(-3, 3), 0]), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state[1] += 0.05 * (0.8 * float(action[0]) - 0.2 * self.state[1])
        self.state[0] += 0.05 * self.state[1]
        self.age += 1
        tripped = bool(abs(self.state[0]) > 3.2)
        self.trips += tripped
        reward = self.on_trip if tripped else self.offset - abs(self.state[0])
        info = {"is_success": False} if self.told else {}
        return self.state.copy(), reward, tripped, self.age >= self.length, info


class Docks(Carriage):
    """Coming within 0.3 m ends the episode too, with the very reward of a trip."""

    def __init__(self, told=True):
        super().__init__(told=told)
        self.dockings = 0

    def step(self, action):
        observation, reward, tripped, truncated, info = super().step(action)
        docked = bool(abs(self.state[0]) < 0.3)
        self.dockings += docked
        info = {"is_success": np.bool_(docked)} if self.told else {}
        return observation, 0.0 if docked else reward, tripped or docked, truncated, info


def controller(observation):
    return np.clip([-20 * observation[0] - 6 * observation[1]], -10, 10)
