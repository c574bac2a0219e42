"""φ, with a linear correction."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.regression import robust_ridge, with_constant
from distrl.core.settings import Settings


class Affine:
    def translate(
        self,
        source_rows: Array,
        target_rows: Array,
        queries: Array,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Array:
        return with_constant(queries) @ linear_fit(source_rows, target_rows)


def linear_fit(source_rows: Array, target_rows: Array) -> Array:
    return robust_ridge(with_constant(source_rows), target_rows, 0.3)[0]
