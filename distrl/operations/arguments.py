"""The forms in which users may give the same thing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from distrl.core.settings import Settings
from distrl.envs.documents import read_yaml, validated
from distrl.store.files import local_path
from distrl.store.labels import Relabelling
from distrl.store.manifests import Labels

PathLike: TypeAlias = str | os.PathLike[str]
SettingsLike: TypeAlias = Settings | Mapping[str, Any] | PathLike | None
Patterns: TypeAlias = str | Sequence[str]

MAX_SEED = 2**63 - 1


def listed(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def settings_from(given: SettingsLike) -> Settings:
    if isinstance(given, Settings):
        return given
    if isinstance(given, str | os.PathLike):
        return validated(Settings, read_yaml(local_path(given)) or {}, str(given))
    return validated(Settings, dict(given or {}), "settings")


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else local_path(given)


def local_paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [local_path(each) for each in listed(given)]


def labels_from(tag: Patterns, note: str) -> Labels:
    return Relabelling(listed(tag), (), note).of(Labels())
