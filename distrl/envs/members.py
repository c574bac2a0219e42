"""Versions of one task, to sample side by side."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from distrl.core.errors import InputError
from distrl.core.seeds import generator
from distrl.envs.examination import examine
from distrl.envs.parallel import Copies, LearningEnvs
from distrl.envs.task import Recipe


class Members(Copies):
    """Its parallel environments are those members in turn."""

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

    def parallel(self, count: int, rng: np.random.Generator) -> LearningEnvs:
        envs = super().parallel(count, rng)
        for env in self.envs:
            if env.spaces.sensors != self.first.spaces.sensors:
                raise InputError(
                    f"'{env.name}' has {env.spaces.sensors} sensors, and '{self.first.name}' has "
                    f"{self.first.spaces.sensors}. The members of a family need the same ones."
                )
        return envs
