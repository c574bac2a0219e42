"""DRBDist (Bou Ammar, 2013, chapter 7), through the learned φ."""

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.rbm.belief_network import BeliefNetwork

_LAYERS = (96, 64)
_SIGMA = 0.25


class DRBDist:
    """|log(error on the target / error on the source)|, where the error is that of the source's
    deep belief network in reconstructing a step (z, Δz). The action shows in Δz, and is left out
    itself because a stronger motor makes it look foreign. The error is the median over steps.

    The measure is two-sided because a wrong φ squeezes the target toward the centre, where its
    steps are reconstructed better than the source's own.
    """

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        probe = Probe.of(source.probe, source.action_set, source.model.coordinates, rng)
        rows = _visible(source, probe.states, probe.changes)
        held_out = np.arange(len(rows)) >= 0.75 * len(rows)
        network = BeliefNetwork.train(rows[~held_out], _LAYERS, settings.dbn_updates, rng)
        return network.arrays() | {"own_error": np.array([_error(network, rows[held_out])])}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        states, _, changes = pair.phi.view(pair.probe)
        rows = _visible(pair.source, states, changes)
        error = _error(BeliefNetwork.from_arrays(prepared), rows)
        return float(abs(np.log(error / prepared["own_error"][0])))


def _visible(source: Source, states: Array, changes: Array) -> Array:
    return np.hstack([states, changes @ source.model.change_scale]) / _SIGMA


def _error(network: BeliefNetwork, rows: Array) -> float:
    return float(np.median(np.linalg.norm(rows - network.reconstruct(rows), axis=1)))
