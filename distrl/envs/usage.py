"""Which of a user's files have been imported, and which data files they have opened."""

import hashlib
import os
import site
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from distrl.core.places import absolute
from distrl.core.secrets import is_secret, masked

PACKAGE_PREFIX = "distrl_task_"
_INSTALLED = (sys.prefix, sys.base_prefix, site.getusersitepackages())
_NOT_DATA = tuple(f"{folder}/" for folder in ("/dev", "/proc", "/sys", "/etc", "/usr", *_INSTALLED))
_LONGEST_SETTINGS = 64_000


@dataclass
class Usage:
    """`read` holds a digest of each data file as it was when it was opened, by absolute path."""

    imported: set[str] = field(default_factory=set)
    read: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    def copy(self) -> "Usage":
        return Usage(self.imported.copy(), self.read.copy(), self.written.copy())

    @property
    def data(self) -> dict[str, str]:
        """A file that the code writes is its output, and differs every time."""
        return {
            path: digest for path, digest in self.copy().read.items() if path not in self.written
        }


_usages: dict[str, Usage] = {}
_hook = threading.local()


def usage_of(package: str) -> Usage:
    return _usages.setdefault(package, Usage())


def all_usages() -> dict[str, Usage]:
    """What this process has seen, to be sent to the one that stores the task."""
    return {package: usage.copy() for package, usage in _usages.copy().items()}


def merge_usages(others: dict[str, Usage]) -> None:
    for package, other in others.items():
        usage = usage_of(package)
        usage.imported |= other.imported
        usage.read |= other.read
        usage.written |= other.written


def data_digest(path: str) -> str | None:
    """None for what is not a data file, and for a file that is named like a secret."""
    name = Path(path).name
    if path.startswith(_NOT_DATA) or name.endswith((".py", ".pyc", ".env", ".pem", "netrc")):
        return None
    with suppress(OSError):
        if Path(path).is_file() and not any(map(is_secret, name.split("."))):
            status = Path(path).stat()
            return _digest(path, status.st_size, status.st_ctime_ns)
    return None


@lru_cache(maxsize=1024)
def _digest(path: str, size: int, _changed: int) -> str:
    with Path(path).open("rb") as file:
        if size > _LONGEST_SETTINGS:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        # A short password could be found from the hash of the settings that hold it.
        return hashlib.sha256(masked(file.read().decode("latin-1")).encode()).hexdigest()[:16]


@cache
def watch_opened_files() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or getattr(_hook, "busy", False):
        return
    frame: FrameType | None = sys._getframe()
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(PACKAGE_PREFIX):
        frame = frame.f_back
    if frame:
        _hook.busy = True
        try:
            usage = usage_of(module.partition(".")[0])
            path = str(absolute(os.fsdecode(arguments[0])))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                usage.written.add(path)
            elif digest := data_digest(path):
                usage.read[path] = digest
        finally:
            _hook.busy = False
