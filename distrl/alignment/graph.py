"""A task as a graph: its sensors, controls and reward, joined by how they move together.

No edge depends on a sensor's units or zero, and reversing a node only reverses its edges.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.affine import standardising
from distrl.core.arrays import Array
from distrl.core.regression import ridge
from distrl.core.transitions import Transitions

SENSOR, CONTROL, REWARD = range(3)
# Changes over one step show what pushes what. Those over several stand out from a sensor's noise.
_SPANS = (1, 4)
_CLIP = 3.0
_PENALTY = 0.03


@dataclass(frozen=True)
class Graph:
    """Its nodes are the sensors, then the controls, and then the reward.

    Attributes:
        edges: (layers, nodes, nodes), with zeros on the diagonal.
        traits: (nodes, layers); what that diagonal held, which a reversal leaves alone.
        skews: (nodes, 2); of each node and of its change, which a reversal turns round.
    """

    edges: Array
    traits: Array
    skews: Array
    kinds: Array

    @classmethod
    def of(cls, steps: Transitions) -> "Graph":
        sensors, controls = steps.observations.shape[1], steps.actions.shape[1]
        now = _scores(np.column_stack([steps.observations, steps.actions, steps.rewards]))
        layers, episodes = [now.T @ now / len(now)], np.cumsum(steps.first_rows)
        for span in _SPANS:
            firsts = np.flatnonzero(episodes[: len(steps) - span + 1] == episodes[span - 1 :])
            spans = firsts[:, None] + np.arange(span)
            layers += _layers(steps, spans) if firsts.size else [0 * layers[0]] * 3
        edges = np.array(layers)
        changes = _scores(np.column_stack([steps.changes, np.zeros((len(steps), controls + 1))]))
        return cls(
            edges * (1 - np.eye(now.shape[1])),
            edges.diagonal(axis1=1, axis2=2).T,
            np.tanh(np.column_stack([(now**3).mean(0), (changes**3).mean(0)])) / 2,
            np.repeat([SENSOR, CONTROL, REWARD], [sensors, controls, 1]),
        )

    def joints(self) -> Array:
        """(controls, 3): each control, the sensor that it pushes most, and that one's integral."""
        sensors, controls = (self.kinds == SENSOR).sum(), np.flatnonzero(self.kinds == CONTROL)
        rates, effects = np.abs(self.edges[2:4, :, :sensors])
        speeds = effects[controls].argmax(1)
        return np.column_stack([controls, speeds, rates[speeds].argmax(1)])


def _layers(steps: Transitions, spans: Array) -> list[Array]:
    """How changes go with each other and with values, and each node's own effect on each change."""
    before, after = steps.observations[spans[:, 0]], steps.next_observations[spans[:, -1]]
    others = steps.actions[spans].mean(1), steps.rewards[spans].mean(1)
    changes = _scores(np.column_stack([after - before, *others]))
    midway = _scores(np.column_stack([after + before, *others]))
    causes = midway * (np.arange(midway.shape[1]) < midway.shape[1] - 1)
    effects = ridge(causes, changes, _PENALTY * len(spans), np.ones(len(spans)))
    return [changes.T @ changes / len(spans), midway.T @ changes / len(spans), np.tanh(effects)]


def _scores(values: Array) -> Array:
    """Standardised, with rare jumps such as contacts held back."""
    clipped = standardising(values)(values).clip(-_CLIP, _CLIP)
    return standardising(clipped)(clipped)
