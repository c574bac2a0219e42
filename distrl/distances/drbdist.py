"""DRBDist (Bou Ammar, 2013, chapter 7), through the learned φ."""

import numpy as np

from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.distances.protocol import Pair
from distrl.rbm.belief_network import BeliefNetwork

_LAYERS = (64, 48, 48)
_SIGMA = 0.25


class DRBDist:
    """|log(error on the target / error on the source)|, where the error is that of the source's
    deep belief network in reconstructing (z, u, Δz).

    It is two-sided because a wrong φ squeezes the target toward the centre, where it reconstructs
    better than the source's own steps do.
    """

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        probe = Probe.of(source.probe, source.action_set, source.model.coordinates, rng)
        rows = _visible(source, probe.states, probe.codes, probe.changes)
        held_out = np.arange(len(rows)) >= 0.75 * len(rows)
        network = BeliefNetwork.train(rows[~held_out], _LAYERS, settings.rbm_updates, rng)
        return network.arrays() | {"own_error": np.array([_error(network, rows[held_out])])}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        rows = _visible(pair.source, *pair.phi.view(pair.probe))
        error = _error(BeliefNetwork.from_arrays(prepared), rows)
        return float(abs(np.log(error / prepared["own_error"][0])))


def _visible(source: Source, states: Array, codes: Array, changes: Array) -> Array:
    return np.hstack([states, codes, changes @ source.model.change_scale]) / _SIGMA


def _error(network: BeliefNetwork, rows: Array) -> float:
    return float(np.sqrt(((rows - network.reconstruct(rows)) ** 2).mean(1)).mean())
