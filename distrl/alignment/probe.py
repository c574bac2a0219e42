"""A task's random steps in whitened coordinates: the form in which tasks are compared."""

from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.sensor_matching import SensorProfile
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.goals import Goal
from distrl.core.regression import robust_ridge, with_constant
from distrl.core.samples import Experience
from distrl.core.sensors import state_scaling
from distrl.core.transitions import Transitions

_SCALING_FLOOR = 1e-3
# The fit of φ costs the square of the product of both tasks' directions.
MOST_DIRECTIONS = 24
# With more state directions than this, an affine map can be bent to fit any source.
LARGE = 10
# Effects weaker than this share of the strongest are taken for noise.
_WEAKEST_EFFECT = 0.2


@dataclass(frozen=True)
class Coordinates:
    """How a task's observations and actions are written for alignment.

    Attributes:
        scaling: whitens the observations of random behaviour.
        codes: (choices, rank); each action by its effect on the state, within [-1, 1]. Actions
            that push along one line get one number, whatever order they are listed in.
        profile: the statistics by which single sensors are matched.
    """

    scaling: InvertibleAffine
    codes: Array
    profile: SensorProfile

    @classmethod
    def of(
        cls, steps: Transitions, action_set: ActionSet, rng: np.random.Generator
    ) -> "Coordinates":
        scaling = state_scaling(steps, action_set, _SCALING_FLOOR)
        if scaling.size > MOST_DIRECTIONS:
            widest = Affine(np.eye(scaling.size)[:, -MOST_DIRECTIONS:], np.zeros(MOST_DIRECTIONS))
            scaling = InvertibleAffine.with_inverse(scaling.then(widest), steps.observations)
        smooth = _smooth_features(scaling(steps.observations), rng)
        actions = action_set.features(steps.actions)
        fit, _ = robust_ridge(np.hstack([actions, smooth]), steps.changes @ scaling.matrix, 0.1)
        effects = action_set.discretised_features @ fit[: actions.shape[1]]
        axes, strengths, _ = np.linalg.svd(effects - effects.mean(0), full_matrices=False)
        codes = axes[:, strengths >= _WEAKEST_EFFECT * strengths[0]]
        return cls(scaling, codes / np.abs(codes).max(0), SensorProfile.of(steps, actions))

    def coded(self, actions: Array, action_set: ActionSet) -> Array:
        """The codes of any actions. They are affine in an action's features."""
        fit = np.linalg.lstsq(with_constant(action_set.discretised_features), self.codes)[0]
        return with_constant(action_set.features(actions)) @ fit


@dataclass(frozen=True)
class Probe:
    """Steps as (x, u, Δx). In (s, a, s') the copy of s would hide the dynamics.

    Rows that jump, such as contacts, are left out: no smooth map explains them.

    Attributes:
        rewards: standardised; all zero unless the reward depends on the state.
        rows: where each step stands among the raw steps.
        rewarded: false for a log without rewards, whose goal is unknown.
    """

    coordinates: Coordinates
    action_set: ActionSet
    goal: Goal
    states: Array
    actions: Array
    codes: Array
    changes: Array
    rewards: Array
    terminated: Array
    rows: Array
    rewarded: bool = field(default=True, kw_only=True)

    @classmethod
    def of(
        cls,
        steps: Transitions,
        action_set: ActionSet,
        coordinates: Coordinates,
        rng: np.random.Generator,
        noisy: bool = False,
    ) -> "Probe":
        """For `noisy` sensors each change is replaced by its regression on (x, u)."""
        goal = Goal.of(steps, action_set)
        states, changes = (
            coordinates.scaling(steps.observations),
            steps.changes @ coordinates.scaling.matrix,
        )
        codes = coordinates.coded(steps.actions, action_set)
        causes = np.hstack([codes, _smooth_features(states, rng)])
        fit, weights = robust_ridge(causes, changes, 0.1)
        changes = causes @ fit if noisy else changes
        kept = weights > 0.5
        rewards, running = np.zeros(len(steps)), kept & ~steps.terminated
        if goal.reward_varies and running.any():
            centred = steps.rewards[running] - steps.rewards[running].mean()
            rewards[running] = centred / (centred.std() or 1.0)
        rows = np.arange(len(steps))
        columns = states, steps.actions, codes, changes, rewards, steps.terminated, rows
        return cls(coordinates, action_set, goal, *(column[kept] for column in columns))

    @classmethod
    def of_target(
        cls, experience: Experience, coordinates: Coordinates | None, rng: np.random.Generator
    ) -> "Probe":
        """In `coordinates`, or else in those of the steps themselves."""
        steps, action_set = experience.steps, experience.action_set
        coordinates = coordinates or Coordinates.of(steps, action_set, rng)
        probe = cls.of(steps, action_set, coordinates, rng, experience.sensor_noise is not None)
        return replace(probe, rewarded=experience.rewarded)

    @property
    def large(self) -> bool:
        """Whether it has so many state directions that an affine map can fit any source."""
        return self.states.shape[1] > LARGE

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: Array) -> "Probe":
        columns = (
            self.states,
            self.actions,
            self.codes,
            self.changes,
            self.rewards,
            self.terminated,
            self.rows,
        )
        chosen = [column[rows] for column in columns]
        return Probe(self.coordinates, self.action_set, self.goal, *chosen, rewarded=self.rewarded)


def _smooth_features(states: Array, rng: np.random.Generator) -> Array:
    size = states.shape[1]
    projection = rng.normal(size=(size + 1, 32)) * 0.7 / np.sqrt(size)
    return np.hstack([with_constant(states), np.tanh(with_constant(states) @ projection)])
