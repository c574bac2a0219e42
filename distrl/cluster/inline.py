"""Jobs in this process, one after another."""

import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from threadpoolctl import threadpool_limits

from distrl.core.workers import Result, Value


def run_job(function: Callable[..., Result], args: Sequence[Any], trainer: bool) -> Result:
    """On one thread wherever it runs, so that sums round alike and a seed gives one result."""
    if trainer:
        # The limit reaches only the libraries that are already loaded.
        importlib.import_module("torch")
    with threadpool_limits(1):
        return function(*args)


class InlineWorkers:
    capacity = 1

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        job: Future[Result] = Future()
        job.set_result(run_job(function, args, trainer))
        return job

    def share(self, value: Value) -> Value:
        return value
