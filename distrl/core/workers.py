"""How the loop hands work out and reports on it, without knowing where it runs."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeAlias, TypeVar

Result = TypeVar("Result")
Value = TypeVar("Value")

# Called with a label, the work done and the work in all.
Progress: TypeAlias = Callable[[str, int, int], None]


def silent(label: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Workers(Protocol):
    # The names of the devices that `trainer` jobs have run on.
    devices: set[str]

    @property
    def capacity(self) -> int:
        """How many tasks or runs it pays to drive at once."""

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        """Run `function(*args)`; a `trainer` job gets a GPU where there is one."""

    def share(self, value: Value) -> Value:
        """A stand-in for `value` as a job's argument, which is sent out once, not once a job."""
