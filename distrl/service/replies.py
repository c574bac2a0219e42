"""Answers and refusals as HTTP, without the server's paths."""

import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from distrl.core.errors import InputError
from distrl.core.json_text import json_text
from distrl.logs.sizes import TooLargeError
from distrl.service.answers import NoEntryError
from distrl.service.limits import RETRY_SECONDS
from distrl.store.shelf import Shelf
from distrl.store.storage import UnreachableError

NOTE_HEADER = "Distrl-Note"
# Proxies refuse an answer with long headers.
_MOST_NOTES, _LONGEST_NOTE = 8, 480
# A client has neither the command line nor a task file.
_ADVICE = {
    "`distrl list`": "`GET /entries`",
    "Under `log:` in a task file": "In the query",
    "under `log:` in a task file": "in the query",
}
_STATUSES = {UnreachableError: 503, NoEntryError: 404, TooLargeError: 413}


def json_reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """The bytes that `--json` prints."""
    return Response(json_text(value), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    retry = {"Retry-After": str(RETRY_SECONDS)} if status in (429, 503) else {}
    return json_reply({"detail": message}, status, {**retry, **(headers or {})})


class Replies:
    """`log` is the name under which a client knows the log that it sent."""

    def __init__(self, shelf: Shelf, tell: Callable[[str], None]) -> None:
        self._tell = tell
        library = "|".join(re.escape(str(place)) for place in (shelf.location, shelf.path))
        temporary = re.escape(tempfile.gettempdir())
        self._log = re.compile(rf"{temporary}/distrl-log-\w+/log")
        self._places = re.compile(rf" at (?:{library})(?!/)|(?:{library})/?|{temporary}/")

    def _for_client(self, text: str, log: str) -> str:
        for ours, theirs in _ADVICE.items():
            text = text.replace(ours, theirs)
        return self._places.sub("", self._log.sub(lambda _: log, text))

    def noted(self, value: Any, notes: Iterable[str], log: str) -> Response:
        reply = json_reply(value)
        for note in list(dict.fromkeys(notes))[:_MOST_NOTES]:
            line = self._for_client(note, log).encode("unicode_escape").decode().strip()
            cut = line if len(line) <= _LONGEST_NOTE else f"{line[: _LONGEST_NOTE - 3]}..."
            reply.headers.append(NOTE_HEADER, cut)
        return reply

    def failed(self, error: Exception, log: str = "log") -> Response:
        if isinstance(error, HTTPException):
            return refusal(error.status_code, error.detail, error.headers)
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            if first["type"] == "extra_forbidden":
                return refusal(422, f"There is no parameter '{first['loc'][1]}'. /docs lists them.")
            return refusal(422, f"The parameter '{first['loc'][1]}' is wrong: {first['msg']}.")
        if isinstance(error, InputError):
            # An error of a ranking's own thread arrives as the cause of another.
            kinds = type(error), type(error.__cause__)
            status = next((_STATUSES[kind] for kind in kinds if kind in _STATUSES), 422)
            return refusal(status, self._for_client(str(error), log))
        self._tell("".join(traceback.format_exception(error)))
        return refusal(500, "The service failed. Its own output says why.")
