"""What is stored of a task, so that a moved library or run can still rebuild it."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from distrl.core.places import absolute, routes
from distrl.core.privileges import Outline
from distrl.core.secrets import public, secret_keys
from distrl.envs.checked import CheckedEnv
from distrl.envs.description import labels, sensor_names, step_seconds
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.logs.names import are_placeholders
from distrl.store.manifests import StoredTask


def stored_task(recipe: Recipe, env: CheckedEnv) -> StoredTask:
    shown = public(recipe.kwargs)
    try:
        kwargs = json.loads(json.dumps(shown, allow_nan=False))
    except (TypeError, ValueError):
        kwargs, storable = {key: repr(value) for key, value in shown.items()}, False
    else:
        storable = kwargs == shown
    return StoredTask(
        env=recipe.env,
        kwargs=kwargs,
        secrets=secret_keys(recipe.kwargs),
        rebuildable=storable and recipe.live is None and not callable(recipe.maker),
        spaces=env.spaces.description,
        sensor_names=sensor_names(env),
        step_seconds=step_seconds(env.env),
        ending=recipe.ending,
        **labels(env),
        **files_used(recipe),
    )


def files_used(recipe: Recipe, origins: Iterable[Path] = ()) -> dict[str, Any]:
    """The fields of a `StoredTask` that grow as the task runs. Its folder will be looked for from
    `origins`, from the library and from the working folder."""
    if not (code := recipe.code):
        return {"code": {}, "data": recipe.data_files()}
    starts = [*origins, *filter(None, [recipe.library]), Path()]
    return {
        "code": code.imported,
        "data": recipe.data_files(),
        "routes": routes(Path(code.folder), starts) if code.folder else [],
    }


def stored_log(log: Log) -> StoredTask:
    folder = re.escape(f"{absolute(log.file).parent}/")
    return StoredTask(
        env=Path(log.file).name,
        kwargs={},
        code={},
        rebuildable=False,
        spaces=log.spaces.description,
        sensor_names=log.sensor_names,
        notes=[re.sub(rf"(?<![\w.]){folder}", "", note) for note in log.notes],
        step_seconds=log.step_length,
        ending=log.ending,
        control_names=[] if are_placeholders(log.action_names) else log.action_names,
    )


def outline(name: str, task: StoredTask, simulates: bool = False) -> Outline:
    spaces = _spaces(json.dumps(task.spaces))
    return Outline(name, tuple(task.sensor_names), spaces.action_set, spaces.finite, simulates)


@lru_cache(maxsize=256)
def _spaces(description: str) -> Spaces:
    """A large library's entries share few spaces, and each is slow to build."""
    return Spaces.from_description(json.loads(description))
