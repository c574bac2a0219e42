"""A source's family as an entry stores it."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.transitions import Transitions
from distrl.dynamics.fitting import Accuracy
from distrl.dynamics.inference import Evidence
from distrl.dynamics.machine import Machine


@dataclass(frozen=True)
class Family:
    """A machine and its samples, in the source's own sensors and actions.

    Attributes:
        machine: at the hidden layer of the source itself.
        samples: short runs of the steps of many members.
        accuracy: how well calibration did on members that the machine never saw.
    """

    machine: Machine
    samples: Transitions
    accuracy: Accuracy

    def inferred(self, steps: Transitions, rate: float = 1.0) -> Machine:
        """The machine at the hidden layer of a target, whose steps last `rate` of the source's."""
        machine = self.machine
        if rate != 1:
            surprise = steps.changes - machine.predict(steps, rate)[:, :-1]
            changes = machine.predict(steps)[:, :-1] + surprise / rate
            steps = replace(steps, next_observations=steps.observations + changes)
        return replace(machine, hidden=Evidence.of(machine, steps).hidden())


def short_runs(
    steps: Transitions, count: int, length: int, rng: np.random.Generator
) -> Transitions:
    """About `count` of the steps, in random runs of `length`, so that most keep their past."""
    firsts = length * rng.permutation(-(-len(steps) // length))[: count // length]
    rows = (np.sort(firsts)[:, None] + np.arange(length)).ravel()
    runs = steps[rows := rows[rows < len(steps)]]
    breaks = np.append(np.diff(rows) > 1, True)
    return replace(runs, truncated=(runs.truncated | breaks) & ~runs.terminated)
