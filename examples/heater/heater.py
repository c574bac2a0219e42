"""A heated block, as a simulator and as a plant that speaks JSON lines on its standard streams."""

import json
import sys
from collections import deque

import gymnasium as gym
import numpy as np


class Heater(gym.Env):
    """Hold a block at a set temperature, in °C. The action is the heater's share of its power.

    A step costs the error in kelvin. At 90 °C a fuse blows, which ends the episode. No sensor
    shows the room's temperature, which is up to `draught` kelvin from 20 °C in each episode.
    """

    sensor_names = ("temperature", "setpoint")
    observation_space = gym.spaces.Box(0, 150, (2,), np.float32)
    action_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, power=8.0, loss=0.1, delay=0, noise=0.0, draught=0.0):
        self.power, self.loss, self.delay, self.noise = power, loss, delay, noise
        self.draught = draught

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.setpoint = self.np_random.uniform([30, 40], [45, 60])
        self.room = 20 + self.np_random.uniform(-self.draught, self.draught)
        self.on_the_way, self.age = deque([0.0] * self.delay), 0
        return self.observed(), {}

    def step(self, action):
        self.on_the_way.append(float(action[0]))
        heat = self.power * self.on_the_way.popleft()
        self.temperature += heat - self.loss * (self.temperature - self.room)
        self.age, blown = self.age + 1, bool(self.temperature > 90)
        reward = -abs(self.temperature - self.setpoint) - 1000 * blown
        return self.observed(), float(reward), blown, self.age == 40, {}

    def observed(self):
        return np.float32([self.np_random.normal(self.temperature, self.noise), self.setpoint])


class PI:
    """The controller that runs the plant today. It is slow, so that the delay cannot upset it."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.integral = 0.2

    def __call__(self, observation):
        error = observation[1] - observation[0]
        self.integral += 0.0005 * error
        return [0.01 * error + self.integral]


def plant():
    return Heater(power=7.0, loss=0.08, delay=2, noise=0.1, draught=15)


if __name__ == "__main__":
    block = plant()
    block.reset(seed=int(sys.argv[1]))
    for line in sys.stdin:
        command = json.loads(line)
        observation, *rest = block.reset() if command in ("start", "stop") else block.step(command)
        print(json.dumps([observation.tolist(), *rest[:2]]), flush=True)
