"""The Gromov-Wasserstein distance (Mémoli, 2011) between two tasks' clouds of steps."""

import numpy as np
from scipy.spatial.distance import cdist

from distrl.alignment.pair import Pair
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings

_POINTS = 150


class GromovWasserstein:
    """A measure that compares distances within each cloud of whitened (x, u, Δx), without φ."""

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        probe = Probe.of(source.probe, source.action_set, source.model.coordinates, rng)
        return {"cloud": _cloud(probe)}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        return gromov_wasserstein(prepared["cloud"], _cloud(pair.probe))


def gromov_wasserstein(first: Array, second: Array) -> float:
    """The root mean square distortion of the best coupling found, with mean distances of 1."""
    import ot

    ours, theirs = (cdist(points, points) for points in (first, second))
    ours, theirs = ours / (ours.mean() or 1.0), theirs / (theirs.mean() or 1.0)
    # The problem is not convex. Points that are equally far out make a good first coupling.
    start = ot.emd_1d(ours.mean(1), theirs.mean(1))
    squared = ot.gromov.gromov_wasserstein2(ours, theirs, G0=start, max_iter=50)
    return float(np.sqrt(max(squared, 0)))


def _cloud(probe: Probe) -> Array:
    changes = probe.changes / (probe.changes.std() or 1.0)
    rows = np.linspace(0, len(probe) - 1, min(_POINTS, len(probe))).astype(int)
    return np.hstack([probe.states, probe.codes, changes])[rows]
