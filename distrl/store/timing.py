"""When a run was made, and how long it took. Kept apart, since a seed repeats everything else."""

from datetime import datetime
from pathlib import Path

from distrl.store.files import write_whole, writing_to
from distrl.store.manifests import Manifest, encode_manifest, read_manifest

_TIMING = "timing.json"


class Timing(Manifest, frozen=True):
    """`date` is that of the latest work. The seconds are by the clock, over all of its processes:
    those between episodes, and those within them."""

    date: datetime
    compute_seconds: float
    plant_seconds: float


def read_timing(folder: Path) -> Timing | None:
    return read_manifest(Timing, folder / _TIMING) if (folder / _TIMING).exists() else None


def write_timing(folder: Path, earlier: Timing | None, compute: float, plant: float) -> None:
    timing = Timing(
        date=datetime.now().astimezone(),
        compute_seconds=compute + (earlier.compute_seconds if earlier else 0),
        plant_seconds=plant + (earlier.plant_seconds if earlier else 0),
    )
    with writing_to(folder):
        write_whole(folder / _TIMING, encode_manifest(timing))
