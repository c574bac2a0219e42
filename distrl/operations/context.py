"""What every operation works with."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import gymnasium as gym

from distrl.core.errors import DistrlError, InputError, cause_of, did_you_mean
from distrl.core.workers import Progress, Workers
from distrl.envs.task import Recipe, Task
from distrl.envs.watchdog import side_by_side
from distrl.logs.log import Log
from distrl.operations.resolve import (
    Resolved,
    TaskLike,
    UnknownTaskError,
    looks_like_an_id,
    names_a_file,
    resolve,
    stored_recipe,
)
from distrl.store.manifests import ENTRY
from distrl.store.shelf import Shelf

Result = TypeVar("Result")


@dataclass(frozen=True)
class Context:
    """`workers` is opened only after the input has been checked, so that mistakes fail at once."""

    shelf: Shelf
    workers: Callable[[], AbstractContextManager[Workers]]
    progress: Progress

    def entry(self, task: TaskLike | None) -> str | None:
        """The library entry that the user has named, if `task` names one.

        Anyone who shares the library chooses its names, so an id or a file means itself.
        """
        if not isinstance(task, str):
            return None
        if task.startswith(ENTRY):
            return task.removeprefix(ENTRY)
        if task not in self.shelf or names_a_file(task):
            return None
        if not looks_like_an_id(task):
            return task
        if held := self.shelf.held(task):
            stored = held.task
            same = (stored.env, stored.kwargs, stored.rebuildable) == (task, {}, True)
            if not stored.runs_code and (same or task not in gym.registry):
                return task
        return None

    def tasks(self, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Resolved]:
        named, library = task if isinstance(task, Task) else Task(task), self.shelf.path
        if (entry := self.entry(named.env)) is not None:
            stored, given = self.shelf.manifest(entry).task, named.kwargs | (kwargs or {})
            recipe = stored_recipe(named.name or entry, stored, library / entry, given, self.shelf)
            return [replace(recipe, library=library)]
        try:
            found = announced(resolve(task, kwargs))
        except InputError as error:
            if isinstance(named.env, str) and named.env in self.shelf:
                hint = f" For the library's entry of that name, write {ENTRY}{named.env}."
            elif not (
                isinstance(error, UnknownTaskError)
                and (hint := did_you_mean(str(named.env), self.shelf.names()))
            ):
                raise
            raise InputError(f"{str(error).partition(' Did you mean')[0]}{hint}") from error
        return [replace(t, library=library) if isinstance(t, Recipe) else t for t in found]

    def task(self, task: TaskLike, kwargs: dict[str, Any] | None) -> Resolved:
        if len(found := self.tasks(task, kwargs)) != 1:
            raise InputError(f"{task} describes {len(found)} tasks, and one is needed here.")
        return found[0]


def announced(tasks: list[Resolved]) -> list[Resolved]:
    """Say how whatever was ambiguous in a log has been read."""
    for task in (task for task in tasks if isinstance(task, Log)):
        for note in task.notes:
            logging.getLogger("distrl").warning("%s: %s", task.file, note)
    return tasks


def each_apart(
    works: Sequence[tuple[str, Callable[[], Result]]],
    live: bool,
    at_once: Callable[[], int],
    patience: float,
) -> tuple[list[Result], list[DistrlError]]:
    """Do each named work, so that one's failure does not stop the others.

    If any has a `live` environment, all run in turn in the caller's own thread.
    """
    calls = [work for _, work in works]
    if not live:
        calls = [outcome.result for outcome in side_by_side(calls, at_once, patience)]
    results, errors = [], []
    for (name, _), call in zip(works, calls, strict=True):
        try:
            results.append(call())
        except DistrlError as error:
            errors.append(error)
        except Exception as error:
            errors.append(DistrlError(f"'{name}' failed: {cause_of(error)}"))
            errors[-1].__cause__, errors[-1].__notes__ = error, getattr(error, "__notes__", [])
    return results, errors


def raise_failures(errors: Sequence[DistrlError], finished: Sequence[Any], closing: str) -> None:
    """One error for all; `closing` says what was `finished` in spite of them."""
    if errors:
        kind = InputError if all(isinstance(e, InputError) for e in errors) else DistrlError
        told = (" ".join([str(error), *getattr(error, "__notes__", ())]) for error in errors)
        lines = [*dict.fromkeys(told), closing if finished else ""]
        error = kind("\n".join(lines).strip())
        error.finished = finished
        raise error from errors[0]
