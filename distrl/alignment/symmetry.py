"""Fold a body with twin limbs into one with single limbs, which a smaller source may then match.

The twins are found by matching the task's graph with itself, with no control left in its place.
"""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.graph import CONTROL, Graph
from distrl.alignment.graph_matching import Matcher
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine, InvertibleAffine, standardising
from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.core.transitions import Transitions

_STARTS, _ROUNDS = 4, 50
# Of a control, and of a sensor.
_FORFEITS = (100.0, 0.3)


@dataclass(frozen=True)
class Fold:
    """A folded sensor or control is the mean of its twins, in the units of the first.

    Attributes:
        sensors: from the task's observations to the folded ones, and back to both twins.
        controls: (folded, the task's); 1 or -1 for each twin.
    """

    sensors: InvertibleAffine
    controls: Array

    @classmethod
    def of(cls, steps: Transitions, rng: np.random.Generator) -> "Fold":
        graph, sensors = Graph.of(steps), steps.observations.shape[1]
        # Every node agrees with itself, down to the noise, so in the search a node that stays
        # forfeits part of that.
        own = (graph.edges**2).sum((0, 1)) + (graph.edges**2).sum((0, 2))
        staying = -np.diag(own * np.where(graph.kinds == CONTROL, *_FORFEITS))
        swap = Matcher(graph, graph, np.array([staying, staying])).search(_STARTS, _ROUNDS, rng)[0]
        swap = Matcher(graph, graph, np.array([staying * (graph.kinds == CONTROL)] * 2)).settled(
            swap
        )
        # Only nodes that choose each other are twins.
        twins = np.triu(swap * (swap == swap.T), 1)
        groups = (np.eye(len(swap)) + twins)[~twins.any(0), :-1]
        ties, controls = (part[part.any(1)] for part in (groups[:, :sensors], groups[:, sensors:]))
        scores = standardising(steps.observations)
        own_units = standardising(steps.observations[:, np.abs(ties).argmax(1)])
        there = scores.then(Affine.linear(ties.T / np.abs(ties).sum(1))).then(own_units.inverse)
        back = own_units.then(Affine.linear(ties)).then(scores.inverse)
        # A weak control's edges are mostly noise, so its direction is read from its effects alone.
        causes = with_constant(np.hstack([steps.actions, scores(steps.observations)]))
        changes = steps.changes @ there.matrix
        effects = np.linalg.lstsq(causes, standardising(changes)(changes))[0][: controls.shape[1]]
        agreement = effects[np.abs(controls).argmax(1)] @ effects.T
        return cls(
            InvertibleAffine(there.matrix, there.offset, back),
            np.abs(controls) * np.where(agreement < 0, -1, 1),
        )

    @property
    def action_set(self) -> ActionSet:
        return ActionSet((Control(-1.0, 1.0, False),) * len(self.controls))

    def steps(self, steps: Transitions, action_set: ActionSet) -> Transitions:
        means = self.controls.T / np.abs(self.controls).sum(1)
        return replace(
            steps,
            observations=self.sensors(steps.observations),
            actions=action_set.features(steps.actions) @ means,
            next_observations=self.sensors(steps.next_observations),
        )
