"""A small network as data. Every stored policy has one inside."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array


@dataclass(frozen=True)
class Network:
    """`scaling`, then affine layers with ReLU between them.

    A `radial` network has softmax in place of ReLU, which gives normalised radial basis functions.
    """

    scaling: Affine
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    radial: bool = False

    def head(self, scaled: Array) -> Array:
        """The outputs for observations that have already been through `scaling`."""
        activity = scaled.astype(self.weights[0].dtype)
        for weights, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activity = activity @ weights
            activity += bias
            if self.radial:
                activity = np.exp(activity - activity.max(-1, keepdims=True))
                activity /= activity.sum(-1, keepdims=True)
            else:
                np.maximum(activity, 0, out=activity)
        return activity @ self.weights[-1] + self.biases[-1]

    def __call__(self, observations: Array) -> Array:
        return self.head(self.scaling(observations))

    def behind(self, view: Affine) -> "Network":
        """The same network, fed through `view`."""
        return replace(self, scaling=view.then(self.scaling))

    def before(self, readout: Affine) -> "Network":
        """The same network, with its outputs passed through `readout`."""
        weights, bias = self.weights[-1] @ readout.matrix, readout(self.biases[-1])
        return replace(
            self,
            weights=(*self.weights[:-1], weights.astype(self.weights[-1].dtype)),
            biases=(*self.biases[:-1], bias.astype(np.float32)),
        )
