"""A target's steps as the machine sees them, and how much each counts."""

from dataclasses import dataclass

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine
from distrl.dynamics.three_way import hidden_mean

_MOST_ROWS = 4000
REWEIGHTINGS = 4
_REPEATS = 100
NOISY_CORRELATION, _FEWEST_SPANS = -0.25, 30
_FOLDS = 5
_NOISE_LEVELS = np.append(0, np.geomspace(1e-3, 10, 25))
_PENALTIES = np.geomspace(1e-2, 1e5, 8)


@dataclass(frozen=True)
class Evidence:
    """Steps prepared for the machine: in order, and with standardised outputs.

    The reward is left out, since the plant's user may define it differently.

    Attributes:
        design: the matrices that predict `outputs` from a hidden layer with a 1 appended.
        spreads: the machine's usual error for each output.
    """

    inputs: Array
    design: Array
    outputs: Array
    spreads: Array

    @classmethod
    def of(cls, machine: Machine, steps: Transitions) -> "Evidence":
        """Where sensors are noisy, a row is the mean of several steps, in which noise cancels."""
        steps = steps.thinned(_MOST_ROWS)
        rows = np.flatnonzero(steps.going_on)
        inputs = machine.inputs(steps)[rows]
        source = machine.source_layer(inputs)
        spreads = np.exp((source @ machine.spread_layer).clip(-8, 2), dtype=float)
        design, outputs = machine.rbm.design(source), machine.targets(steps)[rows]
        columns = inputs.astype(float), design[:, :-1], outputs[:, :-1], spreads[:, :-1]
        single, span = cls(*columns), min(hyper.NOISY_SPAN, len(rows) // _FEWEST_SPANS)
        if span < 2 or not single.is_noisy():
            return single
        firsts = np.flatnonzero(steps.ages[rows] % span == 0)
        lengths = np.diff(firsts, append=len(rows))
        return cls(*((np.add.reduceat(column, firsts).T / lengths).T for column in columns))

    def is_noisy(self) -> bool:
        """A reading's noise enters one change, and leaves with the next. So successive residuals
        have a correlation of -0.5, where those of a poor model have a positive one."""
        residuals = self.residuals(self.hidden())
        squares = (residuals**2).sum(0)
        turning = (residuals[1:] * residuals[:-1]).sum(0) < NOISY_CORRELATION * squares
        return bool((turning & (squares > (self.spreads**2).sum(0))).any())

    def residuals(self, hidden: Array) -> Array:
        return self.outputs - self.design @ np.append(hidden, 1)

    def scales(self, residuals: Array) -> Array:
        """The usual errors, with the likeliest further noise for each output."""
        variances = self.spreads**2 + _NOISE_LEVELS[:, None, None] ** 2
        surprise = np.log(variances) + (hyper.FREEDOM + 1) * np.log1p(
            residuals**2 / variances / hyper.FREEDOM
        )
        return np.hypot(self.spreads, _NOISE_LEVELS[surprise.sum(1).argmin(0)])

    def weights(self, hidden: Array) -> Array:
        residuals = self.residuals(hidden)
        return (hyper.FREEDOM + 1) / (hyper.FREEDOM * self.scales(residuals) ** 2 + residuals**2)

    def cautious_weights(self, hidden: Array) -> Array:
        """Weights that count steps less in states that the machine knows poorly, even under noise.

        Noise averages out over many steps, but the machine's own errors repeat.
        """
        own = (self.spreads / self.scales(self.residuals(hidden))) ** 2
        return self.weights(hidden) / (1 + _REPEATS * own * (1 - own))

    def hidden(self) -> Array:
        """The posterior mean of the hidden layer, with outliers weighed down."""
        hidden = np.zeros(self.design.shape[-1] - 1)
        for _ in range(REWEIGHTINGS):
            hidden = hidden_mean(self.design, self.outputs, self.weights(hidden))
        return hidden


def validated_ridge(features: Array, outputs: Array) -> tuple[Array, Array]:
    """Ridge coefficients, and each row's cross-validated prediction. Folds are runs of rows.

    Each output gets the penalty that validates best, or zero coefficients if no fit helps.
    """
    folds = np.arange(len(features)) * _FOLDS // len(features)

    def fits(rows: Array) -> Array:
        variances, axes = np.linalg.eigh(features[rows].T @ features[rows])
        shrunk = axes / (variances + np.append(_PENALTIES, np.inf)[:, None, None])
        return shrunk @ (axes.T @ (features[rows].T @ outputs[rows]))

    predicted = np.concatenate([features[folds == n] @ fits(folds != n) for n in range(_FOLDS)], 1)
    best = np.abs(predicted - outputs).sum(1).argmin(0)[None, None]
    chosen = (np.take_along_axis(each, best, 0)[0] for each in (fits(folds >= 0), predicted))
    return next(chosen), next(chosen)
