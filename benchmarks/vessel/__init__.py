"""A jacketed vessel as an FMU, built as the example's tank is."""

import shutil
from pathlib import Path

from benchmarks.cache import CACHE


def task_file():
    if not (file := CACHE / "vessel" / "vessel.yaml").exists():
        from examples.tank.build import build

        file.parent.mkdir(parents=True, exist_ok=True)
        build(Path(__file__).parent, file.parent)
        shutil.copy(Path(__file__).with_name(file.name), file)
    return file
