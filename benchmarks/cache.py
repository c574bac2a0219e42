"""Work that is kept on disk, so that a benchmark resumes where it stopped."""

import json
import re
from pathlib import Path

from distrl.store.files import write_whole

CACHE = Path(__file__).parent / "cache"


def cached(folder, key, compute):
    """The rows stored under `key`, computing them first if there are none."""
    path = CACHE / folder / (re.sub(r"[^\w.-]+", "-", key) + ".json")
    if not path.exists():
        rows = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(rows).encode())
    return json.loads(path.read_text())
