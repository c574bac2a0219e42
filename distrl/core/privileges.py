"""What a method may ask of a task beyond `reset` and `step`. The default methods ask for none."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions


@runtime_checkable
class Simulator(Protocol):
    def simulate(self, observations: Array, actions: Array) -> tuple[Array, Array, Array]:
        """One step from each row: next observations, rewards, and whether it terminated."""


@dataclass(frozen=True)
class FiniteModel:
    """A tabular task. Its last state is one more than the task has: the one after termination.

    Attributes:
        transitions: (states, actions, states) probabilities.
        rewards: (states, actions) expectations.
        exact: whether the task gave it; otherwise it was estimated from steps.
    """

    transitions: Array
    rewards: Array
    exact: bool


def estimate_table(steps: Transitions, action_set: ActionSet) -> FiniteModel:
    """Estimate a table by counting one-hot steps. An untried action terminates with no reward."""
    size = steps.observations.shape[1] + 1
    states, choices = steps.observations.argmax(1), action_set.nearest(steps.actions)
    following = np.where(steps.terminated, size - 1, steps.next_observations.argmax(1))
    counts, paid = np.zeros((size, len(action_set), size)), np.zeros((size, len(action_set)))
    np.add.at(counts, (states, choices, following), 1)
    np.add.at(paid, (states, choices), steps.rewards)
    counts[counts.sum(2) == 0, -1] = 1
    return FiniteModel(counts / counts.sum(2, keepdims=True), paid / counts.sum(2), exact=False)


@dataclass(frozen=True)
class Outline:
    """What is known of a task before its first step, for a method's `check`."""

    name: str
    sensor_names: tuple[str, ...]
    action_set: ActionSet
    finite: bool
    simulates: bool = False
