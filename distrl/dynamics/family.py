"""A source's family as an entry stores it, and the samples that it gives for a target."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.fitting import LARGEST_RESIDUAL, Accuracy
from distrl.dynamics.inference import Evidence, validated_ridge
from distrl.dynamics.machine import Machine

_REMEMBERED_ENDINGS = 256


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

    def transferred(self, machine: Machine, steps: Transitions, rate: float = 1.0) -> Transitions:
        """The samples, with what the target would have done in their states.

        That is the inferred machine's prediction, and a cross-validated linear fit of its errors
        on the target's `steps`, which takes up changes that no member has, such as a slope.
        """
        samples, running = self.samples, ~steps.terminated | steps.terminated.all()
        errors = np.column_stack([steps.changes, steps.rewards]) - machine.predict(steps, rate)
        errors, layer = errors[running], machine.source_layer(machine.inputs(steps)[running])
        largest = 2 * LARGEST_RESIDUAL * np.median(np.abs(errors), axis=0)
        correction = validated_ridge(layer.astype(float), errors.clip(-largest, largest))[0]
        outputs = machine.predict(samples, rate)
        outputs += machine.source_layer(machine.inputs(samples)) @ correction
        reached = samples.observations + outputs[:, :-1]
        ended, rewards = machine.ends(reached), outputs[:, -1]
        if samples.terminated.any():
            rewards[ended] = terminal_rewards(endings_of(samples), machine, reached[ended])
        cut = (samples.terminated | samples.truncated) & ~ended
        return Transitions(samples.observations, samples.actions, rewards, reached, ended, cut)


def endings_of(steps: Transitions) -> Transitions:
    return steps[steps.terminated][-_REMEMBERED_ENDINGS:]


def terminal_rewards(endings: Transitions, machine: Machine, reached: Array) -> Array:
    """The reward of the nearest ending. It may lie far outside what a network could reach."""
    apart = cdist(machine.states(reached), machine.states(endings.next_observations))
    return endings.rewards[apart.argmin(1)]


def short_runs(
    steps: Transitions, count: int, length: int, rng: np.random.Generator
) -> Transitions:
    """About `count` of the steps, in random runs of `length`, so that most keep their past."""
    firsts = length * rng.permutation(-(-len(steps) // length))[: count // length]
    rows = (np.sort(firsts)[:, None] + np.arange(length)).ravel()
    runs = steps[rows := rows[rows < len(steps)]]
    breaks = np.append(np.diff(rows) > 1, True)
    return replace(runs, truncated=(runs.truncated | breaks) & ~runs.terminated)
