"""A model in which a copy of the baseline supplies the baseline's action.

The copy only serves training and forecasts. On the target, the baseline itself is asked.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, side_by_side
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.states import states_of
from distrl.policies.actors import Actor
from distrl.policies.imitation import clone, linear_clone

# A linear copy whose median error is under this share of the range is the baseline itself.
_EXACT = 1e-4


def copy_baseline(
    steps: Transitions, baseline_actions: Array, action_set: ActionSet, rng: np.random.Generator
) -> Actor:
    """A policy that predicts the baseline's next action from the next observation, the present one,
    and the baseline's present action.

    That covers a controller without state, and one with an integrator for each control.
    """
    inside = np.flatnonzero(~steps.first_rows) - 1
    # Where every episode has one step, no next baseline action is ever needed.
    rows, wanted = (
        (inside, baseline_actions[inside + 1]) if inside.size else (slice(None), baseline_actions)
    )
    inputs = np.hstack([steps.next_observations, steps.observations, baseline_actions])[rows]
    if not action_set.continuous:
        return clone(inputs, wanted, action_set, rng)
    copies: list[Actor] = [linear_clone(inputs, wanted, action_set)]
    if np.median(action_set.gaps(copies[0].act(inputs), wanted)) > _EXACT:
        copies.append(clone(inputs, wanted, action_set, rng))
    return min(copies, key=lambda copy: action_set.gaps(copy.act(inputs), wanted).mean())


@dataclass(frozen=True)
class ModelWithBaseline:
    """`Dynamics` whose state is that of `inner`, and then the baseline's action."""

    inner: Simulator
    baseline_copy: Actor
    action_set: ActionSet
    horizon: int
    scaling: InvertibleAffine
    starts: Array
    visited: Array

    @classmethod
    def of(
        cls, inner: Simulator, steps: Transitions, baseline_actions: Array, rng: np.random.Generator
    ) -> "ModelWithBaseline":
        baseline_copy = copy_baseline(steps, baseline_actions, inner.action_set, rng)
        as_it_is = Affine.linear(np.eye(baseline_actions.shape[1]))
        there, back = (
            side_by_side(each, as_it_is) for each in (inner.scaling, inner.scaling.inverse)
        )
        scaling, visited = (
            InvertibleAffine(there.matrix, there.offset, back),
            np.hstack([states_of(inner.machine, steps), baseline_actions]),
        )
        starts = visited[steps.first_rows]
        return cls(inner, baseline_copy, inner.action_set, inner.horizon, scaling, starts, visited)

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        return self.inner.sensed(states, rng)

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        scaling = self.inner.scaling
        now, baseline_actions = np.hsplit(states, [scaling.size])
        following, rewards, ended, uncertain = self.inner.step(now, actions, steps_left, rng)
        seen = [scaling.inverse(each)[:, : self.inner.machine.sensors] for each in (following, now)]
        baseline_actions = self.baseline_copy.act(np.hstack([*seen, baseline_actions]))
        return np.hstack([following, baseline_actions]), rewards, ended, uncertain
