"""A model that knows the latest actions, for a policy that does not.

If actuators lag, a model of single steps credits part of an action's effect to the state, and goes
wrong as soon as the policy changes.
"""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening
from distrl.core.memory import Memory
from distrl.core.transitions import Transitions
from distrl.models.dynamics import Dynamics
from distrl.models.extended import Extended


def with_earlier_actions(steps: Transitions, action_set: ActionSet, count: int) -> Transitions:
    """Whole episodes, in which each action is followed by the `count` before it."""
    actions_alone = Memory(0, action_set, count)
    nothing = steps.observations[:, :0]
    blind = replace(steps, observations=nothing, next_observations=nothing)
    slots = actions_alone.situated(blind).observations.reshape(len(steps), count, -1)[..., :-1]
    return replace(steps, actions=np.hstack([steps.actions, slots.reshape(len(steps), -1)]))


def holding(controls: int, count: int) -> Frame:
    """Takes an action to the same one and `count` earlier ones that equal it."""
    return Frame.linear(np.tile(np.eye(controls), count + 1))


@dataclass(frozen=True)
class Lagged(Extended):
    """`Dynamics` around a model that was fitted `with_earlier_actions`.

    Its states end with those actions, which its frame hides from a policy.
    """

    @classmethod
    def of(cls, plant: Dynamics, action_set: ActionSet, count: int) -> "Lagged":
        at_start, seen = np.tile(Memory(0, action_set).middle_action, count), plant.frame
        frame = Whitening(
            np.pad(seen.matrix, ((0, 0), (0, len(at_start)))),
            np.concatenate([seen.offset, at_start]),
            Frame(np.pad(seen.inverse.matrix, ((0, len(at_start)), (0, 0))), seen.inverse.offset),
        )
        starts, visited = (frame(seen.inverse(each)) for each in (plant.starts, plant.visited))
        return cls(plant, action_set, frame, starts, visited)

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        own = self.inner.sensed(self.parts(states)[0], rng)
        return np.hstack([own, np.tile(self.frame.offset[own.shape[1] :], (len(own), 1))])

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        now, earlier = self.parts(states)
        latest = np.hstack([actions, earlier])
        following, rewards, ended, lost = self.inner.step(now, latest, steps_left, rng)
        return np.hstack([following, latest[:, : earlier.shape[1]]]), rewards, ended, lost

    def predicted_changes(self, steps: Transitions) -> Array:
        count = (self.frame.size - self.inner.frame.size) // len(self.action_set.controls)
        return self.inner.predicted_changes(with_earlier_actions(steps, self.action_set, count))
