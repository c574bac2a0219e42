"""A dueling ReLU network of action values, and its training.

Written in NumPy because at this size torch spends most of an update on its own bookkeeping, and
because workers that only learn then never import torch.
"""

from itertools import pairwise

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.policies.adam import Adam
from distrl.policies.network import Network


class QRegressor:
    def __init__(
        self,
        scaling: Affine,
        choices: int,
        width: int,
        rng: np.random.Generator,
        advantage_scale: float = 0.2,
    ) -> None:
        """`advantage_scale` slows the learning of advantages, which are small beside values."""
        self.scaling = Affine(scaling.matrix, scaling.offset)
        sizes = list(pairwise([scaling.size, width, width, choices + 1]))
        self._shapes = [*sizes, *((outputs,) for _, outputs in sizes)]
        total = sum(int(np.prod(shape)) for shape in self._shapes)
        self.parameters = np.zeros(total, np.float32)
        self._adam = Adam([self.parameters])
        weights, biases = self._layers(self.parameters)
        for matrix, bias in zip(weights, biases, strict=True):
            bound = len(matrix) ** -0.5
            matrix[:] = rng.uniform(-bound, bound, matrix.shape)
            bias[:] = rng.uniform(-bound, bound, bias.shape)
        advantages = advantage_scale * (np.eye(choices) - 1 / choices)
        self._dueling = np.vstack([np.ones(choices), advantages]).astype(np.float32)

    def _layers(self, flat: Array) -> tuple[list[Array], list[Array]]:
        """Weights and biases as views of one vector, which Adam updates in one go."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes])[:-1]
        parts = [p.reshape(s) for p, s in zip(np.split(flat, ends), self._shapes, strict=True)]
        return parts[:3], parts[3:]

    def network(self) -> Network:
        """A snapshot that later updates leave alone."""
        weights, biases = self._layers(self.parameters.copy())
        weights[-1], biases[-1] = weights[-1] @ self._dueling, biases[-1] @ self._dueling
        return Network(self.scaling, tuple(weights), tuple(biases))

    def descend(
        self, scaled: Array, choices: Array, targets: Array, rate: float, huber: float = 1.0
    ) -> None:
        """One Adam step on the mean Huber loss of Q(x, a) - target, for each of (batches, rows)."""
        (w1, w2, w3), (b1, b2, b3) = self._layers(self.parameters)
        gradient = np.empty_like(self.parameters)
        (g1, g2, g3), (c1, c2, c3) = self._layers(gradient)
        ones = np.ones(scaled.shape[1], np.float32)
        for x, readout, target in zip(scaled, self._dueling.T[choices], targets, strict=True):
            h1 = np.maximum(x @ w1 + b1, 0)
            h2 = np.maximum(h1 @ w2 + b2, 0)
            error = np.einsum("ij,ij->i", h2 @ w3 + b3, readout) - target
            error = error.clip(-huber, huber) / len(x)
            d3 = readout * error[:, None]
            d2 = (d3 @ w3.T) * (h2 > 0)
            d1 = (d2 @ w2.T) * (h1 > 0)
            g1[:], g2[:], g3[:] = x.T @ d1, h1.T @ d2, h2.T @ d3
            c1[:], c2[:], c3[:] = ones @ d1, ones @ d2, ones @ d3
            self._adam.step([self.parameters], [gradient], rate)
