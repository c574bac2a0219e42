"""Libraries that only some users need."""

from importlib import import_module
from typing import Any

from distrl.core.errors import InputError


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_by} needs distrl's `{extra}` extra ({error}). In distrl's folder, run: "
            f"pip install '.[{extra}]'"
        ) from error
