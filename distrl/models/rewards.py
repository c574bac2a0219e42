"""A network for rewards that smooth features cannot follow, such as a prize in a narrow band."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.frames import Frame
from distrl.policies.network import Network
from distrl.policies.regressor import QRegressor

_RATES = (1e-2, 1e-2, 1e-2, 3e-3, 1e-3)
_UPDATES_PER_RATE = 160
_BATCH = 128
# Two settings, each of the states' magnification and the Huber width. Magnified states resolve a
# narrow band of high rewards. Absolute errors place the kink of a cost such as |error| far better.
_FOR_PRIZES, _FOR_KINKS = (3.0, 1.0), (1.0, 0.1)
# The second is kept unless its squared error is this many times the first's.
_MISSES_PRIZES = 1.5


@dataclass(frozen=True)
class RewardNetwork:
    """The reward as a function of the state reached and the action."""

    network: Network
    centre: float
    spread: float

    @classmethod
    def fit(
        cls,
        reached: Array,
        choices: Array,
        rewards: Array,
        weights: Array,
        menu_size: int,
        rng: np.random.Generator,
    ) -> "RewardNetwork":
        size, centre, spread = reached.shape[1], rewards.mean(), rewards.std() or 1.0
        targets = ((rewards - centre) / spread).astype(np.float32)
        # Unusual rewards are drawn more often, or a rare prize would be fitted away as an outlier.
        chances = weights * (1 + np.abs(targets))
        chances /= chances.sum()
        fits, misses = [], []
        for magnification, huber in (_FOR_PRIZES, _FOR_KINKS):
            frame = Frame.linear(magnification * np.eye(size))
            regressor = QRegressor(frame, menu_size, 32, rng, advantage_scale=0.02)
            inputs = frame(reached).astype(np.float32)
            for rate in _RATES:
                rows = rng.choice(len(inputs), (_UPDATES_PER_RATE, _BATCH), p=chances)
                regressor.descend(inputs[rows], choices[rows], targets[rows], rate, huber)
            fits.append(cls(regressor.network(), float(centre), float(spread)))
            misses.append(chances @ (fits[-1].predict(reached, choices) - rewards) ** 2)
        return fits[bool(misses[1] < _MISSES_PRIZES * misses[0])]

    def predict(self, reached: Array, choices: Array) -> Array:
        values = self.network(reached)[np.arange(len(reached)), choices]
        return self.centre + self.spread * values
