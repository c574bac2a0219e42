"""One command at a time may work in a folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from distrl.core.errors import InputError
from distrl.store.files import check_writable, writing_to
from distrl.store.locks import is_held, locked

_LOCK = ".claim"
# The runs of a command with several targets or seeds lie in such folders, under its claim.
_MEMBERS = "*-seed-*"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and hold it until the block or the process ends. If it is still empty then,
    it is removed again."""
    with ExitStack() as held:
        with writing_to(folder):
            if folder.exists() and not folder.is_dir():
                raise InputError(
                    f"{folder} is a file, and not an empty folder. Choose another --out."
                )
            check_writable(folder)
            made = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
            make = partial(folder.mkdir, parents=True, exist_ok=True)
            try:
                held.enter_context(locked(folder / _LOCK, wait=False, prepare=make))
            except BlockingIOError as error:
                raise _taken(folder) from error
        try:
            above = [folder.absolute().parent / _LOCK] * folder.absolute().match(_MEMBERS)
            for lock in filter(is_held, [*above, *folder.glob(f"{_MEMBERS}/{_LOCK}")]):
                raise _taken(lock.parent)
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                for path in made:
                    path.rmdir()


def _taken(folder: Path) -> InputError:
    return InputError(
        f"Another command is still working in {folder}. Wait for it, or choose another --out."
    )
