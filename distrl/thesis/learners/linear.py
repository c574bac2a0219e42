"""Steps as the linear learners see them."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience, Samples, together
from distrl.core.settings import Settings
from distrl.thesis.learners.features import FeatureMaker, RadialFeatures, feature_count

RIDGE = 1e-4


@dataclass(frozen=True)
class Batch:
    """One row a step.

    Attributes:
        before, after: the features of its observation and of the next.
        continuing: the discount, or 0 after termination.
        joined: whether the next row goes on from this one.
    """

    before: Array
    choices: Array
    rewards: Array
    after: Array
    continuing: Array
    joined: Array
    weights: Array
    action_count: int

    @classmethod
    def of(
        cls,
        experience: Experience,
        samples: Samples | None,
        make_features: FeatureMaker,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple["Batch", RadialFeatures]:
        (steps, weights), action_count = together(experience, samples), len(experience.action_set)
        count = feature_count(settings.features, action_count)
        features = make_features(steps.observations, count, rng)
        batch = cls(
            before=features(steps.observations),
            choices=experience.action_set.nearest(steps.actions),
            rewards=steps.rewards,
            after=features(steps.next_observations),
            continuing=settings.discount * ~steps.terminated,
            joined=np.append(~steps.first_rows[1:], False),
            weights=weights,
            action_count=action_count,
        )
        return batch, features

    def by_action(self) -> list[Array]:
        return [np.flatnonzero(self.choices == choice) for choice in range(self.action_count)]


def projection(features: Array, weights: Array) -> Array:
    """The matrix that takes each row's target to the weighted ridge fit."""
    weighted = features.T * weights
    return np.linalg.solve(weighted @ features + RIDGE * np.eye(features.shape[1]), weighted)
