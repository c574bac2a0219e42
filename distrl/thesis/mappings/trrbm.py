"""The three-way RBM with a full weight tensor, as a mapping."""

from functools import partial

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.thesis.mappings.machines import machine_correction
from distrl.thesis.mappings.through_phi import through_phi


class TrRBM:
    """It is trained on pairs of steps that φ matches, and models what φ leaves of their change."""

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        correction = partial(machine_correction, settings=settings, rng=rng, factored=False)
        return through_phi(pair, correction, settings, rng)
