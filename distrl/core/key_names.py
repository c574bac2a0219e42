"""Sensors' names from the keys of a Dict space, which is given as the JSON that describes it."""

import math
from collections.abc import Iterator
from typing import Any

from distrl.core.codec import parts


def key_names(space: dict[str, Any]) -> list[str] | None:
    """One name for each flattened value, in that order; or None if the space is not a Dict.

    Gymnasium sorts a Dict's keys, so a list that the task's author wrote may not follow them.
    """
    return list(_names(space, "")) if space["type"] == "Dict" else None


def _names(space: dict[str, Any], prefix: str) -> Iterator[str]:
    if "spaces" in space:
        for key, part in parts(space):
            yield from _names(part, f"{prefix}.{key}" if prefix else str(key))
    elif (count := sum(space.get("counts", [math.prod(space["shape"])]))) == 1:
        yield prefix
    else:
        yield from (f"{prefix}_{index}" for index in range(count))
