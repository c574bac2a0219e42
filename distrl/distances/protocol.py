"""What a measure of distance must do."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings


@dataclass(frozen=True)
class Pair:
    """A source, a target's probe, and the map between them."""

    source: Source
    probe: Probe
    phi: Phi


@runtime_checkable
class Measure(Protocol):
    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Whatever can be computed from the source alone. It runs on a trainer, once a source."""

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        """0 for the same task; about 1 for an unrelated one."""
