"""A source as the search for a pairing sees it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrl.alignment.angles import Angles
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions


@dataclass(frozen=True)
class Known:
    """What is known of a source, with its `angles` opened."""

    source: Source
    angles: Angles

    @cached_property
    def probe(self) -> Transitions:
        return self.angles.opened_steps(self.source.probe)

    def expected(self, opened: Array, actions: Array, rate: float) -> Array:
        """The change and the reward over a step that lasts `rate` of the source's own."""
        seen, alone = self.angles.closed(opened), np.ones(len(opened), bool)
        steps = Transitions(seen, actions, np.zeros(len(seen)), seen, ~alone, alone)
        outputs = self.source.trained.machine.predict(steps, rate)
        return np.column_stack([self.angles.changes(seen, seen + outputs[:, :-1]), outputs[:, -1]])
