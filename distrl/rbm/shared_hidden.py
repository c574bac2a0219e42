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

from distrl.core.arrays import Array


@dataclass(frozen=True)
class SharedHiddenRBM:
    """A leading axis holds several machines that share their hidden layer.

    Attributes:
        source_weights: U; (machines, source units, factors).
        hidden_weights: H; (machines, hidden units + 1, factors).
        target_weights: V; (machines, factors, target units).
    """

    source_weights: Array
    hidden_weights: Array
    target_weights: Array

    def design(self, source: Array) -> Array:
        """(rows, target units, hidden units + 1). Times h̃, it is the machines' mean target layer.

        `source` is (machines, rows, source units).
        """
        paths = self.hidden_weights.mT[:, :, None] * self.target_weights[..., None]
        direct = self.source_weights @ paths.reshape(*paths.shape[:2], -1)
        return (source @ direct).mean(0).reshape(-1, *paths.shape[2:]).astype(float)

    def translation(self, hidden: Array) -> Array:
        """(machines, source units, target units): each one's linear map, given the hidden layer."""
        gates = np.append(hidden, 1) @ self.hidden_weights
        return (self.source_weights * gates[:, None]) @ self.target_weights


def natural_parameters(design: Array, target: Array, weights: Array) -> tuple[Array, Array]:
    """P and b, such that the steps add  h P h / 2 - b h  to the energy."""
    slopes = design[..., :-1].reshape(target.size, -1)
    weighted = slopes.T * weights.ravel()
    return weighted @ slopes, weighted @ (target - design[..., -1]).ravel()


def hidden_mean(design: Array, target: Array, weights: Array) -> Array:
    precision, pull = natural_parameters(design, target, weights)
    return np.linalg.solve(precision + np.eye(len(pull)), pull)
