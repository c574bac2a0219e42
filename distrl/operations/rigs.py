"""Telling one precious task from another, so that an `add` goes on only from its own steps."""

import inspect
from collections.abc import Iterator
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium as gym

from distrl.core.secrets import public
from distrl.envs.task import Recipe
from distrl.operations.inspection import Inspected
from distrl.operations.refitting import makers_code, source_text
from distrl.store.journal import REQUEST, read_request
from distrl.store.shelf import digest


def task_digest(task: Inspected, *more: object) -> str:
    """Of all that is known to define the task before it is stepped."""
    classes = [source_text(type(layer)) for layer in _layers(task)]
    known = task.identity, task.time_limit, makers_code(task.task), classes, more
    return digest(repr(known).encode())


def live_arguments(task: Inspected) -> dict[str, str]:
    """A digest of each number or text that a live rig has kept under its argument's name."""
    found: dict[str, str] = {}
    for depth, layer in enumerate(_layers(task)):
        given = dict(layer.spec.kwargs) if layer is layer.unwrapped and layer.spec else {}
        for name in inspect.signature(type(layer).__init__).parameters:
            given[name] = vars(layer).get(name, given.get(name))
        found |= {
            f"{depth}.{name}": digest(repr(value).encode())
            for name, value in public(given).items()
            if isinstance(value, Real | str) and not isinstance(value, bool)
        }
    return found


def steps_folder(parent: Path, task: str, arguments: dict[str, str]) -> Path:
    """The folder of an earlier try on the same task, or a new one."""
    for request in sorted(parent.glob(f"steps-{task}-*/{REQUEST}")):
        earlier = read_request(request.parent).options["arguments"]
        if all(earlier[name] == arguments[name] for name in earlier.keys() & arguments.keys()):
            return request.parent
    folders = (parent / f"steps-{task}-{number}" for number in count())
    return next(folder for folder in folders if not (folder / REQUEST).exists())


def _layers(task: Inspected) -> Iterator[gym.Env[Any, Any]]:
    """A live rig's wrappers, and then the rig."""
    env = task.task.live if isinstance(task.task, Recipe) else None
    while env is not None:
        yield env
        env = env.env if isinstance(env, gym.Wrapper) else None
