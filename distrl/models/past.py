"""A run's real steps with their past, and models that predict from that past."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, standardising, varying
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.models.dynamics import Dynamics
from distrl.models.extended import Extended, extended_frame


@dataclass(frozen=True)
class _ActionsAndSlots(ActionSet):
    """Rows that hold an action and then slots. `scales` standardises the slots."""

    scales: Frame

    @cached_property
    def _alone(self) -> ActionSet:
        return ActionSet(self.controls)

    @cached_property
    def menu_features(self) -> Array:
        return np.pad(self._alone.menu_features, ((0, 0), (0, self.scales.size)))

    def features(self, actions: Array) -> Array:
        count = len(self.controls)
        return np.hstack(
            [self._alone.features(actions[:, :count]), self.scales(actions[:, count:])]
        )


@dataclass(frozen=True)
class Past:
    """Real steps with their memory. `experience` holds whole episodes; `memory` has no advice.

    A *plant model* is any `Dynamics` that was fitted to `for_plant`. To it the slots are further
    inputs beside the action, so it needs to know nothing of memory.
    """

    experience: Experience
    memory: Memory

    @cached_property
    def situations(self) -> Experience:
        """The experience with situations in place of observations, for learners."""
        return replace(self.experience, steps=self.memory.situated(self.experience.steps))

    @property
    def slots(self) -> Array:
        return self.situations.steps.observations[:, self.memory.sensors :]

    @cached_property
    def steady(self) -> Array:
        """A mask of the sensors that differ between episodes alone, such as a set-point."""
        steps = self.experience.steps
        still = np.abs(steps.changes).max(0) <= 1e-9 * np.abs(steps.observations).max(0)
        return still & varying(steps.observations)

    @cached_property
    def for_plant(self) -> Experience:
        experience = self.experience
        if not self.memory.length:
            return experience
        steps = replace(experience.steps, actions=np.hstack([experience.steps.actions, self.slots]))
        inputs = _ActionsAndSlots(experience.action_set.controls, standardising(self.slots))
        return replace(experience, steps=steps, action_set=inputs)

    def model(self, plant: Dynamics) -> Dynamics:
        """The plant model as a model of situations."""
        return Remembering.of(plant, self) if self.memory.length or self.steady.any() else plant


@dataclass(frozen=True)
class Remembering(Extended):
    """`Dynamics` of situations, around a plant model.

    The slots are updated exactly, the limit on changes is applied, and the `steady` sensors are
    held free of the plant model's noise.
    """

    memory: Memory
    steady: Array

    @classmethod
    def of(cls, plant: Dynamics, past: Past) -> "Remembering":
        steps, memory = past.situations.steps, past.memory
        frame = extended_frame(plant.frame, past.slots.shape[1])
        real = frame(steps.observations)
        starts, visited = real[steps.first_rows], real if memory.length else plant.visited
        return cls(plant, memory.action_set, frame, starts, visited, memory, past.steady)

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        frame, memory = self.inner.frame, self.memory
        now, slots = self.parts(states)
        situations = np.hstack([seen := frame.inverse(now), slots])
        actions = memory.limited(situations, actions)
        following, *outcome = self.inner.step(now, np.hstack([actions, slots]), steps_left, rng)
        if self.steady.any():
            following = frame(np.where(self.steady, seen, frame.inverse(following)))
        rewards, ended, lost = outcome
        return np.hstack([following, memory.after(situations, actions)]), rewards, ended, lost
