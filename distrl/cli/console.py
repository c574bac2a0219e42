"""The terminal around a command: progress and messages on stderr, results on stdout."""

import ctypes
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

import typer

from distrl.core.errors import DistrlError, InputError
from distrl.core.json_text import json_text
from distrl.core.secrets import conceal, redacted
from distrl.core.workers import Progress
from distrl.report.wording import printable


@contextmanager
def working(debug: bool, show: Callable[[list[Any]], None] | None = None) -> Iterator[Progress]:
    """Show progress bars, keep stdout for the result, and turn errors into exit statuses.

    `show` prints the results of the tasks that finished, if others failed.
    """
    from distrl.cli.board import Board

    if not (logger := logging.getLogger("distrl")).handlers:
        logger.addHandler(_Notes())
    try:
        with _stdout_to_stderr(), _terminating_as_interrupt(), closing(Board(tell)) as board:
            yield board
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
    # In one write, so that the lines of two threads do not mix.
    print(f"{printable(redacted(message))}\n", end="", file=sys.stderr)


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
        # What Python and C have buffered for a pipe would otherwise follow the result.
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    print(json_text(value), end="")
