"""The alignment's own prediction error, as a distance."""

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings


class DynamicsResidual:
    """The share of the change that the search for the map left unexplained."""

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        return pair.phi.error
