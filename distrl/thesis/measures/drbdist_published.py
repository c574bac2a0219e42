"""DRBDist as the thesis gives it (section 7.3), kept for comparison."""

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.thesis.rbm.belief_network import BeliefNetwork

_LOWER_LAYERS = (32, 16)
_TOP_LAYER = 32
_TARGET_UPDATES = 400


class PublishedDRBDist:
    """Each task trains its own lower layers on (s, a, s'), and the source's top layer reconstructs
    the target's hidden activities, with φ the identity.

    Separately trained networks order their hidden units arbitrarily, so expect chance from it.
    """

    def __init__(self) -> None:
        self._activities: dict[bytes, Array] = {}

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        probe = Probe.of(source.probe, source.action_set, source.model.coordinates, rng)
        layers = (*_LOWER_LAYERS, _TOP_LAYER)
        return BeliefNetwork.train(_triples(probe), layers, settings.dbn_updates, rng).arrays()

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        activities = self._target_activities(_triples(pair.probe))
        top = BeliefNetwork.from_arrays(prepared).reconstruct(activities, len(_LOWER_LAYERS))
        return float(np.linalg.norm(activities - top, axis=1).mean())

    def _target_activities(self, triples: Array) -> Array:
        if (key := triples.tobytes()) not in self._activities:
            rng = generator(0, "drbdist-published")
            network = BeliefNetwork.train(triples, _LOWER_LAYERS, _TARGET_UPDATES, rng)
            self._activities = {key: network.encode(triples)}
        return self._activities[key]


def _triples(probe: Probe) -> Array:
    return np.hstack([probe.states, probe.codes, probe.states + probe.changes])
