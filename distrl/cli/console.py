"""The terminal around a command: progress and messages on stderr, results on stdout."""

import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from distrl.core.errors import DistrlError, InputError
from distrl.core.secrets import conceal, masked, redacted
from distrl.core.workers import DETAIL, Progress
from distrl.report.wording import printable

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def working(debug: bool, show: Callable[[list[Any]], None] | None = None) -> Iterator[Progress]:
    """Show progress bars, keep stdout for the result, and turn errors into exit statuses.

    `show` prints the results of the tasks that finished, if others failed.
    """
    from rich import progress
    from rich.console import Console

    if not (logger := logging.getLogger("distrl")).handlers:
        logger.addHandler(_Notes())
    bars = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}
    told: dict[str, float] = {}

    def report(label: str, done: int, total: int) -> None:
        work, changing, _ = label.rpartition(DETAIL)
        if (work := work or label) not in tasks:
            bars.start()
            tasks[work] = bars.add_task("")
        bars.update(tasks[work], completed=done, total=total, description=printable(masked(label)))
        # A log file shows no bars until the end, so it gets a line now and then.
        if done >= total or bars.console.is_terminal:
            return
        if changing:
            tell(f"{label}, after {done:,} steps")
        elif work not in told or time.monotonic() - told[work] >= _SECONDS_BETWEEN_LINES:
            told[work] = time.monotonic()
            tell(f"{label}: {done:,} of {total:,}")

    try:
        with _stdout_to_stderr(), _terminating_as_interrupt():
            try:
                yield report
            finally:
                if tasks:
                    bars.stop()
    except DistrlError as error:
        if debug:
            print(redacted(traceback.format_exc()), end="", file=sys.stderr)
        tell(f"Error: {error}")
        if show and error.finished:
            show(list(error.finished))
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as stop:
        tell(" ".join(["Stopped.", *getattr(stop, "__notes__", ())]))
        raise typer.Exit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None
    except Exception as error:
        conceal(error)
        raise


def tell(message: str) -> None:
    print(printable(redacted(message)), file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"Note: {record.getMessage()}")


@contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    def interrupt(number: int, _frame: object) -> None:
        raise KeyboardInterrupt(number)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the descriptor too, since simulators written in C print as well."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    """NaN becomes null, since JSON has no NaN."""
    from pydantic_core import to_json

    print(to_json(_shown(value), indent=1, inf_nan_mode="null").decode())


def _shown(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shown(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_shown, value))
    return masked(value) if isinstance(value, str) else value
