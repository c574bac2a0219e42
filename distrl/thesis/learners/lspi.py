"""Least-squares policy iteration (Lagoudakis and Parr, 2003)."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.policies.network import Network
from distrl.thesis.learners.features import FeatureMaker, radial_features
from distrl.thesis.learners.linear import RIDGE, Batch

_MOST_ITERATIONS = 20


@dataclass(frozen=True)
class LSPI:
    features: FeatureMaker = radial_features

    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network:
        batch, features = Batch.of(experience, samples, self.features, settings, rng)
        return features.network(lspi(batch))


def lspi(batch: Batch, iterations: int = _MOST_ITERATIONS) -> Array:
    """(features, actions) weights. LSTD-Q solves  Σ φ(s, a) (φ(s, a) - γ φ(s', π(s')))ᵀ w = Σ φ r.

    φ(s, a) is zero outside the action's block, so only blocks are multiplied, and after the first
    iteration only for the rows whose greedy action has changed.
    """
    size, action_count = batch.before.shape[1], batch.action_count
    weighted = batch.before * batch.weights[:, None]
    system, paid = (
        np.zeros((action_count, size, action_count, size)),
        np.zeros((action_count, size)),
    )
    for choice, rows in enumerate(batch.by_action()):
        system[choice, :, choice] = weighted[rows].T @ batch.before[rows] + RIDGE * np.eye(size)
        paid[choice] = batch.rewards[rows] @ weighted[rows]
    weighted *= batch.continuing[:, None]

    weights: Array = np.zeros((action_count, size))
    greedy = np.full(len(batch.rewards), -1)
    for _ in range(iterations):
        greedy, before = (batch.after @ weights.T).argmax(1), greedy
        if not (changed := np.flatnonzero(greedy != before)).size:
            break
        moves = np.column_stack([batch.choices, before, greedy])[changed]
        kinds = moves @ [(action_count + 1) ** 2, action_count + 1, 1]
        for kind, example in zip(*np.unique(kinds, return_index=True), strict=True):
            rows, (choice, old, new) = changed[kinds == kind], moves[example]
            block = weighted[rows].T @ batch.after[rows]
            system[choice, :, new] -= block
            if old >= 0:
                system[choice, :, old] += block
        weights = np.linalg.solve(system.reshape(paid.size, -1), paid.ravel()).reshape(paid.shape)
    return weights.T
