"""Jobs in this process, one after another."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any

from threadpoolctl import threadpool_limits

from distrl.core.workers import Result, Value


def run_job(function: Callable[..., Result], args: Sequence[Any]) -> Result:
    """On one thread wherever it runs, so that sums round alike and a seed gives one result."""
    with threadpool_limits(1):
        return function(*args)


def choose_device(use_gpu: bool) -> str:
    """Call this before a job that trains, in its thread. It returns the device's name."""
    # This also loads torch, which the limit on threads would not reach otherwise.
    from distrl.dynamics import devices

    devices.use_gpu.set(use_gpu)
    return devices.device_name()


class InlineWorkers:
    size = capacity = 1

    def __init__(self, use_gpu: bool = True) -> None:
        self._use_gpu, self.devices = use_gpu, set[str]()

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        # In a context of its own, so that a trainer's GPU is not left to whatever runs next.
        context = copy_context()
        if trainer:
            self.devices.add(context.run(choose_device, self._use_gpu))
        job: Future[Result] = Future()
        job.set_result(context.run(run_job, function, args))
        return job

    def follow(
        self, function: Callable[..., Result], listen: Callable[[Any], None], *args: Any
    ) -> Future[Result]:
        return self.submit(function, listen, *args)

    def samplers(self, jobs: int, asked_for: int | None) -> None:
        return None

    def widened(self, count: int) -> AbstractContextManager["InlineWorkers"]:
        return nullcontext(self)

    def on_call(
        self, count: int, repeatable: bool, prepare: Callable[[], None]
    ) -> AbstractContextManager["InlineWorkers"]:
        return nullcontext(self)

    def share(self, value: Value) -> Value:
        return value
