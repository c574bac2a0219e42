"""The errors that distrl raises on purpose."""

import difflib
import sys
import traceback
from asyncio import CancelledError
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from distrl.core.secrets import conceal, redacted

# Whatever a user's code may raise, short of Ctrl-C. The last four are not subclasses of Exception.
USER_FAULTS = (Exception, SystemExit, CancelledError, GeneratorExit, BaseExceptionGroup)


class DistrlError(Exception):
    """Something went wrong that distrl can explain in one message.

    Neither the message nor the exception that led to it shows a task's secrets.

    Attributes:
        finished: where several tasks were given, the results of those that did not fail.
    """

    finished: Sequence[Any] = ()

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(each) if isinstance(each, str) else each for each in args))
        conceal(sys.exception())


class InputError(DistrlError):
    """A mistake in the user's input. The message names the cause and how to fix it."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def cause_of(error: BaseException) -> str:
    """The error's kind and text. One without text, such as a bare assertion, gives its place."""
    if isinstance(error, DistrlError):
        return str(error).removesuffix(".")
    if str(error) or not (frames := traceback.extract_tb(error.__traceback__)):
        return f"{type(error).__name__}: {error}"
    last = frames[-1]
    return f"{type(error).__name__} in {Path(last.filename).name}, line {last.lineno}: {last.line}"
