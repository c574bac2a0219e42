"""Gymnasium's MuJoCo bodies, with arguments for their physics. They need the `mujoco` extra."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from distrl.core.extras import import_extra


def body(
    like: str,
    mass: float = 1.0,
    gears: float | Sequence[float] = 1.0,
    gravity: float = 1.0,
    friction: float = 1.0,
    damping: float = 1.0,
    slope: float = 0.0,
) -> gym.Env[Any, Any]:
    """The environment of the id `like`, with its own values multiplied by those factors.

    `gears` is the strength of all motors, or of each. `slope` tilts the ground uphill, in radians.
    """
    if not mass > 0:
        raise ValueError(f"mass must be positive, not {mass!r}")
    # HalfCheetah's file draws a warning each time that it is read.
    import_extra("mujoco", "mujoco", like).set_mju_user_warning(lambda text: None)
    env: Any = load_env_creator(str(gym.spec(like).entry_point))()
    for values, factor in (
        (env.model.body_mass, mass),
        (env.model.body_inertia, mass),
        (env.model.actuator_gear[:, 0], gears),
        (env.model.geom_friction[:, 0], friction),
        (env.model.dof_damping, damping),
    ):
        values *= factor
    pull = env.model.opt.gravity
    pull[[0, 2]] = gravity * pull[2] * np.array([np.sin(slope), np.cos(slope)])
    return env
