"""DRBDist (Bou Ammar, 2013, chapter 7), with the state and the action clamped."""

from dataclasses import replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.seeding import Inferred
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.errors import Errors
from distrl.dynamics.machine import Machine

_MOST_ROWS = 4000


class DRBDist:
    """How badly the source's machine, at its own hidden layer, reconstructs the target's steps.

    The machine's own error is discounted, or a well trained source would seem the nearest to all.
    """

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        source, phi, experience = pair.source, pair.phi, pair.experience
        machine, probe = source.trained.machine, source.probe.thinned(_MOST_ROWS)
        error, after_inference = (
            reconstruction(each, phi, experience.steps, pair.probe).mean
            for each in (machine, Inferred(source, phi, experience).machine)
        )
        # Each overstates it: one by states that the target never met, the other by a real gap.
        own = min(Errors.of(machine.predict(probe)[:, :-1], probe).mean, after_inference)
        return max(error - own, 0) / (1 - own) if own < 1 else 1.0


def reconstruction(machine: Machine, phi: Phi, steps: Transitions, probe: Probe) -> Errors:
    """The errors in the source's sensors, or in the target's state if they are larger there.

    Through a fitted map, a small source can explain a part of almost any target, and a part of a
    large source can explain almost any target. Neither does both.
    """
    seen = phi.to_source(steps := steps.thinned(_MOST_ROWS))
    now, changes = seen.observations, machine.predict(seen, phi.rate)[:, :-1]
    errors, state = Errors.of(changes, seen), probe.coordinates.scaling
    if phi.trusted:
        return errors
    before, after = state(steps.observations), state(steps.next_observations)
    predicted = state(phi.back(now + changes)) - state(phi.back(now))
    own = Errors.of(predicted, replace(steps, observations=before, next_observations=after))
    return max(errors, own, key=lambda each: each.mean)
