"""A saved calibration. Its probe is in the journal beside it."""

from pathlib import Path
from typing import Any

import pandas as pd

from distrl.store.files import write_whole, writing_to
from distrl.store.manifests import CalibrationManifest, encode_manifest, read_manifest
from distrl.store.runs import write_tables

CALIBRATION = "calibration.json"


def write_calibration(folder: Path, result: dict[str, Any], trajectories: pd.DataFrame) -> None:
    with writing_to(folder):
        write_tables(folder, {"trajectories": trajectories})
        write_whole(folder / CALIBRATION, encode_manifest(CalibrationManifest(calibration=result)))


def read_calibration(folder: Path) -> dict[str, Any]:
    return read_manifest(CalibrationManifest, folder / CALIBRATION).calibration
