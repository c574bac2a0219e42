"""A reward that is a cost of missing set points, fitted as such.

A network rounds off the peak of such a reward and puts it a little to one side, and a policy that
is trained on it then settles beside its set point.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.regression import with_constant

_MOST_ROWS, _MOST_EVALUATIONS, _ROWS_PER_UNKNOWN = 1500, 40, 10


@dataclass(frozen=True)
class TrackingCost:
    """reward = prices(u, u², |u|) - Σ |errors(the state reached)| ^ power, for the controls u."""

    errors: Affine
    power: int
    prices: Affine

    def __call__(self, reached: Array, controls: Array) -> Array:
        costs = np.abs(self.errors(reached)) ** self.power
        return self.prices(_priced(controls))[:, 0] - costs.sum(1)

    @classmethod
    def fitted(cls, reached: Array, controls: Array, rewards: Array) -> "TrackingCost | None":
        """The best of those with up to one error for each control, if there are steps enough."""
        states, controls, rewards = (
            each[:: 1 + len(rewards) // _MOST_ROWS].astype(float)
            for each in (with_constant(reached), controls, rewards)
        )
        priced, counts = with_constant(_priced(controls)), range(1, 1 + controls.shape[1])
        unknowns = controls.shape[1] * states.shape[1] + priced.shape[1]
        if len(rewards) < _ROWS_PER_UNKNOWN * unknowns or not np.ptp(rewards):
            return None
        fits = (_fit(states, priced, rewards, n, power) for n in counts for power in (1, 2))
        return min(fits, key=lambda fit: np.abs(fit(states[:, :-1], controls) - rewards).mean())


def _priced(controls: Array) -> Array:
    return np.hstack([controls, controls**2, np.abs(controls)])


def _fit(states: Array, priced: Array, rewards: Array, count: int, power: int) -> TrackingCost:
    """It starts from the axes of a quadratic form, which the squared error of one loop is."""
    # The simulator must import where there is only torch and NumPy.
    from scipy.optimize import least_squares

    size, spread = states.shape[1], rewards.std()
    costs = (rewards.max() - rewards) / spread
    products = (states[:, :, None] * states[:, None]).reshape(len(states), -1)
    form = np.linalg.lstsq(products, costs ** (2 / power), 1e-6)[0].reshape(size, size)
    variances, axes = np.linalg.eigh(form)
    first = (axes * np.sqrt(variances.clip(1e-6)))[:, ::-1][:, np.arange(count) % size]

    def parts(unknowns: Array) -> tuple[Array, Array]:
        return unknowns[: first.size].reshape(first.shape), unknowns[first.size :]

    def residuals(unknowns: Array) -> Array:
        weights, prices = parts(unknowns)
        return (np.abs(states @ weights) ** power).sum(1) - priced @ prices - costs

    def slopes(unknowns: Array) -> Array:
        errors = states @ parts(unknowns)[0]
        steepness = power * np.sign(errors) * np.abs(errors) ** (power - 1)
        by_weight = (states[:, :, None] * steepness[:, None]).reshape(len(states), -1)
        return np.hstack([by_weight, -priced])

    start = np.append(first, np.zeros(priced.shape[1]))
    # Nearly the absolute error, so that the many steps near the peak decide where it lies.
    found = least_squares(
        residuals, start, slopes, loss="soft_l1", f_scale=0.01, max_nfev=_MOST_EVALUATIONS
    )
    weights, prices = parts(found.x)
    weights, prices = weights * spread ** (1 / power), spread * prices[:, None]
    return TrackingCost(
        Affine(weights[:-1], weights[-1]), power, Affine(prices[:-1], prices[-1] + rewards.max())
    )
