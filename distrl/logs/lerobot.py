"""What a LeRobot dataset's `meta/info.json` says about its tables."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from distrl.logs.columns import Table


def described(table: Table, file: Path) -> Table:
    """The table with the dataset's rate and names, if `file` is data/CHUNK/FILE in one."""
    roots = (folder.parent for folder in file.absolute().parents[:2] if folder.name == "data")
    path = next((root / "meta" / "info.json" for root in roots), None)
    if not (path and path.is_file() and isinstance(info := json.loads(path.read_bytes()), dict)):
        return table
    labels, features = dict[str, str](), info.get("features")
    for key, feature in features.items() if isinstance(features, dict) else ():
        names = _names(feature.get("names") if isinstance(feature, dict) else None)
        if list(feature.get("shape") or [len(names)] if names else ()) == [len(names)]:
            columns = [f"{key}_{n}" for n in range(len(names))] if len(names) > 1 else [key]
            labels |= dict(zip(columns, names, strict=True))
    fps = info.get("fps")
    period = 1 / fps if isinstance(fps, int | float) and 0 < fps < math.inf else None
    return replace(table, labels=labels, period=period)


def _names(given: Any) -> list[str]:
    """They may be grouped, as in {"motors": [...]}, or be keys with their positions."""
    if isinstance(given, dict) and all(isinstance(place, int) for place in given.values()):
        return sorted(given, key=given.__getitem__)
    if isinstance(given, dict | list):
        groups = given.values() if isinstance(given, dict) else given
        return [name for group in groups for name in _names(group)]
    return [given] if isinstance(given, str) else []
