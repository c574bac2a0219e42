"""The parameters of a simulator that are not arguments of its constructor.

They are named `model.ARRAY.PART` in a MuJoCo model, and `self.NAME` for a float attribute.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError, did_you_mean

MODEL, ATTRIBUTE = "model.", "self."


def model_arrays(env: gym.Env[Any, Any]) -> dict[str, list[Array]]:
    """For each parameter of a MuJoCo model, the views of its arrays that scale with it.

    The parameter's value is the largest size in the first view, and is never zero.
    """
    model: Any = getattr(env.unwrapped, "model", None)
    if not type(model).__module__.startswith("mujoco"):
        return {}
    found = {"gravity": [model.opt.gravity], "friction": [model.geom_friction[:, 0]]}
    for n in range(model.nbody):
        found[f"mass.{model.body(n).name or n}"] = [
            model.body_mass[n : n + 1],
            model.body_inertia[n],
        ]
    for n in range(model.nu):
        found[f"gear.{model.actuator(n).name or n}"] = [model.actuator_gear[n]]
    for n in range(model.njnt):
        name, first = model.joint(n).name or n, model.jnt_dofadr[n]
        own = slice(first, first + np.count_nonzero(model.dof_jntid == n))
        found[f"damping.{name}"] = [model.dof_damping[own]]
        found[f"armature.{name}"] = [model.dof_armature[own]]
        found[f"stiffness.{name}"] = [model.jnt_stiffness[n : n + 1]]
    return {MODEL + name: views for name, views in found.items() if views[0].any()}


def values_of(env: gym.Env[Any, Any]) -> dict[str, float]:
    """A MuJoCo model's parameters, or else the environment's public float attributes."""
    if arrays := model_arrays(env):
        return {name: float(np.abs(views[0]).max()) for name, views in arrays.items()}
    own = vars(type(env.unwrapped)) | vars(env.unwrapped)
    return {ATTRIBUTE + k: v for k, v in own.items() if isinstance(v, float) and k[0] != "_"}


class Adjuster:
    """Sets an environment's parameters in place, even within an episode."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self._arrays, self._known = env.unwrapped, model_arrays(env), values_of(env)

    def set(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if name not in self._known:
                raise InputError(
                    f"There is no parameter '{name}'.{did_you_mean(name, self._known)}"
                )
            if name.startswith(ATTRIBUTE):
                setattr(self._env, name.removeprefix(ATTRIBUTE), value)
                continue
            if not value > 0:
                raise InputError(f"{name} must be positive, not {value!r}.")
            for view in self._arrays[name]:
                view *= value / self._known[name]
            self._known[name] = value
