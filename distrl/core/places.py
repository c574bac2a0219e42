"""Saying where a folder is without its absolute path, so that what is stored can be moved."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path


def absolute(path: str | Path) -> Path:
    """Without `..`, and without following links or touching the disk."""
    return Path(os.path.normpath(Path(path).absolute()))


def routes(folder: Path, origins: Iterable[Path]) -> list[str]:
    """The relative paths to `folder` from those origins, and from the user's home.

    One that passes through the root is left out, since it would spell the absolute path.
    """
    folder = absolute(folder)
    found = [
        os.path.relpath(folder, origin)
        for origin in origins
        if os.path.commonpath([folder, absolute(origin)]) != folder.anchor
    ]
    with suppress(RuntimeError, ValueError):
        if Path.home() != Path(folder.anchor):
            found.append(f"~/{folder.relative_to(Path.home())}")
    return list(dict.fromkeys(found))


def find_folder(file: str, known_routes: Iterable[str], origins: Iterable[Path]) -> Path | None:
    """The first folder holding `file` that one of the routes leads to from one of the origins."""
    for route, origin in product([*known_routes, "."], origins):
        with suppress(OSError, RuntimeError):
            if ((folder := absolute(origin / Path(route).expanduser())) / file).is_file():
                return folder
    return None
