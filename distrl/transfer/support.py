"""A model of a log that gives no credit for actions that the log never tried in such a state.

In a controller's log, actions are correlated with states, and a fit may confuse their effects. No
real episode will correct that, so steps with untried actions are penalised (Fujimoto, Meger and
Precup, 2019; Kidambi et al., 2020).
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from distrl.core.actions import ActionSet
from distrl.core.affine import InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.rollouts import Dynamics

_MOST_ROWS, _NEIGHBOURS = 5000, 24
# An action counts as tried if each control came within this share of its range.
_NEAR = 0.25


@dataclass(frozen=True)
class Supported:
    """`Dynamics` like `model`. `actions` are the logged ones, in the states that `logged` holds."""

    model: Dynamics
    logged: KDTree
    actions: Array
    worst_reward: float

    @classmethod
    def of(cls, model: Dynamics, steps: Transitions, rng: np.random.Generator) -> "Supported":
        rows = steps.sample(_MOST_ROWS, rng)
        worst = steps.rewards[~steps.terminated].min(initial=0)
        return cls(model, KDTree(model.scaling(rows.observations)), rows.actions, worst)

    @property
    def scaling(self) -> InvertibleAffine:
        return self.model.scaling

    @property
    def action_set(self) -> ActionSet:
        return self.model.action_set

    @property
    def horizon(self) -> int:
        return self.model.horizon

    @property
    def starts(self) -> Array:
        return self.model.starts

    @property
    def visited(self) -> Array:
        return self.model.visited

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        return self.model.sensed(states, rng)

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        following, rewards, ended, uncertain = self.model.step(states, actions, steps_left, rng)
        nearest = self.logged.query(
            self.scaling(self.scaling.inverse(states)), _NEIGHBOURS, eps=0.5
        )[1]
        gaps = self.action_set.gaps(self.actions[nearest], actions[:, None])
        untried = (gaps.min(1) > _NEAR).any(1)
        charged = np.minimum(rewards, (rewards + self.worst_reward) / 2)
        return following, np.where(untried, charged, rewards), ended, uncertain
