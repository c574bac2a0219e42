"""Gymnasium's hopper, heavier and on a slipperier floor. It stands in for a real robot."""

import gymnasium as gym


def heavy_hopper(mass=1.4, friction=0.7):
    env = gym.make("Hopper-v5")
    model = env.unwrapped.model
    model.body_mass[:] *= mass
    model.body_inertia[:] *= mass
    model.geom_friction[:, 0] *= friction
    return env
