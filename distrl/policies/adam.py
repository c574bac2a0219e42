"""Adam (Kingma and Ba, 2015), on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from distrl.core.arrays import Array


class Adam:
    def __init__(self, parameters: Sequence[Array]) -> None:
        self._moments = [np.zeros((2, *each.shape), each.dtype) for each in parameters]
        self._updates = 0

    def step(self, parameters: Sequence[Array], gradients: Sequence[Array], rate: float) -> None:
        """Change the parameters in place."""
        self._updates += 1
        unbiased = rate * (1 - 0.999**self._updates) ** 0.5 / (1 - 0.9**self._updates)
        for values, gradient, (mean, square) in zip(
            parameters, gradients, self._moments, strict=True
        ):
            # The tiny term keeps the moments of dead units out of the slow subnormal range.
            gradient = gradient + 1e-15
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            values -= unbiased * mean / (np.sqrt(square) + 1e-9)
