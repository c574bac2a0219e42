"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import get_ident

from distrl.core.errors import InputError


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}-{get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a full, read-only or misplaced disk as the user's to mend."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from error


def check_writable(folder: Path) -> None:
    """Refuse, before the work is done, a folder in which nothing could be kept."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder.")


def check_empty(folder: Path, mend: str = "Choose another --out.") -> None:
    """Refuse a folder that holds anything, or cannot be made, before any step is spent."""
    with writing_to(folder):
        taken = folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*")))
    if taken:
        raise InputError(f"{folder} already exists and is not an empty folder. {mend}")
    check_writable(folder)


def fresh_folder(label: str) -> Path:
    return Path("distrl-runs") / f"{folder_name(label)}-{datetime.now():%Y%m%d-%H%M%S-%f}"


def folder_name(label: str) -> str:
    return (
        re.sub(r"[^\w=.-]+", "-", label).strip(".-").encode()[:200].decode(errors="ignore") or "run"
    )
