"""Carry a source through a map that is not affine, by learning it again in the target's terms."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.angles import Angles
from distrl.core.affine import InvertibleAffine
from distrl.core.arrays import Array
from distrl.policies.actor_critic import ActorCritic


@dataclass(frozen=True)
class Bend:
    """`opened` takes the target's observations to the source's, with the angles of both opened."""

    target: Angles
    opened: InvertibleAffine
    source: Angles

    def __call__(self, observations: Array) -> Array:
        return self.source.closed(self.opened(self.target.opened(observations)))

    def back(self, observations: Array) -> Array:
        return self.target.closed(self.opened.inverse(self.source.opened(observations)))

    @property
    def pairs(self) -> Array:
        """(target's sensors, source's); 1 where one stands for the other, or for its angle."""
        ours, theirs = self.target.columns, self.source.columns
        pairs = np.zeros((sum(map(len, ours)), sum(map(len, theirs))))
        for column, row in np.argwhere(self.opened.inverse.matrix):
            pairs[np.ix_(ours[row], theirs[column])] = np.sign(self.opened.matrix[row, column])
        return pairs


@dataclass(frozen=True)
class Bent:
    """A source's actor-critic for the target's observations and actions, and the map behind it."""

    bend: Bend
    actor_critic: ActorCritic
