"""Action values as a small network: the one form that every policy takes."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.frames import Frame


@dataclass(frozen=True)
class QNetwork:
    """`frame`, then affine layers with ReLU between them; one output a row of the action menu.

    A `radial` network has softmax in place of ReLU, which gives normalised radial basis functions.
    """

    frame: Frame
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    radial: bool = False

    def head(self, framed: Array) -> Array:
        """Action values of observations that are already in the network's frame."""
        activity = framed.astype(np.float32)
        for weights, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activity = activity @ weights
            activity += bias
            if self.radial:
                activity = np.exp(activity - activity.max(-1, keepdims=True))
                activity /= activity.sum(-1, keepdims=True)
            else:
                np.maximum(activity, 0, out=activity)
        return activity @ self.weights[-1] + self.biases[-1]

    def values(self, observations: Array) -> Array:
        return self.head(self.frame(observations))

    def choose(self, observations: Array) -> Array:
        return self.values(observations).argmax(-1)

    def behind(self, view: Frame) -> "QNetwork":
        """The same network, fed through `view`."""
        return replace(self, frame=view.then(self.frame))

    def relabelled(self, outputs: Array, penalties: Array) -> "QNetwork":
        """A network whose action i has the value of action `outputs[i]`, less `penalties[i]`."""
        bias = (self.biases[-1][outputs] - penalties).astype(np.float32)
        weights = np.ascontiguousarray(self.weights[-1][:, outputs])
        return replace(
            self, weights=(*self.weights[:-1], weights), biases=(*self.biases[:-1], bias)
        )
