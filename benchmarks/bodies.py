"""Gymnasium's MuJoCo bodies with other physics, which their constructors do not take."""

import gymnasium as gym
import mujoco


def changed(env_id, mass=1.0, friction=1.0, damping=1.0, gravity=1.0, gears=1.0):
    """Each argument multiplies the body's own value."""
    # HalfCheetah's file draws a warning each time that it is read.
    mujoco.set_mju_user_warning(lambda text: None)
    env = gym.make(env_id, disable_env_checker=True)
    model = env.unwrapped.model
    for values, factor in (
        (model.body_mass, mass),
        (model.body_inertia, mass),
        (model.geom_friction[:, 0], friction),
        (model.dof_damping, damping),
        (model.opt.gravity, gravity),
        (model.actuator_gear[:, 0], gears),
    ):
        values *= factor
    return env
