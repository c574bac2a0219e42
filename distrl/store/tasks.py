"""What is stored of a task, so that a moved library or run can still rebuild it."""

import json
import re
from pathlib import Path

from distrl.core.privileges import Outline
from distrl.envs.checked import CheckedEnv
from distrl.envs.description import sensor_names, step_seconds
from distrl.envs.examination import moving_statistics
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.store.manifests import StoredTask


def stored_task(recipe: Recipe, env: CheckedEnv) -> StoredTask:
    try:
        kwargs = json.loads(json.dumps(recipe.kwargs, allow_nan=False))
    except (TypeError, ValueError):
        kwargs = {key: without_addresses(repr(value)) for key, value in recipe.kwargs.items()}
        storable = False
    else:
        storable = kwargs == recipe.kwargs
    return StoredTask(
        env=recipe.env,
        kwargs=kwargs,
        code=recipe.code.files if recipe.code else {},
        folder=recipe.code.folder if recipe.code else "",
        rebuildable=storable and recipe.live is None and not callable(recipe.maker),
        spaces=env.spaces.description,
        sensor_names=sensor_names(env.env, recipe.name),
        step_seconds=step_seconds(env.env),
        ending=recipe.ending,
        notes=moving_statistics(env.env, recipe.name, rebuilt=recipe.live is None),
    )


def without_addresses(text: str) -> str:
    """An object's place in memory differs from process to process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def stored_log(log: Log) -> StoredTask:
    return StoredTask(
        env=Path(log.file).name,
        kwargs={},
        code={},
        rebuildable=False,
        spaces=log.spaces.description,
        sensor_names=log.sensor_names,
        notes=log.notes,
        step_seconds=log.step_length,
        ending=log.ending,
    )


def outline(name: str, task: StoredTask, simulates: bool = False) -> Outline:
    spaces = Spaces.from_description(task.spaces)
    return Outline(name, tuple(task.sensor_names), spaces.action_set, spaces.finite, simulates)
