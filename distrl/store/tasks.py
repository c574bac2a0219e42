"""What is stored of a task, so that a moved library or run can still rebuild it."""

import json

from distrl.core.errors import InputError
from distrl.envs.checked import CheckedEnv
from distrl.envs.resolve import registered
from distrl.envs.task import Recipe
from distrl.store.manifests import StoredTask


def stored_task(recipe: Recipe, env: CheckedEnv) -> StoredTask:
    try:
        kwargs, storable = json.loads(json.dumps(recipe.kwargs, allow_nan=False)), True
    except (TypeError, ValueError):
        kwargs, storable = {key: repr(value) for key, value in recipe.kwargs.items()}, False
    names = [str(name) for name in getattr(env.env.unwrapped, "sensor_names", ())]
    if (
        len(names) != env.spaces.sensors
        or env.env.observation_space != env.env.unwrapped.observation_space
    ):
        names = [f"obs_{index}" for index in range(env.spaces.sensors)]
    return StoredTask(
        env=recipe.env,
        kwargs=kwargs,
        code=recipe.code,
        rebuildable=storable and not callable(recipe.maker),
        spaces=env.spaces.describe(),
        sensor_names=names,
    )


def stored_recipe(name: str, task: StoredTask) -> Recipe:
    """Building this recipe runs the stored code."""
    if not task.rebuildable:
        raise InputError(
            f"'{name}' was given as a Python object, which is not stored, so its environment "
            "cannot be rebuilt. Pass the task itself from Python."
        )
    maker = registered(task.env) if task.code is None else None
    return Recipe(name, task.env, task.kwargs, task.code, maker)
