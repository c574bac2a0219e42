"""What every operation works with."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from distrl.core.errors import DistrlError, InputError
from distrl.core.workers import Progress, Workers
from distrl.envs.resolve import TaskLike, resolve
from distrl.envs.task import Recipe, Task
from distrl.store.shelf import Shelf
from distrl.store.tasks import stored_recipe

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Context:
    """`workers` is opened only after the input has been checked, so that mistakes fail at once."""

    shelf: Shelf
    workers: Callable[[], AbstractContextManager[Workers]]
    progress: Progress

    def recipes(self, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Recipe]:
        """A library name is tried first."""
        named = task if isinstance(task, Task) else Task(task)
        if not (isinstance(named.env, str) and named.env in self.shelf):
            return resolve(task, kwargs)
        recipe = stored_recipe(named.name or named.env, self.shelf.manifest(named.env).task)
        return [replace(recipe, kwargs=recipe.kwargs | named.kwargs | (kwargs or {}))]


def side_by_side(
    work: Callable[[Item], Result], items: Sequence[Item], workers: Workers
) -> list[Result | DistrlError]:
    """Drive several items' jobs at once. One item's failure does not stop the others."""

    def attempt(item: Item) -> Result | DistrlError:
        try:
            return work(item)
        except DistrlError as error:
            return error

    if workers.capacity == 1 or len(items) == 1:
        return [attempt(item) for item in items]
    threads = ThreadPoolExecutor(workers.capacity)
    try:
        return list(threads.map(attempt, items))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def raise_failures(errors: Sequence[DistrlError], finished: str) -> None:
    """One error for all; `finished` says what was done in spite of them."""
    if errors:
        kind = InputError if all(isinstance(e, InputError) for e in errors) else DistrlError
        message = "\n".join([*dict.fromkeys(map(str, errors)), finished]).strip()
        raise kind(message) from errors[0]
