"""File locks that several users can share, on a disk that may be a network's."""

import errno
import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from distrl.core.errors import InputError

# A network disk gives these while its server or its lock service restarts.
_PASSING = (errno.ESTALE, errno.ENOLCK)
_PAUSES = (0.05, 0.2, 0.5, 1.0)
_NO_LOCKS = (*_PASSING, errno.ENOSYS, errno.EOPNOTSUPP)
_MOST_TRIES = 1000

Result = TypeVar("Result")


@contextmanager
def locked(path: Path, wait: bool = True, prepare: Callable[[], object] = object) -> Iterator[None]:
    """Hold the lock until the block or the process ends. Its holder may delete the file.

    `prepare` makes its folder. Unless told to `wait`, a lock that is held raises BlockingIOError.
    """

    def acquire() -> BinaryIO:
        for _ in range(_MOST_TRIES):
            # The last holder may have removed the file, or its folder, in the meantime.
            with suppress(FileNotFoundError), ExitStack() as opened:
                prepare()
                file = opened.enter_context(_open(path))
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    opened.pop_all()
                    return file
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    with _patiently(acquire, path.parent) as file:
        try:
            yield
        finally:
            # Closing is not enough if a task's driver has forked.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_lockable(folder: Path) -> None:
    def attempt() -> None:
        with tempfile.TemporaryFile(dir=folder, prefix=".", suffix=".partial") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    _patiently(attempt, folder)


def _open(path: Path) -> BinaryIO:
    try:
        file: BinaryIO = path.open("ab")
    except PermissionError:
        if not path.exists():
            raise
        # A local disk lets another user's file be locked by anyone who can read it.
        return path.open("rb")
    # It holds nothing, and a network disk locks only files that are open for writing.
    with suppress(OSError):
        os.fchmod(file.fileno(), 0o644 | path.parent.stat().st_mode & 0o022)
    return file


def _patiently(attempt: Callable[[], Result], folder: Path) -> Result:
    pauses = iter(_PAUSES)
    while True:
        try:
            return attempt()
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            if error.errno not in _PASSING or not (pause := next(pauses, None)):
                raise InputError(
                    f"Files in {folder} cannot be locked: {os.strerror(error.errno)}. If it is on "
                    "a network disk, mount that again with locking, or use a folder on a local one."
                ) from error
            time.sleep(pause)
