"""SARSA(λ) (Rummery and Niranjan, 1994), on the episodes that the loop has collected."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.policies.network import Network
from distrl.thesis.learners.features import FeatureMaker, radial_features
from distrl.thesis.learners.linear import Batch

EPSILON = 0.05
_TRACE = 0.8
_UPDATES = 80_000
_RATE = 0.5


@dataclass(frozen=True)
class Sarsa:
    """Linear SARSA(λ) that replays episodes, since target steps are too scarce to use once.

    The next action is drawn from the present ε-greedy policy, and the trace is cut where the
    episode took another.
    """

    features: FeatureMaker = radial_features

    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network:
        batch, features = Batch.of(experience, samples, self.features, settings, rng)
        return features.network(sarsa(batch, rng))


def sarsa(batch: Batch, rng: np.random.Generator) -> Array:
    """(features, actions) weights."""
    weights, trace = np.zeros((2, batch.action_count, batch.before.shape[1]))
    updates = max(_UPDATES, len(batch.rewards))
    wild = np.where(
        rng.random(updates) < EPSILON, rng.integers(batch.action_count, size=updates), -1
    )
    for update, rate in enumerate(np.linspace(_RATE, 0, updates)):
        row = update % len(batch.rewards)
        choice, values = batch.choices[row], weights @ batch.after[row]
        following = values.argmax() if wild[update] < 0 else wild[update]
        target = batch.rewards[row] + batch.continuing[row] * values[following]
        trace[choice] = np.maximum(trace[choice], batch.before[row])
        weights += (
            rate * batch.weights[row] * (target - weights[choice] @ batch.before[row]) * trace
        )
        on_policy = batch.joined[row] and batch.choices[row + 1] == following
        trace *= _TRACE * batch.continuing[row] * on_policy
    return weights.T
