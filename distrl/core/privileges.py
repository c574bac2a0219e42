"""What a method may ask of a task beyond `reset` and `step`. The default methods ask for none."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array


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


@dataclass(frozen=True)
class Outline:
    """What is known of a task before its first step, for a method's `check`."""

    name: str
    sensor_names: tuple[str, ...]
    action_set: ActionSet
    finite: bool
    simulates: bool = False
