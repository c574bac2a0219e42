"""φ, with a linear correction."""

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.arrays import Array
from distrl.core.regression import robust_ridge, with_constant
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.thesis.mappings.through_phi import through_phi


class Affine:
    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        return through_phi(pair, linear_correction, settings, rng)


def linear_correction(source_rows: Array, target_rows: Array, queries: Array) -> Array:
    return with_constant(queries) @ robust_ridge(with_constant(source_rows), target_rows, 0.3)[0]
