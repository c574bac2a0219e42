"""The target's dynamics, reward and endings, as far as the data shows them."""

from dataclasses import dataclass

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Whitening
from distrl.core.goals import Goal, discovery_prize
from distrl.core.regression import robust_ridge
from distrl.core.samples import Experience, Samples
from distrl.core.sensors import state_frame
from distrl.core.transitions import Transitions
from distrl.models.cross_validation import cross_validated_ridge
from distrl.models.dynamics import charge_for_leaving
from distrl.models.endings import Endings
from distrl.models.features import SMOOTHNESS_PRIORS, Features
from distrl.models.invariants import Invariants
from distrl.models.rewards import RewardNetwork

_FRAME_FLOOR = 0.02
_MOST_ROWS = 6000
# How far past the data the model is believed, as a share of the data's range.
_MARGIN = 0.15
# What a transferred ending or reward counts for, beside a real one.
_TRANSFERRED_WEIGHT = 0.1
# Squared errors of the smooth features' reward, as shares of its variance. Above the first, a
# network replaces them. Above the second, a network is tried, and kept if it halves their error.
_ROUGH_REWARD, _INEXACT_REWARD = 0.1, 0.003


@dataclass(frozen=True)
class SmoothModel:
    """`Dynamics` by regression on fixed features, which needs few steps of a small, smooth task.

    A lane that leaves the region that the data covers is lost. While nothing is known of the goal,
    leaving is rewarded and not charged for: the goal can only be out there.

    Attributes:
        coefficients: for each block of `features`, onto the change and then the reward.
        noise: (size,); the typical error on held-out real steps, which simulation adds.
        sensor_noise: turns standard normal draws into the sensors' noise, if they have any.
        starts: the first state of each real episode.
        visited: states of real and transferred steps.
    """

    frame: Whitening
    action_set: ActionSet
    horizon: int
    features: Features
    coefficients: tuple[Array, ...]
    rough_reward: RewardNetwork | None
    endings: Endings | None
    invariants: Invariants | None
    reward_range: tuple[float, float]
    bounds: tuple[Array, Array]
    exploring: bool
    noise: Array
    sensor_noise: Array | None
    starts: Array
    visited: Array

    @classmethod
    def fit(
        cls, experience: Experience, samples: Samples | None, rng: np.random.Generator
    ) -> "SmoothModel":
        real, action_set = experience.steps, experience.action_set
        steps = Transitions.concatenate([real, samples.steps]) if samples else real
        trust = np.append(
            np.ones(len(real)), _TRANSFERRED_WEIGHT * samples.weights if samples else []
        )
        frame = state_frame(steps, action_set, _FRAME_FLOOR)
        seen, goal = Goal.of(real, action_set), Goal.of(steps, action_set)
        if seen.unseen and seen.ending_is_good and not goal.reward_varies:
            # A mirrored φ puts the source's goal where the target has none, so the search goes on.
            goal = seen
        features = Features.draw(frame.size, action_set.menu_features.shape[1], rng)
        running = steps.rewards[~steps.terminated] if not steps.terminated.all() else steps.rewards
        reward_range = float(running.min()), float(running.max())
        visited, reached = frame(steps.observations), frame(steps.next_observations)
        if (invariants := Invariants.find(real.observations, frame)) and samples:
            visited, reached = (
                invariants.restore(invariants.restore(x)) for x in (visited, reached)
            )
        choices, rewards = action_set.nearest(steps.actions), steps.rewards.clip(*reward_range)

        design = np.hstack(
            features.blocks(visited, action_set.features(steps.actions)), dtype=float
        )
        outputs = np.column_stack([reached - visited, rewards])
        rows = np.sort(rng.permutation(len(real))[:_MOST_ROWS])
        penalties = [features.penalties(prior) for prior in SMOOTHNESS_PRIORS]
        _, inliers = robust_ridge(design[rows], outputs[rows, :-1], 1e-3 * penalties[1])
        prior = (design[len(real) :], outputs[len(real) :], samples.weights) if samples else None
        fit, errors = cross_validated_ridge(design[rows], outputs[rows], inliers, penalties, prior)

        rough_reward, missed = None, errors[:, -1]
        if goal.reward_varies and np.mean(missed**2) > _INEXACT_REWARD * rewards[rows].var():
            # A sharp reward that φ has moved even a little would contradict the real one.
            told = np.arange(len(steps)) < len(real) if seen.reward_varies else trust
            network = RewardNetwork.fit(reached, choices, rewards, told, len(action_set), rng)
            left = network.predict(reached[rows], choices[rows]) - rewards[rows]
            rough = np.mean(missed**2) > _ROUGH_REWARD * rewards[rows].var()
            if rough or np.abs(left).mean() < np.abs(missed).mean() / 2:
                rough_reward = network
        low, high = np.vstack([visited, reached]).min(0), np.vstack([visited, reached]).max(0)
        noisy = experience.sensor_noise
        return cls(
            frame=frame,
            action_set=action_set,
            horizon=experience.horizon,
            features=features,
            coefficients=features.split(fit.astype(np.float32)),
            rough_reward=rough_reward,
            endings=Endings.fit(reached, steps.terminated, steps.rewards, trust)
            if goal.ends
            else None,
            invariants=invariants,
            reward_range=reward_range,
            bounds=(low - _MARGIN * (high - low), high + _MARGIN * (high - low)),
            exploring=goal.unseen and goal.ending_is_good,
            noise=np.median(np.abs(errors[:, :-1]), axis=0),
            sensor_noise=None if noisy is None else noisy @ frame.matrix,
            starts=visited[: len(real)][real.first_rows],
            visited=visited,
        )

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        """The states as a policy would see them."""
        if self.sensor_noise is None:
            return states
        return (
            states + rng.standard_normal((len(states), len(self.sensor_noise))) @ self.sensor_noise
        )

    def expected(self, states: Array, actions: Array) -> tuple[Array, Array]:
        """The mean change, and the smooth features' reward."""
        blocks = self.features.blocks(states, self.action_set.features(actions))
        linear, squares, waves = map(np.matmul, blocks, self.coefficients)
        outputs = linear + squares + waves
        return outputs[:, :-1], outputs[:, -1]

    def predicted_changes(self, steps: Transitions) -> Array:
        changes = self.expected(self.frame(steps.observations), steps.actions)[0]
        return changes @ self.frame.inverse.matrix

    def outcomes(
        self, states: Array, actions: Array, following: Array, smooth: Array | None = None
    ) -> tuple[Array, Array]:
        """The rewards of given steps, and whether they terminate."""
        if self.rough_reward:
            rewards = self.rough_reward.predict(following, self.action_set.nearest(actions))
        else:
            rewards = self.expected(states, actions)[1] if smooth is None else smooth
        rewards, ended = rewards.astype(float).clip(*self.reward_range), np.zeros(len(states), bool)
        if self.endings and (ended := self.endings.reached(following)).any():
            rewards[ended] = self.endings.prizes(following[ended])
        return rewards, ended

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        """Next states, rewards, which lanes ended, and which of those were lost."""
        changes, smooth = self.expected(states, actions)
        following = states + changes + self.noise * rng.standard_normal(states.shape)
        if self.invariants:
            following = self.invariants.restore(following)
        rewards, ended = self.outcomes(states, actions, following, smooth)
        lost = ((following < self.bounds[0]) | (following > self.bounds[1])).any(1) & ~ended
        if lost.any():
            worst = self.reward_range[0]
            charge = charge_for_leaving(rewards, worst, steps_left)
            rewards = np.where(lost, discovery_prize(worst) if self.exploring else charge, rewards)
        return following, rewards, ended | lost, lost
