"""A source as the search for a pairing sees it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrl.alignment.angles import Angles
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.models.ensemble import Ensemble


@dataclass(frozen=True)
class Known:
    """What is known of a source, with its `angles` opened. It has an ensemble."""

    source: Source
    angles: Angles

    @cached_property
    def probe(self) -> Transitions:
        return self.angles.opened_steps(self.source.probe)

    @cached_property
    def _ensemble(self) -> Ensemble:
        """One member is enough to compare maps, at a third of the cost."""
        whole = self.source.ensemble
        assert whole
        return replace(whole, layers=tuple(layer[:1] for layer in whole.layers))

    def expected(self, opened: Array, actions: Array, rate: float) -> Array:
        """The change and the reward over a step that lasts `rate` of the source's own."""
        ensemble, count = self._ensemble, math.ceil(rate)
        first = seen = self.angles.closed(opened)
        rewards = np.zeros(len(seen))
        for _ in range(count):
            outputs = ensemble.outputs.inverse(ensemble.members(ensemble.states(seen), actions)[0])
            seen, rewards = seen + rate / count * outputs[:, :-1], rewards + outputs[:, -1]
        return np.column_stack([self.angles.changes(first, seen), rewards])
