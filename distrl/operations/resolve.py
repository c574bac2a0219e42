"""From whatever names a task to the recipes that build it, or the log that records it."""

import importlib
import itertools
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias, get_args

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from distrl.core.endings import Ending
from distrl.core.errors import InputError, did_you_mean
from distrl.core.places import absolute
from distrl.core.secrets import remember, secret_keys
from distrl.envs.checked import Safety
from distrl.envs.documents import read_yaml, validated
from distrl.envs.fmu.archive import Archive, is_fmu, model_of
from distrl.envs.fmu.task import FmuSpec, FmuTask, Wiring
from distrl.envs.task import Recipe, Task, require_env
from distrl.envs.user_code import Code, split_attribute
from distrl.logs.log import Log, LogSpec
from distrl.logs.reading import is_log, read_log
from distrl.store.files import local_path
from distrl.store.histories import read_as_log
from distrl.store.journal import REQUEST
from distrl.store.manifests import StoredTask
from distrl.store.shelf import Shelf
from distrl.store.tasks import stored_fmu

TaskLike: TypeAlias = str | Path | Task | Callable[..., gym.Env[Any, Any]] | gym.Env[Any, Any]
Resolved: TypeAlias = Recipe | Log

MAX_GRID = 10_000


class UnknownTaskError(InputError):
    """The text names nothing."""


@dataclass(frozen=True)
class _TaskFile:
    env: str | None = None
    name: str | None = None
    kwargs: dict[str, Any] | None = None
    grid: dict[str, list[Any]] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)
    ending: Ending | None = None
    log: LogSpec | None = None
    fmu: dict[str, Any] | None = None


def standard_tasks() -> list[Path]:
    """A wheel holds them inside the package, and a checkout beside it."""
    package = Path(str(files("distrl")))
    return sorted(package.glob("tasks/*.yaml")) or sorted(package.parent.glob("tasks/*.yaml"))


def resolve(task: TaskLike, kwargs: dict[str, Any] | None = None) -> list[Resolved]:
    """`kwargs` override the task's own."""
    if isinstance(task, Task):
        found = resolve(task.env, task.kwargs | (kwargs or {}))
        return [replace(each, name=task.name or each.name) for each in found]
    if isinstance(task, str | os.PathLike):
        text = os.fspath(task)
        text = str(local_path(text)) if text.startswith("~") or "://" in text else text
        found = (
            _from_yaml(Path(text), kwargs or {})
            if _is_yaml(Path(text))
            else [_from_text(text, Path())]
        )
    elif callable(task) and not isinstance(task, gym.Env):
        name = getattr(task, "__name__", type(task).__name__).strip("<>")
        found = [Recipe(name, name, {}, maker=task)]
    else:
        env = require_env(task, "The task").unwrapped
        name = env.spec.id.replace("/", "-") if env.spec else type(env).__name__
        found = [Recipe(name, name, {}, live=task)]
    return [_with_kwargs(each, kwargs or {}) for each in found]


def names_a_file(text: str) -> bool:
    """Whether the text has the form of `file.py:Name`, `package:Id` or a task's or a log's path, or
    is a file or a folder of logs."""
    path = Path(text)
    if (
        re.fullmatch(r".+\.py(:\w+)?|[\w.]+:[\w./-]+", text)
        or _is_yaml(path)
        or is_fmu(text)
        or path.is_file()
    ):
        return True
    if not path.is_dir():
        # In the name of a grid's task, a list is no glob.
        return is_log(path) and "=[" not in text
    return not (path / REQUEST).exists() and any(
        map(is_log, [path, *path.glob("*"), *path.glob("data/*/*")])
    )


def looks_like_an_id(text: str) -> bool:
    return text in gym.registry or bool(re.fullmatch(r"[\w.-]+-v\d+", text))


def require_single(task: str | os.PathLike[str]) -> None:
    if _is_yaml(path := Path(task)) and path.exists():
        grid = validated(_TaskFile, read_yaml(path), str(path)).grid
        if (size := math.prod(map(len, grid.values()))) > 1:
            raise InputError(f"{path} describes {size:,} tasks. For several use transfer_many.")


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def guarded(task: Resolved, safety: Safety, ending: Ending | None) -> Resolved:
    """The task under the user's protections. `ending` overrides the task's own."""
    if ending not in (None, *get_args(Ending)):
        raise InputError(f"--ending is goal or failure, not {ending!r}.")
    task = replace(task, ending=ending or task.ending)
    if isinstance(task, Recipe):
        return replace(task, safety=safety)
    if safety:
        given = ", ".join(name for name, value in vars(safety).items() if value is not None)
        raise InputError(f"'{task.name}' is a log, which cannot be stepped, so drop {given}.")
    return task


def _with_kwargs(task: Resolved, kwargs: dict[str, Any]) -> Resolved:
    remember(kwargs)
    if isinstance(task, Recipe) and task.live is None:
        return replace(task, kwargs=task.kwargs | kwargs)
    # A secret may be meant for the simulator of a source.
    if kwargs.keys() - secret_keys(kwargs):
        raise InputError(f"'{task.name}' is not built by distrl, so it takes no arguments.")
    return task


