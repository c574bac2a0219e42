"""What a policy may know beyond the present observation.

A *stacked observation* is the observation, then the slots of the latest steps, the newest first,
and then the baseline's action if there is any. A slot holds a step's observation, its action, and
1. Before an episode has had that step, it holds the first observation, the middle action, and 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

MAX_LENGTH = 32


@dataclass(frozen=True)
class Memory:
    """The layout of a stacked observation. Methods take one row, or an array of rows.

    Attributes:
        length: the number of slots.
        with_baseline: whether the baseline's action for the present observation comes last.
        max_change: how far a control may move in one step, as a share of its range. That needs a
            slot to hold the last action.
    """

    sensors: int
    action_set: ActionSet
    length: int = 0
    with_baseline: bool = False
    max_change: float | None = None

    @property
    def controls(self) -> int:
        return len(self.action_set.controls)

    @property
    def slot(self) -> int:
        return self.sensors + self.controls + 1

    @property
    def remembered(self) -> int:
        """The size of a stacked observation without the baseline's action."""
        return self.sensors + self.length * self.slot

    @property
    def size(self) -> int:
        return self.remembered + self.with_baseline * self.controls

    @property
    def without_baseline(self) -> "Memory":
        return replace(self, with_baseline=False)

    @cached_property
    def middle_action(self) -> Array:
        levels = (control.levels(3) for control in self.action_set.controls)
        return np.array([values[len(values) // 2] for values in levels], float)

    @cached_property
    def largest_move(self) -> Array:
        """How far each control may move in a step, less room for rounding actions to 32 bits."""
        low, high = self.action_set.bounds
        rounding = np.finfo(np.float32).eps * np.maximum(-low, high)
        return np.maximum((self.max_change or np.inf) * (high - low).clip(1e-300) - rounding, 0)

    def blank(self, observations: Array) -> Array:
        """The slots at the start of an episode."""
        slots = np.zeros((*observations.shape[:-1], self.slot))
        slots[..., : self.sensors], slots[..., self.sensors : -1] = observations, self.middle_action
        return np.tile(slots, self.length)

    def after(self, stacked: Array, actions: Array) -> Array:
        """The slots once those actions have been taken."""
        seen, older = stacked[..., : self.sensors], stacked[..., self.sensors :]
        slots = np.concatenate([seen, actions, np.ones_like(seen[..., :1]), older], axis=-1)
        return slots[..., : self.length * self.slot]

    def limited(self, stacked: Array, actions: Array) -> Array:
        """The actions within `max_change` of the last ones. An episode's first action is free."""
        if self.max_change is None:
            return actions
        newest = stacked[..., 2 * self.sensors : self.sensors + self.slot]
        last, room = newest[..., :-1], np.where(newest[..., -1:] > 0.5, self.largest_move, np.inf)
        return np.minimum(np.maximum(actions, last - room), last + room)

    def stack(self, steps: Transitions) -> Transitions:
        """Whole episodes, with stacked observations that lack the baseline's action."""
        if not self.length:
            return steps
        rows = np.arange(len(steps))
        firsts = rows - steps.ages
        earlier = rows[:, None] - np.arange(1, self.length + 1)
        filled = np.column_stack([steps.observations, steps.actions, np.ones(len(steps))])
        blank = self.blank(steps.observations[firsts]).reshape(len(steps), self.length, -1)
        slots = np.where((earlier >= firsts[:, None])[..., None], filled[earlier.clip(0)], blank)
        now = np.hstack([steps.observations, slots.reshape(len(steps), -1)])
        following = np.hstack([steps.next_observations, self.after(now, steps.actions)])
        return replace(steps, observations=now, next_observations=following)

    def of_inputs(self, inputs: int, with_baseline: bool) -> "Memory":
        """The layout that a policy with this number of `inputs` reads."""
        slots = (inputs - self.sensors - with_baseline * self.controls) // self.slot
        return replace(self, length=slots, with_baseline=with_baseline)

    def columns_of(self, other: "Memory") -> Array:
        """The columns of this layout that make up the layout `other`, which is no larger."""
        baseline_actions = self.remembered + np.arange(other.with_baseline * self.controls)
        return np.concatenate([np.arange(other.remembered), baseline_actions])

    def copies_of(self, sensors: tuple[int, ...]) -> tuple[int, ...]:
        """The columns of those sensors, in the present observation and in every slot."""
        starts = [0, *range(self.sensors, self.remembered, self.slot)]
        return tuple(start + sensor for start in starts for sensor in sensors)
