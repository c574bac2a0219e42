"""One command at a time may work in a folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from distrl.core.errors import InputError
from distrl.store.files import check_writable, writing_to

_LOCK = ".claim"
# The runs of a command with several targets or seeds lie in such folders, under its claim.
_MEMBERS = "*-seed-*"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and hold it until the block or the process ends. If it is still empty then,
    it is removed again."""
    with writing_to(folder):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, and not an empty folder. Choose another --out.")
        check_writable(folder)
        made = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / _LOCK).open("ab")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file since it was opened.
            if not os.path.samestat(os.fstat(file.fileno()), (folder / _LOCK).stat()):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError) as error:
            raise _taken(folder) from error
        try:
            above = [folder.absolute().parent / _LOCK] * folder.absolute().match(_MEMBERS)
            for lock in filter(_is_held, [*above, *folder.glob(f"{_MEMBERS}/{_LOCK}")]):
                raise _taken(lock.parent)
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                for path in made:
                    path.rmdir()


def _is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _taken(folder: Path) -> InputError:
    return InputError(
        f"Another command is still working in {folder}. Wait for it, or choose another --out."
    )
