"""The forms in which users may give the same thing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from distrl.core.errors import InputError
from distrl.core.settings import Settings
from distrl.envs.documents import read_yaml, validated
from distrl.store.manifests import Labels

PathLike: TypeAlias = str | os.PathLike[str]
SettingsLike: TypeAlias = Settings | Mapping[str, Any] | PathLike | None
Patterns: TypeAlias = str | Sequence[str]

_MOST_TAGS, _LONGEST_TAG, _LONGEST_NOTE = 100, 100, 10_000
MAX_SEED = 2**63 - 1


def listed(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def settings_from(given: SettingsLike) -> Settings:
    if isinstance(given, Settings):
        return given
    if isinstance(given, str | os.PathLike):
        return validated(Settings, read_yaml(Path(given)) or {}, str(given))
    return validated(Settings, dict(given or {}), "settings")


def labels_from(tag: Patterns, note: str) -> Labels:
    tags = listed(tag)
    if len(tags) > _MOST_TAGS:
        raise InputError(f"An entry has at most {_MOST_TAGS} tags, and {len(tags):,} were given.")
    for each in tags:
        if not (isinstance(each, str) and each.isprintable() and each == each.strip()):
            raise InputError(f"A tag is printable text without spaces around it, not {each!r}.")
        if not 0 < len(each) <= _LONGEST_TAG:
            raise InputError(f"A tag has 1 to {_LONGEST_TAG} characters, not {len(each):,}.")
    if not (isinstance(note, str) and len(note) <= _LONGEST_NOTE):
        raise InputError(f"A note is text of at most {_LONGEST_NOTE:,} characters.")
    if note != note.encode(errors="replace").decode():
        raise InputError("The note holds bytes that are not UTF-8 text.")
    return Labels(tags=list(dict.fromkeys(tags)), note=note)
