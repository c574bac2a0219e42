"""A model in which a copy of the baseline gives its advice.

The copy only serves practice and forecasts. On the target, the baseline itself advises.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.models.dynamics import Dynamics
from distrl.models.extended import Extended, extended_frame
from distrl.models.past import Past
from distrl.policies.actors import Actor
from distrl.policies.imitation import clone, linear_clone

# A linear copy that misses by less than this share of the range, in the median, is the law itself.
_EXACT = 1e-4


def copy_baseline(
    steps: Transitions, advice: Array, action_set: ActionSet, rng: np.random.Generator
) -> Actor:
    """A policy that predicts the baseline's next action from the next observation, the present one,
    and the baseline's present action.

    That covers a law without state, and one with an integrator for each control.
    """
    inside = np.flatnonzero(~steps.first_rows) - 1
    # Where every episode has one step, no next advice is ever needed.
    rows, wanted = (inside, advice[inside + 1]) if inside.size else (slice(None), advice)
    inputs = np.hstack([steps.next_observations, steps.observations, advice])[rows]
    if not action_set.continuous:
        return clone(inputs, wanted, action_set, rng)
    copies: list[Actor] = [linear_clone(inputs, wanted, action_set)]
    if np.median(action_set.gaps(copies[0].act(inputs), wanted)) > _EXACT:
        copies.append(clone(inputs, wanted, action_set, rng))
    return min(copies, key=lambda copy: action_set.gaps(copy.act(inputs), wanted).mean())


@dataclass(frozen=True)
class Advised(Extended):
    """`Dynamics` of situations with the advice, around a model of those without it."""

    advisor: Actor
    sensors: int

    @classmethod
    def of(cls, model: Dynamics, past: Past, advice: Array, rng: np.random.Generator) -> "Advised":
        steps, memory = past.situations.steps, past.memory
        advisor = copy_baseline(past.experience.steps, advice, memory.action_set, rng)
        frame = extended_frame(model.frame, memory.controls)
        visited = frame(np.hstack([steps.observations, advice]))
        starts = visited[steps.first_rows]
        return cls(model, memory.action_set, frame, starts, visited, advisor, memory.sensors)

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        frame = self.inner.frame
        now, advice = self.parts(states)
        following, rewards, ended, lost = self.inner.step(now, actions, steps_left, rng)
        seen = [frame.inverse(each)[:, : self.sensors] for each in (following, now)]
        advice = self.advisor.act(np.hstack([*seen, advice]))
        return np.hstack([following, advice]), rewards, ended, lost
