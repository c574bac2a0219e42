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
from distrl.models.endings import Endings
from distrl.models.features import SMOOTHNESS_PRIORS, Features

_FRAME_FLOOR = 0.02
_MOST_ROWS = 6000
# How far past the data the model is believed, as a share of the data's range.
_MARGIN = 0.15
_TRANSFERRED_ENDING_WEIGHT = 0.1


@dataclass(frozen=True)
class WorldModel:
    """A simulator on whitened states.

    A lane that leaves the region that the data covers ends there, and each step it had left pays
    halfway between its last reward and the worst, so no policy profits from guesses. While
    nothing is known of the goal, leaving is rewarded instead: the goal can only be out there.

    Attributes:
        noise: (size,); the typical error on held-out real steps, which simulation adds.
        error: that error, as a share of the typical change.
        starts: the first state of each real episode.
        visited: states of real and transferred steps.
    """

    frame: Whitening
    action_set: ActionSet
    menu_features: Array
    horizon: int
    features: Features
    coefficients: tuple[Array, ...]
    endings: Endings | None
    reward_range: tuple[float, float]
    bounds: tuple[Array, Array]
    exploring: bool
    noise: Array
    error: float
    starts: Array
    visited: Array

    @classmethod
    def fit(
        cls, experience: Experience, samples: Samples | None, rng: np.random.Generator
    ) -> "WorldModel":
        real, action_set = experience.steps, experience.action_set
        steps = Transitions.concatenate([real, samples.steps]) if samples else real
        frame = state_frame(steps, action_set, _FRAME_FLOOR)
        menu_features = action_set.features(action_set.menu).astype(np.float32)
        features = Features.draw(frame.size, menu_features.shape[1], rng)
        running = steps.rewards[~steps.terminated] if not steps.terminated.all() else steps.rewards

        def regression(rows: Transitions) -> tuple[Array, Array]:
            blocks = features.blocks(frame(rows.observations), action_set.features(rows.actions))
            rewards = np.clip(rows.rewards, running.min(), running.max())
            outputs = np.column_stack([rows.changes @ frame.matrix, rewards])
            return np.hstack(blocks, dtype=float), outputs

        design, outputs = regression(real[np.sort(rng.permutation(len(real))[:_MOST_ROWS])])
        penalties = [features.penalties(prior) for prior in SMOOTHNESS_PRIORS]
        _, weights = robust_ridge(design, outputs[:, :-1], 1e-3 * penalties[1])
        prior = (*regression(samples.steps), samples.weights) if samples else None
        coefficients, errors = cross_validated_ridge(design, outputs, weights, penalties, prior)
        widths = [
            block.shape[1]
            for block in features.blocks(frame(real.observations[:1]), menu_features[:1])
        ]

        states = frame(steps.next_observations)
        row_weights = np.ones(len(steps))
        row_weights[len(real) :] = _TRANSFERRED_ENDING_WEIGHT * samples.weights if samples else 0
        ends = steps.terminated.any()
        visited = frame(steps.observations)
        low, high = np.vstack([visited, states]).min(0), np.vstack([visited, states]).max(0)
        goal = Goal.of(steps, action_set)
        return cls(
            frame=frame,
            action_set=action_set,
            menu_features=menu_features,
            horizon=experience.horizon,
            features=features,
            coefficients=tuple(np.split(coefficients.astype(np.float32), np.cumsum(widths)[:-1])),
            endings=Endings.fit(states, steps.terminated, steps.rewards, row_weights)
            if ends
            else None,
            reward_range=(float(running.min()), float(running.max())),
            bounds=(low - _MARGIN * (high - low), high + _MARGIN * (high - low)),
            exploring=goal.unseen and goal.ending_is_good,
            noise=np.median(np.abs(errors[:, :-1]), axis=0),
            error=float(np.abs(errors[:, :-1]).sum() / (np.abs(outputs[:, :-1]).sum() or 1)),
            starts=visited[: len(real)][real.first_rows],
            visited=visited,
        )

    def step(
        self, states: Array, choices: Array, steps_left: Array | int, shocks: Array
    ) -> tuple[Array, Array, Array]:
        """Next states, rewards and terminations; `shocks` are standard normal draws."""
        blocks = self.features.blocks(states, self.menu_features[choices])
        outputs = sum(block @ part for block, part in zip(blocks, self.coefficients, strict=True))
        following = states + outputs[:, :-1] + self.noise * shocks
        worst, best = self.reward_range
        rewards = np.clip(outputs[:, -1], worst, best).astype(float)
        lost = ((following < self.bounds[0]) | (following > self.bounds[1])).any(1)
        if lost.any():
            charge = (min(worst, 0) + rewards) / 2 * steps_left
            rewards = np.where(lost, discovery_prize(worst) if self.exploring else charge, rewards)
        if self.endings is None:
            return following, rewards, lost
        ended = self.endings.reached(following)
        if ended.any():
            rewards[ended] = self.endings.prizes(following[ended])
        return following, rewards, ended | lost
