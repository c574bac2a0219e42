"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005), linear or with extra trees."""

from dataclasses import dataclass

import numpy as np

from distrl.agents.fitted_q import value_range
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.samples import Experience, Samples, together
from distrl.core.seeds import draw_seed
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.policies.imitation import imitate
from distrl.policies.network import Network
from distrl.thesis.learners.features import FeatureMaker, radial_features
from distrl.thesis.learners.linear import Batch, projection

_LINEAR_ITERATIONS = 300
_TREE_ITERATIONS = 50
_TREES = 10


@dataclass(frozen=True)
class FQI:
    features: FeatureMaker = radial_features

    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network:
        if settings.fqi_regressor == "trees":
            steps, weights = together(experience, samples)
            values = tree_values(steps, weights, experience.action_set, settings.discount, rng)
            # A policy is stored as a network, so one learns what the trees prefer.
            return imitate(steps.observations, values.max(1, keepdims=True) - values, rng)
        batch, features = Batch.of(experience, samples, self.features, settings, rng)
        return features.network(linear_fqi(batch, settings.discount))


def linear_fqi(batch: Batch, discount: float) -> Array:
    """(features, actions) weights. Values are clipped to what the rewards allow, since a linear
    fit can otherwise diverge."""
    bounds = value_range(batch.rewards, batch.continuing == 0, discount)
    fits = [
        (rows, projection(batch.before[rows], batch.weights[rows])) for rows in batch.by_action()
    ]
    weights = np.zeros((batch.before.shape[1], batch.action_count))
    for _ in range(_LINEAR_ITERATIONS):
        targets = batch.rewards + batch.continuing * (batch.after @ weights).max(1).clip(*bounds)
        weights = np.column_stack([fit @ targets[rows] for rows, fit in fits])
    return weights


def tree_values(
    steps: Transitions,
    weights: Array,
    action_set: ActionSet,
    discount: float,
    rng: np.random.Generator,
) -> Array:
    """(steps, actions): the final trees' values at each step's observation."""
    from sklearn.ensemble import ExtraTreesRegressor

    trees = ExtraTreesRegressor(_TREES, min_samples_leaf=2, random_state=draw_seed(rng))
    inputs = np.hstack([steps.observations, action_set.features(steps.actions)])

    def values(observations: Array) -> Array:
        discretised = np.tile(action_set.discretised_features, (len(observations), 1))
        asked = np.hstack([observations.repeat(len(action_set), 0), discretised])
        return trees.predict(asked).reshape(len(observations), -1)

    trees.fit(inputs, steps.rewards, weights)
    for _ in range(_TREE_ITERATIONS):
        future = discount * ~steps.terminated * values(steps.next_observations).max(1)
        trees.fit(inputs, steps.rewards + future, weights)
    return values(steps.observations)
