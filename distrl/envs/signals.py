"""Signal handlers that a user's code installs, as many robot drivers do.

Python lets only the main thread install one, and environments live in watched threads. So
`signal.signal` is replaced by a function that hands their requests to the main thread.
"""

import signal
import threading
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from types import FrameType
from typing import Any

_STOPPING = (signal.SIGINT, signal.SIGTERM)
_PATIENCE_SECONDS = 2.0

_install = signal.signal
_thread = threading.local()
_requests = SimpleQueue[tuple[int, Any, futures.Future[None]]]()


@dataclass
class _Relay:
    """Calls the user's handler, and then the one that stops distrl cleanly, if there is one."""

    users: Any
    stop: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            if callable(self.users):
                self.users(number, frame)
        finally:
            if self.stop:
                self.stop(number, frame)


@contextmanager
def relaying_signals() -> Iterator[None]:
    """Within this, the thread runs a user's code."""
    _replace_signal()
    before, _thread.relays = getattr(_thread, "relays", False), True
    try:
        yield
    finally:
        _thread.relays = before


def install_requested_handlers() -> None:
    """The main thread calls this while it waits for the others."""
    while threading.current_thread() is threading.main_thread() and not _requests.empty():
        number, handler, outcome = _requests.get()
        try:
            _install(number, handler)
        except (OSError, TypeError, ValueError) as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)


@cache
def _replace_signal() -> None:
    signal.signal = _signal


def _signal(signalnum: Any, handler: Any) -> Any:
    if not getattr(_thread, "relays", False):
        return _install(signalnum, handler)
    present = signal.getsignal(signalnum)
    if isinstance(present, _Relay) and (present.stop or callable(handler)):
        # A driver that puts back what getsignal gave it wants its own handler gone.
        previous, present.users = present.users, signal.SIG_DFL if handler is present else handler
        return previous
    stop = present if signalnum in _STOPPING and callable(present) else None
    wanted = _Relay(handler, stop) if callable(handler) else stop or handler
    if wanted != present and handler is not present:
        _requests.put((signalnum, wanted, outcome := futures.Future[None]()))
        install_requested_handlers()
        # A program that calls distrl from another thread has no main thread that listens.
        if futures.wait([outcome], _PATIENCE_SECONDS).done:
            outcome.result()
    return signal.SIG_DFL if stop else present
