"""What is stored of a task, so that a moved library or run can still rebuild it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.core.places import absolute, routes
from distrl.core.privileges import Outline
from distrl.core.secrets import public, secret_keys
from distrl.envs.checked import CheckedEnv
from distrl.envs.description import labels, sensor_names, step_seconds
from distrl.envs.documents import validated
from distrl.envs.fmu.archive import Archive
from distrl.envs.fmu.task import FmuSpec, FmuTask
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.logs.names import are_placeholders
from distrl.store.manifests import FMU, TASK_LABELS, StoredTask
from distrl.store.shelf import Shelf

_ORDER = "action_order"


def stored_task(recipe: Recipe, env: CheckedEnv) -> StoredTask:
    shown, fmu = public(recipe.kwargs), recipe.fmu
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
        fmu=_block(replace(fmu.spec, path=recipe.env)) if fmu else {},
        fmu_hash=fmu.archive.hash if fmu else "",
        **labels(env),
        **files_used(recipe),
    )


def _block(spec: FmuSpec) -> dict[str, Any]:
    """The order of the actions matters, and neither equality nor a hash of a mapping sees it."""
    block: dict[str, Any] = json.loads(json.dumps(asdict(spec)))
    return block | {_ORDER: list(spec.actions)}


def files_used(recipe: Recipe, origins: Iterable[Path] = ()) -> dict[str, Any]:
    """The fields of a `StoredTask` that grow as the task runs. Its folder will be looked for from
    `origins`, from the library and from the working folder."""
    code, held = recipe.code, recipe.code or recipe.fmu
    starts = [*origins, *filter(None, [recipe.library]), Path()]
    return {
        "code": code.imported if code else {},
        "data": recipe.data_files(),
        "routes": routes(Path(held.folder), starts) if held and held.folder else [],
    }


def stored_fmu(task: StoredTask, home: Path, shelf: Shelf | None) -> FmuTask:
    """The very FMU of the run in `home`, or of the entry there if a `shelf` is given."""
    block = {key: value for key, value in task.fmu.items() if key != _ORDER}
    spec, folder = validated(FmuSpec, block, f"The task of {home}"), task.find_folder(home)

    def copies() -> Iterator[bytes]:
        if shelf:
            others = shelf.manifest(home.name).files.keys() - {FMU}
            yield shelf.read(home.name, without=others)[1].get(FMU, b"")
        # A run's control lies within the run, and a run that was killed has no copy yet.
        for path in filter(None, [home / FMU, home.parent / FMU, folder and folder / task.env]):
            with suppress(InputError):
                yield Archive.read(path).content

    for archive in (Archive.of(task.env, content) for content in copies()):
        if archive.hash == task.fmu_hash:
            return FmuTask(spec, archive, str(folder or ""))
    raise InputError(
        f"{home} has lost its copy of {task.env}, and no other with the SHA-256 {task.fmu_hash} "
        "was found. Name the task file itself; `evaluate` takes it as --task."
    )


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


def task_hash(task: StoredTask) -> str:
    """The SHA-256 of what rebuilds the task, wherever its files lie."""
    held = task.model_dump(
        mode="json", exclude={"routes", "notes", *TASK_LABELS}, exclude_defaults=True
    )
    return hashlib.sha256(json.dumps(held, sort_keys=True).encode()).hexdigest()


def outline(name: str, task: StoredTask, simulates: bool = False) -> Outline:
    spaces = _spaces(json.dumps(task.spaces))
    return Outline(name, tuple(task.sensor_names), spaces.action_set, spaces.finite, simulates)


@lru_cache(maxsize=256)
def _spaces(description: str) -> Spaces:
    """A large library's entries share few spaces, and each is slow to build."""
    return Spaces.from_description(json.loads(description))
