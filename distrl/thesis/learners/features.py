"""Features for the linear learners."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree
from scipy.special import softmax

from distrl.core.affine import Affine, whitening
from distrl.core.arrays import Array
from distrl.policies.network import Network

_MOST_WEIGHTS = 4096
_ROWS_CLUSTERED = 4000
# A bump's width, in distances to its nearest neighbour. Narrower ones overfit a small batch.
_OVERLAP = 2.0


@dataclass(frozen=True)
class RadialFeatures:
    """Gaussian bumps that are normalised to sum to 1, which is a softmax of affine scores."""

    scaling: Affine
    centres: Array
    width: float

    def _scores(self) -> Affine:
        return Affine(self.centres.T / self.width**2, -(self.centres**2).sum(1) / 2 / self.width**2)

    def __call__(self, observations: Array) -> Array:
        values = softmax(self._scores()(self.scaling(observations)), axis=1)
        # Subnormal numbers would slow every product that they are in.
        return np.where(values > 1e-30, values, 0)

    def network(self, weights: Array) -> Network:
        """The policy that is greedy for `self(observations) @ weights`."""
        scores = self._scores()
        biases = scores.offset, np.zeros(weights.shape[1])
        return Network(self.scaling, (scores.matrix, weights), biases, radial=True)


# From observations and the most features wanted, to the features.
FeatureMaker = Callable[[Array, int, np.random.Generator], RadialFeatures]


def radial_features(observations: Array, count: int, rng: np.random.Generator) -> RadialFeatures:
    """Radial features with k-means centres.

    If there are at most `count` distinct observations, each gets a narrow bump, as in a table.
    """
    scaling = whitening(observations, 0.05)
    points = scaling(np.unique(observations, axis=0))
    if len(points) <= count:
        return RadialFeatures(scaling, points, 0.1 * _spacing(points).min())
    with warnings.catch_warnings(action="ignore"):
        centres = kmeans2(
            rng.permutation(points)[:_ROWS_CLUSTERED], count, minit="points", rng=rng
        )[0]
    return RadialFeatures(scaling, centres, _OVERLAP * float(np.median(_spacing(centres))))


def feature_count(wanted: int, choices: int) -> int:
    return max(2, min(wanted, _MOST_WEIGHTS // choices))


def _spacing(points: Array) -> Array:
    return KDTree(points).query(points, [2])[0].clip(1e-3, 1e3)
