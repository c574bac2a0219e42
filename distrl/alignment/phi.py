"""φ: how a target's observations and actions stand for a source's."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.action_map import ActionMap
from distrl.alignment.bending import Bent
from distrl.alignment.probe import LARGE
from distrl.alignment.source import Source
from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.transitions import Transitions
from distrl.policies.actors import Actor


@dataclass(frozen=True, kw_only=True)
class Phi:
    """The thesis's φ acts on hidden layers. This one acts on observations and actions.

    Attributes:
        observations: from the target's to the source's, and back as far as that can be done.
        rate: how many of the source's steps one of the target's lasts.
        error: the share of the change that the search for the map left unexplained.
        unchanged: whether every sensor and control stands for the one in its place.
        vouched_for: whether the user or the sensors' names say that an unchanged map is right.
        one_to_one: whether it only pairs sensors, and does not mix them.
        sureness: of each source sensor's and control's pairing, if the machine chose them.
        bent: if the true map is not affine. `observations` is then only its best linear fit.
        stacked: from a stacked observation to the source's, if the past makes up for a sensor.
    """

    observations: InvertibleAffine
    actions: ActionMap
    rate: float = 1.0
    error: float = 0.0
    unchanged: bool = False
    vouched_for: bool = False
    one_to_one: bool = True
    sureness: Array | None = None
    bent: Bent | None = None
    stacked: Affine | None = None

    @property
    def trusted(self) -> bool:
        """Whether the target is taken for the source's own system, sensor by sensor."""
        paired = self.unchanged or self.sureness is not None
        return self.vouched_for or (paired and self.error <= hyper.RECOGNISED)

    @property
    def guessed(self) -> bool:
        """Whether it is an affine map of a large task, which could fit any source."""
        large = len(self.observations.matrix) > LARGE
        return large and self.sureness is None and not self.unchanged

    @property
    def memory(self) -> Memory:
        """The layout of the stacked observations that it reads."""
        plain = Memory(len(self.observations.matrix), self.actions.target)
        return plain.of_inputs(len(self.stacked.matrix), False) if self.stacked else plain

    def there(self, observations: Array) -> Array:
        return self.bent.bend(observations) if self.bent else self.observations(observations)

    def back(self, observations: Array) -> Array:
        return (self.bent.bend.back if self.bent else self.observations.inverse)(observations)

    def to_source(self, steps: Transitions) -> Transitions:
        """The target's ordered steps, as the source would have recorded them."""
        view, seen = self.stacked or self.there, self.memory.stack(steps)
        return replace(
            steps,
            observations=view(seen.observations),
            actions=self.actions.to_source(steps.actions),
            next_observations=view(seen.next_observations),
        )

    def carry(self, actor: Actor) -> Actor:
        """A policy for the source, as one for the target. The map must not be bent."""
        return self.actions.carry(actor.behind(self.stacked or self.observations))

    def policy_of(self, source: Source) -> Actor:
        if self.bent:
            return self.bent.actor_critic.policy(self.actions.target)
        return self.carry(source.policy)

    def acts_as(self, other: "Phi") -> bool:
        """Whether both carry a policy in the very same way."""
        return (
            np.array_equal(self.observations.matrix, other.observations.matrix)
            and np.array_equal(self.observations.offset, other.observations.offset)
            and np.array_equal(self.actions.rows, other.actions.rows)
        )
