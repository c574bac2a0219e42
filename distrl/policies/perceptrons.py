"""Several ReLU networks of one shape, run and differentiated as one batch.

The gradients are written out in NumPy because at this size torch spends most of an update on its
own bookkeeping. `docs/benchmarks.md` has the ratio.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.policies.network import Network

# Each layer's input, and the factor by which it was normalised, if it was.
Trace = list[tuple[Array, Array | None]]


@dataclass(frozen=True)
class Perceptrons:
    """A batch of ReLU networks. Training changes the arrays in place.

    Attributes:
        layers: (members, inputs + 1, outputs) each; the weights, with the biases as the last row.
        normalised: whether each hidden layer is scaled to a root mean square of 1 before its ReLU
            (Zhang and Sennrich, 2019). That bounds the outputs far from the data.
    """

    layers: tuple[Array, ...]
    normalised: bool

    @classmethod
    def untrained(
        cls, members: int, sizes: Sequence[int], normalised: bool, rng: np.random.Generator
    ) -> "Perceptrons":
        layers = (
            rng.uniform(-1, 1, (members, inputs + 1, outputs)) / np.sqrt(inputs)
            for inputs, outputs in pairwise(sizes)
        )
        return cls(tuple(layer.astype(np.float32) for layer in layers), normalised)

    def forward(self, inputs: Array) -> tuple[Array, Trace]:
        """(members, rows, outputs) from (rows, inputs), and what `backward` needs."""
        trace: Trace = [(inputs, None)]
        for layer in self.layers[:-1]:
            hidden, factor = trace[-1][0] @ layer[:, :-1], None
            hidden += layer[:, -1:]
            # NumPy compares with a row of zeros twice as fast as with one zero.
            zeros = np.zeros(hidden.shape[-1], hidden.dtype)
            if self.normalised:
                factor = (np.vecdot(hidden, hidden)[..., None] / hidden.shape[-1] + 1e-6) ** -0.5
                hidden *= factor
                trace.append((hidden, factor))
                trace.append((np.maximum(hidden, zeros), None))
            else:
                trace.append((np.maximum(hidden, zeros, out=hidden), None))
        last = self.layers[-1]
        return trace[-1][0] @ last[:, :-1] + last[:, -1:], trace

    def __call__(self, inputs: Array) -> Array:
        return self.forward(inputs)[0]

    def first(self, scaling: Affine, outputs: int | None = None) -> Network:
        """A copy of the first member with its first `outputs` outputs, without normalisation."""
        layers = [*(layer[0] for layer in self.layers[:-1]), self.layers[-1][0, :, :outputs]]
        weights = tuple(layer[:-1].copy() for layer in layers)
        return Network(
            Affine(scaling.matrix, scaling.offset),
            weights,
            tuple(layer[-1].copy() for layer in layers),
        )

    def gradients(self, trace: Trace, slopes: Array) -> list[Array]:
        """A loss's derivative by each layer, from its `slopes` by the outputs."""
        gradients = [np.empty_like(layer) for layer in self.layers]
        self._backward(trace, slopes, gradients)
        return gradients

    def input_slopes(self, trace: Trace, slopes: Array) -> Array:
        """A loss's derivative by the inputs, summed over the members."""
        return (self._backward(trace, slopes, None) @ self.layers[0][:, :-1].mT).sum(0)

    def _backward(self, trace: Trace, slopes: Array, gradients: list[Array] | None) -> Array:
        """The loss's derivative by the first layer's outputs. It also fills any `gradients`."""
        trace, ones = list(trace), np.ones(slopes.shape[1], np.float32)
        for index in reversed(range(len(self.layers))):
            inputs, weights = trace.pop()[0], self.layers[index][:, :-1].mT
            if gradients:
                np.matmul(inputs.mT, slopes, out=gradients[index][:, :-1])
                gradients[index][:, -1] = ones @ slopes
            if index:
                # BLAS is slow at a product over an axis of length 1.
                slopes = slopes * weights if weights.shape[1] == 1 else slopes @ weights
                slopes *= inputs > 0
                if self.normalised:
                    hidden, factor = trace.pop()
                    slopes -= hidden * (np.vecdot(slopes, hidden)[..., None] / hidden.shape[-1])
                    slopes *= factor
        return slopes


def with_inputs(layers: tuple[Array, ...], place: int, count: int) -> tuple[Array, ...]:
    """Stacked layers with `count` more inputs inserted at `place`, each of weight zero."""
    return np.insert(layers[0], np.full(count, place), 0, axis=1), *layers[1:]
