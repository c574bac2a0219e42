"""RBDist (Bou Ammar, 2013, algorithm 24), for tasks with the same sensors and actions."""

from collections.abc import Sequence

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.privileges import Outline
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.thesis.rbm.belief_network import BeliefNetwork

_HIDDEN = 64
_SIGMA = 0.25


class RBDist:
    """The mean error of the source's RBM in reconstructing the target's (s, a, s'), in units of
    the source's standard deviations."""

    def check(self, target: Outline, sources: Sequence[Outline], settings: Settings) -> None:
        sizes = [(len(task.sensor_names), task.action_set) for task in (target, *sources)]
        if sizes[0] not in sizes[1:]:
            raise InputError(
                f"rbdist compares tasks with the same sensors and actions, and no source has those "
                f"of '{target.name}'. Use --measure drbdist."
            )

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        return train(source.probe, settings.dbn_updates, rng)

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        same_sensors = len(pair.source.sensor_names) == pair.target_steps.observations.shape[1]
        if not (same_sensors and pair.source.action_set == pair.experience.action_set):
            return np.nan
        return reconstruction_error(prepared, pair.target_steps)


def train(steps: Transitions, updates: int, rng: np.random.Generator) -> dict[str, Array]:
    rows = steps.triples()
    centre, spread = rows.mean(0), np.where(rows.std(0) > 0, rows.std(0), 1.0)
    machine = BeliefNetwork.train((rows - centre) / spread / _SIGMA, [_HIDDEN], updates, rng)
    return machine.arrays() | {"centre": centre, "spread": spread}


def reconstruction_error(trained: dict[str, Array], steps: Transitions) -> float:
    rows = (steps.triples() - trained["centre"]) / trained["spread"] / _SIGMA
    errors = rows - BeliefNetwork.from_arrays(trained).reconstruct(rows)
    return float(_SIGMA * np.linalg.norm(errors, axis=1).mean())