def _from_yaml(path: Path, overrides: dict[str, Any]) -> list[Resolved]:
    spec = validated(_TaskFile, read_yaml(path), str(path))
    base = _named_in(spec, path)
    # An FMU's `fails` says what a termination means.
    ending = spec.ending or ("failure" if spec.fmu and spec.fmu.get("fails") else None)
    if not 0 < (size := math.prod(map(len, spec.grid.values()))) <= MAX_GRID:
        raise InputError(f"The grid of {path} has {size:,} tasks; the limit is 1 to {MAX_GRID:,}.")
    for axis in spec.grid.keys() & overrides.keys():
        raise InputError(
            f"'{axis}' is an axis of the grid in {path}. Change it there, not by --set."
        )
    if spec.vary:
        if not isinstance(base, Recipe):
            raise InputError(f"{path} describes a log, which has no arguments to `vary`.")
        base = replace(base, vary=spec.vary)
    tasks = []
    for values in itertools.product(*spec.grid.values()):
        point = dict(zip(spec.grid, values, strict=True))
        name = "-".join([spec.name or path.stem, *_grid_labels(point, spec.grid)])
        tasks.append(
            _with_kwargs(replace(base, name=name, ending=ending), (spec.kwargs or {}) | point)
        )
    return tasks


def _named_in(spec: _TaskFile, path: Path) -> Resolved:
    if spec.fmu is not None:
        if spec.env or spec.log:
            raise InputError(f"{path} names two tasks. With `fmu:`, drop `env:` and `log:`.")
        block = validated(FmuSpec, spec.fmu, f"The `fmu` block of {path}")
        file = path.parent / Path(block.path).expanduser()
        fmu = FmuTask(block, Archive.read(file), str(absolute(file.parent)))
        try:
            Wiring(fmu, {})
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        return Recipe(file.stem, file.name, {}, fmu=fmu)
    if not (given := (spec.log and spec.log.path) or spec.env):
        raise InputError(
            f"{path} names no task. Give it `env:`, or `log:` or `fmu:` with a `path:`."
        )
    first = given if isinstance(given, str) else given[0]
    return (
        read_log(Path(first), spec.log, path.parent) if spec.log else _from_text(first, path.parent)
    )


def _grid_labels(point: dict[str, Any], grid: dict[str, list[Any]]) -> list[str]:
    """A value that holds a secret is named by its place on its axis."""
    secret = secret_keys(point)
    return [
        f"{key}-{grid[key].index(value) + 1}" if key in secret else f"{key}={value}"
        for key, value in point.items()
    ]


def _from_text(text: str, folder: Path) -> Resolved:
    if is_fmu(text):
        model_of(Archive.read(folder / text))
        raise InputError(
            f"{text} needs a task file, which says what to observe, control and reward. "
            f"`distrl add {text}`, with no other task, prints one to start from."
        )
    if halves := split_attribute(text):
        path, attribute = folder / halves[0], halves[1]
        return Recipe(attribute, f"{path.name}:{attribute}", {}, code=Code.read(path))
    # A folder named like a Gymnasium id usually holds results on that task.
    if text not in gym.registry and os.access(folder / text / REQUEST, os.F_OK):
        return read_as_log(folder / text)
    if is_log(folder / text) or (
        text not in gym.registry and text and os.access(f"{folder / text}/.", os.F_OK)
    ):
        return read_log(Path(text), None, folder)
    return Recipe(text.split(":")[-1].replace("/", "-"), text, {}, maker=_registered(text))


def _registered(env_id: str) -> EnvSpec:
    """The spec of `id` or `module:id`, holding its class: a worker's registry may lack both."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        spec = gym.spec(name)
        if not isinstance(spec.entry_point, str):
            return spec
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    except (ImportError, AttributeError, ValueError, gym.error.DependencyNotInstalled) as error:
        raise InputError(f"'{env_id}' cannot be imported: {error}.") from error
    except gym.error.Error as error:
        raise UnknownTaskError(
            f"'{env_id}' is not a library name, a Gymnasium id, a task YAML file, file.py:Name "
            "or a log. An id that another package registers is written package:Id."
            f"{did_you_mean(name, gym.registry)}"
        ) from error


def stored_recipe(
    name: str,
    task: StoredTask,
    home: Path = Path(),
    kwargs: Mapping[str, Any] | None = None,
    shelf: Shelf | None = None,
) -> Recipe:
    """The task of the run or the entry in `home`, with `kwargs` over its own.

    An entry's FMU is read from its `shelf`. Building this recipe runs the stored code.
    """
    if not task.rebuildable:
        raise InputError(
            f"'{name}' cannot be rebuilt: it came from a log or a Python object, or has arguments "
            "that JSON does not keep. Name the task itself. `evaluate` takes it as --task, and "
            "counts it as the run's own plant with --as-target."
        )
    remember(given := dict(kwargs or {}))
    require_secrets(name, task, given)
    recipe = Recipe(name, task.env, task.kwargs | given, ending=task.ending)
    if task.fmu:
        return replace(recipe, fmu=stored_fmu(task, home, shelf))
    if not task.code:
        return replace(recipe, maker=_registered(task.env))
    return replace(recipe, code=Code.completed(task.code, task.find_folder(home)))


def require_secrets(name: str, task: StoredTask, kwargs: Mapping[str, Any]) -> None:
    if missing := [key for key in task.secrets if key not in kwargs]:
        flags = " ".join(f"--set {key}=..." for key in missing)
        raise InputError(f"Secrets are never stored, so '{name}' needs them again: give {flags}")
