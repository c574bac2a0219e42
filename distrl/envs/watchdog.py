"""Give up on an environment that hangs, without a clock reading or a thread switch at each step."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from typing import Generic, TypeVar

from distrl.core.errors import InputError

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5.0


class Pulse:
    """What a thread is waiting for: `task` is set during each call into a user's code."""

    __slots__ = ("beats", "task")

    def __init__(self) -> None:
        self.beats = 0
        self.task: str | None = None


def pulse() -> Pulse:
    """This thread's. Outside a watched thread nobody reads it."""
    return getattr(threading.current_thread(), "pulse", None) or Pulse()


class Watched(threading.Thread, Generic[Result]):
    """Runs `work` in a thread that can be left behind."""

    def __init__(self, work: Callable[[], Result], patience: float) -> None:
        super().__init__(daemon=True)
        self.pulse, self.outcome = Pulse(), Future[Result]()
        self._work, self._patience = work, patience
        self._seen, self._since = -1, time.monotonic()
        self.start()

    def run(self) -> None:
        outcome = self.outcome
        try:
            outcome.set_result(self._work())
        except BaseException as error:
            outcome.set_exception(error)

    def finished(self, wait: float = _POLL_SECONDS) -> bool:
        """Whether `outcome` is known. For work that hangs it becomes an error."""
        # Not `join`: interrupted, it marks a thread that still runs as ended.
        futures.wait([self.outcome], wait)
        task, now = self.pulse.task, time.monotonic()
        if task is None or self.pulse.beats != self._seen:
            self._seen, self._since = self.pulse.beats, now
        elif now - self._since > self._patience and not self.outcome.done():
            self.outcome = Future()
            self.outcome.set_exception(
                InputError(
                    f"The environment of '{task}' hung: one call took over {self._patience:g} "
                    "seconds. If it is only slow, raise step_timeout in --settings."
                )
            )
            self.interrupt()
        return self.outcome.done()

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in the thread, as soon as it next runs Python."""
        if self.is_alive() and self.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident), ctypes.py_object(KeyboardInterrupt)
            )


def side_by_side(
    works: list[Callable[[], Result]], at_once: int, patience: float
) -> list[Future[Result]]:
    """Each work's outcome. One that fails or hangs does not stop the others."""
    started: list[Watched[Result]] = []
    running: list[Watched[Result]] = []
    try:
        while running or len(started) < len(works):
            while len(running) < at_once and len(started) < len(works):
                started.append(Watched(works[len(started)], patience))
                running.append(started[-1])
            wait = _POLL_SECONDS / len(running)
            running = [thread for thread in running if not thread.finished(wait)]
    finally:
        for thread in running:
            thread.interrupt()
        futures.wait([thread.outcome for thread in running], _GRACE_SECONDS)
    return [thread.outcome for thread in started]


def watched(work: Callable[[], Result], patience: float) -> Result:
    return side_by_side([work], 1, patience)[0].result()
