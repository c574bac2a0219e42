"""DRBDist (Bou Ammar, 2013, chapter 7), with the state and the action clamped."""

from dataclasses import replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine

_MOST_ROWS = 2000


class DRBDist:
    """How badly the source's machine, at its own hidden layer, reconstructs the target's changes.

    An older entry that has no machine is judged by its smooth model.
    """

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        phi, family = pair.phi, pair.source.family
        if not family:
            return float(np.sqrt(phi.residual))
        steps = in_source_terms(phi, pair.experience.steps)
        if not phi.trusted:
            steps = steps.stretched(1 / phi.time_scale)
        return reconstruction_error(family.machine, steps, phi.rate)


def in_source_terms(phi: Phi, steps: Transitions) -> Transitions:
    steps = steps.thinned(_MOST_ROWS)
    seen = phi.to_source(steps)
    if not phi.bent:
        return seen
    now, following = map(phi.bent.bend, (steps.observations, steps.next_observations))
    return replace(seen, observations=now, next_observations=following)


def reconstruction_error(machine: Machine, steps: Transitions, rate: float = 1.0) -> float:
    """Each sensor's mean error as a share of its mean change, up to 1, averaged over the sensors.

    It is 0 if the machine is exact, and 1 if it does no better than predicting no change. The scale
    is the target's own, so the errors of different machines can be compared.
    """
    errors = np.abs(machine.predict(steps, rate)[:, :-1] - steps.changes).sum(0)
    sizes = np.abs(steps.changes).sum(0)
    return float((errors[sizes > 0] / sizes[sizes > 0]).clip(max=1).mean()) if sizes.any() else 1.0
