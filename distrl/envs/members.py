"""Versions of one task, to sample side by side."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.lanes import Lanes
from distrl.core.seeds import generator
from distrl.envs.examination import examine
from distrl.envs.lanes import Copies
from distrl.envs.task import Recipe


class Members(Copies):
    """Its lanes are those members in turn. `steps` counts all that they take."""

    def __init__(self, members: Sequence[Recipe]) -> None:
        with Copies(members[0].build) as alike:
            found = examine(alike, generator(0, "examine"))
        if found.shared:
            raise InputError(
                f"The copies of '{members[0].name}' all drive one simulator, so its members cannot "
                "be run side by side. Give each copy its own state."
            )
        turns = cycle(members)
        super().__init__(lambda: next(turns).build())
        self.in_batches, self.clocks, self.steps = False, found.clocks, found.steps

    def lanes(self, count: int, rng: np.random.Generator) -> Lanes:
        lanes = super().lanes(count, rng)
        for env in self._envs:
            if env.spaces.sensors != self.first.spaces.sensors:
                raise InputError(
                    f"'{env.name}' has {env.spaces.sensors} sensors, and '{self.first.name}' has "
                    f"{self.first.spaces.sensors}. The members of a family need the same ones."
                )
        return _Counted(lanes, self)


class _Counted:
    def __init__(self, inner: Lanes, members: Members) -> None:
        self._inner, self._members = inner, members
        self.count, self.action_set = inner.count, inner.action_set

    def reset(self, lanes: Array) -> Array:
        return self._inner.reset(lanes)

    def step(self, lanes: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        self._members.steps += len(lanes)
        return self._inner.step(lanes, actions)
