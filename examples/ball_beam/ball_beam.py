"""A ball on a beam, as an example of a task of your own."""

import gymnasium as gym
import numpy as np


class BallBeam(gym.Env):
    """Bring the ball to the middle of the beam, by a servo that tilts it left, level or right.

    The reward falls from 1 in the middle to 0 at an end, where the ball drops off.
    """

    sensor_names = ("position", "velocity", "tilt")

    def __init__(self, length=1.0, lag=0.2, friction=0.1):
        self.length, self.lag, self.friction = length, lag, friction
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-0.35, 0.35) * self.length, 0.0, 0.0])
        self.age = 0
        return self.state, {}

    def step(self, action):
        position, velocity, tilt = self.state
        tilt += 0.04 * (0.2 * action - tilt) / self.lag
        velocity += 0.04 * (7 * np.sin(tilt) - self.friction * velocity)
        position += 0.04 * velocity
        self.state, self.age = np.array([position, velocity, tilt]), self.age + 1
        offset = abs(position) / (self.length / 2)
        return self.state, 1 - offset, offset > 1, self.age >= 150, {}
