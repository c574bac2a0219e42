"""How the loop hands work out and reports on it, without knowing where it runs."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

Result = TypeVar("Result")
Value = TypeVar("Value")

# Called with a label, the work done and the work in all.
Progress: TypeAlias = Callable[[str, int, int], None]
# What follows this in a label may change while the work stays the same.
DETAIL = " | "


def silent(label: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


# Starts a function on each sampler's own object, and returns a function that waits for the results.
Crew: TypeAlias = Callable[[Callable[[Any], Any]], Callable[[], list[Any]]]


class Samplers(Protocol):
    """Actors that a job may start, each of which keeps an object from call to call."""

    @property
    def count(self) -> int:
        """The number of samplers that the job may have."""

    @property
    def asked_for(self) -> bool:
        """Whether the user set that number."""

    def start(
        self, makers: Sequence[Callable[[], Any]], patience: float
    ) -> AbstractContextManager[Crew]:
        """Start one sampler for each of `makers`. A step may take up to `patience` seconds."""


class Workers(Protocol):
    # The names of the devices that `trainer` jobs have run on.
    devices: set[str]

    @property
    def size(self) -> int:
        """How many jobs can run at once, as the cluster now stands."""

    @property
    def capacity(self) -> int:
        """How many tasks or runs it pays to drive at once."""

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        """Run `function(*args)`; a `trainer` job gets a GPU where there is one."""

    def follow(
        self, function: Callable[..., Result], listen: Callable[[Any], None], *args: Any
    ) -> Future[Result]:
        """Run `function(report, *args)`, and pass whatever it reports to `listen`.

        If its worker is lost, it is started again with the arguments as they are by then.
        """

    def samplers(self, jobs: int, asked_for: int | None) -> Samplers | None:
        """The samplers that each of `jobs` concurrent jobs may start, if there can be any."""

    def widened(self, count: int) -> AbstractContextManager["Workers"]:
        """The same workers, but `count` submitted jobs run at once even on fewer CPUs, as suits a
        simulator that mostly waits. Trainers' jobs still take their turn."""

    def on_call(
        self, count: int, repeatable: bool, prepare: Callable[[], None]
    ) -> AbstractContextManager["Workers"]:
        """The same workers for one run. Up to `count` run `prepare` now, and then stay ready.

        If its jobs are `repeatable`, one that straggles is also started on another worker.
        """

    def share(self, value: Value) -> Value:
        """A stand-in for `value` as a job's argument, which is sent out once, not once a job."""
