"""The factored three-way RBM as a mapping."""

from functools import partial

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.mappings.machines import machine_correction
from distrl.mappings.through_phi import through_phi


class FTrRBM:
    """Trains on pairs matched by φ; the thesis's random pairs hold no mapping to learn."""

    factored = True

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        correction = partial(machine_correction, settings=settings, rng=rng, factored=self.factored)
        return through_phi(pair, correction, settings, rng)
