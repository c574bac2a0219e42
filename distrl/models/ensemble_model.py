"""An ensemble as a simulator of the target, corrected round by round on the target's steps."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Whitening
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.models.dynamics import charge_for_leaving
from distrl.models.ensemble import MEMBERS, Ensemble

_MOST_ROWS = 6000
_REMEMBERED_ENDINGS = 256
_RATE = 2e-3
# A lane is lost where the members disagree this many times more than they do on all but 1% of the
# steps that they know.
_DOUBT_LIMIT = 3.0
# The source's states that rollouts start from, as a share of the target's.
_SOURCE_STARTS, _ENOUGH_STARTS = 0.3, 3000
# Simulation adds this many times the typical error, which is measured on steps that were fitted.
_NOISE = 1.5


@dataclass(frozen=True)
class EnsembleModel:
    """`Dynamics` in which each step of each lane is predicted by a member drawn at random.

    Attributes:
        source_steps: the source's steps in the target's terms, if the ensemble came from a source.
        noise: (sensors,); the deviation of the noise that simulation adds.
        doubt_limit: the disagreement between members past which a lane is lost.
        endings: the latest real steps that terminated, or else the source's.
        worst_pace: the mean reward of the worst real episode.
    """

    ensemble: Ensemble
    source_steps: Transitions | None
    action_set: ActionSet
    horizon: int
    starts: Array
    visited: Array
    visited_actions: Array
    noise: Array
    doubt_limit: float
    reward_range: tuple[float, float]
    endings: Transitions
    worst_pace: float

    @classmethod
    def fit(
        cls,
        start: Ensemble,
        source_steps: Transitions | None,
        experience: Experience,
        updates: int,
        rng: np.random.Generator,
        translated: bool = False,
    ) -> "EnsembleModel":
        """Train the ensemble on from `start`, and return it as a model.

        Source steps that a family's machine has `translated` are as good as real ones for starting
        rollouts, so more of them are used while real steps are few.
        """
        from distrl.models.ensemble_training import train

        steps = experience.steps
        ensemble = train(start, steps, source_steps, updates, _RATE, rng)
        known = real = steps.sample(_MOST_ROWS, rng)
        if source_steps:
            count = max(
                round(_SOURCE_STARTS * len(real)), translated * (_ENOUGH_STARTS - len(real))
            )
            borrowed = source_steps.sample(count, rng)
            known = Transitions.concatenate([real, borrowed])
        visited = ensemble.states(known.observations)
        outputs = ensemble.members(visited, known.actions)
        errors = (real.changes - ensemble.expected(real)[0]) @ ensemble.states.matrix
        rewards = np.concatenate(
            [part.rewards[~part.terminated] for part in (steps, source_steps) if part]
        )
        rewards = rewards if rewards.size else steps.rewards
        ended = source_steps if source_steps and not steps.terminated.any() else steps
        return cls(
            ensemble=ensemble,
            source_steps=source_steps,
            action_set=experience.action_set,
            horizon=experience.horizon,
            starts=ensemble.states(steps.observations[steps.first_rows]),
            visited=visited,
            visited_actions=known.actions,
            noise=_NOISE * np.median(np.abs(errors), axis=0),
            endings=ended[ended.terminated][-_REMEMBERED_ENDINGS:],
            worst_pace=_worst_pace(steps),
            doubt_limit=_DOUBT_LIMIT * float(np.quantile(_doubt(outputs), 0.99)),
            reward_range=(float(rewards.min()), float(rewards.max() + 0.2 * np.ptp(rewards))),
        )

    @property
    def frame(self) -> Whitening:
        return self.ensemble.states

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        return states

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        ensemble, lanes = self.ensemble, np.arange(len(states))
        outputs = ensemble.members(states, actions)
        drawn = ensemble.outputs.inverse(outputs[rng.integers(MEMBERS, size=len(lanes)), lanes])
        following = states + drawn[:, :-1] @ self.frame.matrix
        following += self.noise * rng.standard_normal(states.shape)
        ended, prizes = ensemble.endings(following)
        rewards = drawn[:, -1].clip(*self.reward_range) + ended * prizes
        if self.endings and ended.any():
            # A failure's price is far outside the range that the network can be trusted to reach.
            known = self.frame(self.endings.next_observations)
            rewards[ended] = self.endings.rewards[cdist(following[ended], known).argmin(1)]
        lost = (_doubt(outputs) > self.doubt_limit) & ~ended
        if lost.any():
            charge = charge_for_leaving(rewards[lost], self.reward_range[0], steps_left)
            if self.endings:
                # What lies beyond the data may be an ending. One jolt in the reward, charged for
                # every step left, would be far worse than any episode, and wreck the critics.
                charge = np.minimum(np.maximum(charge, self.worst_pace * steps_left), 0)
            rewards[lost] = charge
        return following, rewards, ended | lost, lost

    def predicted_changes(self, steps: Transitions) -> Array:
        return self.ensemble.expected(steps)[0]


def _worst_pace(steps: Transitions) -> float:
    """An unusually short episode counts as one of the usual length."""
    firsts = np.flatnonzero(steps.first_rows)
    lengths = np.diff(firsts, append=len(steps))
    return float((np.add.reduceat(steps.rewards, firsts) / lengths.clip(np.median(lengths))).min())


def _doubt(outputs: Array) -> Array:
    """The root mean square distance of the members' predictions from their mean."""
    return np.sqrt(outputs.var(0).mean(1))
