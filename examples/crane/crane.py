"""A gantry crane, as an example of a simulator whose parameters are uncertain."""

import gymnasium as gym
import numpy as np

STEP_SECONDS, EPISODE_STEPS = 0.1, 60
_SUBSTEPS = 5


class Crane(gym.Env):
    """Drive the trolley so that the load under it comes to rest at the origin.

    `mass` is the trolley's, in kg, and `rope` is in metres. `drag` slows the trolley and `damping`
    the swing, each in 1/s.
    """

    sensor_names = ("position", "velocity", "angle", "swing")
    dt = STEP_SECONDS

    def __init__(self, mass=1.0, rope=1.0, drag=0.5, damping=0.3):
        if min(mass, rope) <= 0:
            raise ValueError("mass and rope must be positive")
        self.mass, self.rope, self.drag, self.damping = mass, rope, drag, damping
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-1, 1, 4) * [2, 0.2, 0.3, 0.3], 0
        return self.state, {}

    def step(self, action):
        position, velocity, angle, swing = self.state
        force, dt = 4 * float(action[0]), STEP_SECONDS / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            push = force / self.mass - self.drag * velocity
            pull = (9.81 * np.sin(angle) + push * np.cos(angle)) / self.rope
            velocity, swing = velocity + dt * push, swing - dt * (pull + self.damping * swing)
            position, angle = position + dt * velocity, angle + dt * swing
        self.state, self.age = np.array([position, velocity, angle, swing]), self.age + 1
        reward = np.exp(-2 * abs(position) - 5 * abs(angle) - abs(swing))
        return self.state, float(reward), False, self.age >= EPISODE_STEPS, {}
