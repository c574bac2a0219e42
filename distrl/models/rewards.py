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
# The network starts on magnified states, where a narrow band is within its reach.
_MAGNIFICATION = 3.0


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
        frame = Frame(_MAGNIFICATION * np.eye(size), np.zeros(size))
        regressor = QRegressor(frame, menu_size, 32, rng, advantage_scale=0.02)
        inputs = frame(reached).astype(np.float32)
        targets = ((rewards - centre) / spread).astype(np.float32)
        # Unusual rewards are drawn more often, or a rare prize would be fitted away as an outlier.
        chances = weights * (1 + np.abs(targets))
        for rate in _RATES:
            rows = rng.choice(len(inputs), (_UPDATES_PER_RATE, _BATCH), p=chances / chances.sum())
            regressor.descend(inputs[rows], choices[rows], targets[rows], rate)
        return cls(regressor.network(), float(centre), float(spread))

    def predict(self, reached: Array, choices: Array) -> Array:
        values = self.network(reached)[np.arange(len(reached)), choices]
        return self.centre + self.spread * values
