"""The factored three-way RBM with one Gaussian hidden layer for all the steps of a task.

Step n has a source layer x_n, which is clamped, and a target layer y_n. Their energy with the
task's hidden layer h is

    E = |h|² / 2 + Σ_n |y_n - Σ_f (x_n U)_f (h̃ H)_f V_f|²_w / 2

where h̃ appends a constant 1, and w weighs each output of each step. Expanding the square gives the
thesis's three-way term, -Σ_f (x U)_f (y V)_f (h̃ H)_f, and a quadratic form in h. The prior is the
same in every direction, so along that form's own axes no two hidden units are connected: the
machine is restricted, and its posterior is exact.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array


@dataclass(frozen=True)
class SharedHiddenRBM:
    """The source layer's last unit is a constant.

    Attributes:
        source_weights: U; (source units, factors).
        hidden_weights: H; (hidden units + 1, factors).
        target_weights: V; (factors, target units).
    """

    source_weights: Array
    hidden_weights: Array
    target_weights: Array

    @property
    def weights(self) -> tuple[Array, Array, Array]:
        return self.source_weights, self.hidden_weights, self.target_weights

    def design(self, source: Array) -> Array:
        """(rows, target units, hidden units + 1). Times h̃, it is the mean target layer."""
        paths = self.hidden_weights.T[:, None] * self.target_weights[..., None]
        direct = self.source_weights @ paths.reshape(len(paths), -1)
        return (source @ direct).reshape(-1, *paths.shape[1:]).astype(float)

    def gates(self, hidden: Array) -> Array:
        """h̃ H: how strongly each factor acts, given a hidden layer or each row of them."""
        return hidden @ self.hidden_weights[:-1] + self.hidden_weights[-1]

    def translation(self, hidden: Array) -> Array:
        """(source units, target units): the linear map that the hidden layer selects."""
        return (self.source_weights * self.gates(hidden)) @ self.target_weights

    def before(self, readout: Affine) -> "SharedHiddenRBM":
        """With its target layer passed through `readout`. A constant factor holds the offset."""
        source, hidden = (
            np.column_stack([weights, np.eye(len(weights))[:, -1]]).astype(np.float32)
            for weights in self.weights[:2]
        )
        target = np.vstack([self.target_weights @ readout.matrix, readout.offset])
        return SharedHiddenRBM(source, hidden, target.astype(np.float32))


def natural_parameters(design: Array, target: Array, weights: Array) -> tuple[Array, Array]:
    """P and b, such that the steps add  h P h / 2 - b h  to the energy."""
    slopes = design[..., :-1].reshape(target.size, -1)
    weighted = slopes.T * weights.ravel()
    return weighted @ slopes, weighted @ (target - design[..., -1]).ravel()


def hidden_mean(design: Array, target: Array, weights: Array) -> Array:
    precision, pull = natural_parameters(design, target, weights)
    return np.linalg.solve(precision + np.eye(len(pull)), pull)
