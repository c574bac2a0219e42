"""From whatever names a task to the recipes that build it."""

import importlib
import re
import tokenize
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym

from distrl.core.errors import InputError, did_you_mean
from distrl.envs.documents import read_yaml, validated
from distrl.envs.task import Recipe, Task

TaskLike: TypeAlias = str | Path | Task | Callable[..., gym.Env[Any, Any]]


@dataclass(frozen=True)
class _TaskFile:
    env: str
    name: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)


def standard_tasks() -> list[Path]:
    return sorted(Path(str(files("distrl") / "tasks")).glob("*.yaml"))


def resolve(task: TaskLike, kwargs: dict[str, Any] | None = None) -> list[Recipe]:
    """`kwargs` override the task's own."""
    if isinstance(task, Task):
        recipes = resolve(task.env, task.kwargs | (kwargs or {}))
        return [replace(recipe, name=task.name or recipe.name) for recipe in recipes]
    if isinstance(task, str | Path):
        recipes = _from_text(str(task), Path())
    elif callable(task):
        name = getattr(task, "__name__", type(task).__name__).strip("<>")
        recipes = [Recipe(name, name, {}, maker=task)]
    else:
        raise InputError(
            f"{task!r} is not a task. Give a Gymnasium id, file.py:Name, a task YAML file, "
            "an Env class or a function that returns an Env."
        )
    return [replace(recipe, kwargs=recipe.kwargs | (kwargs or {})) for recipe in recipes]


def _from_text(text: str, folder: Path) -> list[Recipe]:
    if text.lower().endswith((".yaml", ".yml")):
        return _from_yaml(folder / text)
    return [_from_file_or_id(text, folder)]


def _from_yaml(path: Path) -> list[Recipe]:
    spec = validated(_TaskFile, read_yaml(path), str(path))
    recipe = _from_file_or_id(spec.env, path.parent)
    return [replace(recipe, name=spec.name or path.stem, kwargs=spec.kwargs)]


def _from_file_or_id(text: str, folder: Path) -> Recipe:
    if text.endswith(".py"):
        raise InputError(f"Name the class or function in the file too, as in {text}:MyEnv.")
    if not (match := re.fullmatch(r"(.+\.py):(\w+)", text)):
        return Recipe(text.split(":")[-1].replace("/", "-"), text, {}, maker=registered(text))
    path, attribute = folder / match[1], match[2]
    try:
        with tokenize.open(path) as file:
            return Recipe(attribute, f"{path.name}:{attribute}", {}, code=file.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def registered(env_id: str) -> gym.envs.registration.EnvSpec:
    """The spec of `id` or `module:id`. Workers get the spec, since their registry may lack it."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        return gym.spec(name)
    except ImportError as error:
        raise InputError(f"'{env_id}' needs the module {module}: {error}.") from error
    except gym.error.Error as error:
        raise InputError(
            f"'{env_id}' is not a library name, a Gymnasium id, a task YAML file or file.py:Name."
            + did_you_mean(name, gym.registry)
        ) from error
