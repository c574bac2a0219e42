"""Actors: observations in, action vectors out, and all of it data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.memory import Memory
from distrl.policies.network import Network


@dataclass(frozen=True)
class Actor(ABC):
    """A deterministic policy on flat vectors. `kind` names its class on disk."""

    kind: ClassVar[str]

    network: Network

    @abstractmethod
    def decode(self, outputs: Array) -> Array:
        """The actions that the network's outputs stand for."""

    @abstractmethod
    def output_spread(self, observations: Array) -> float:
        """The size of a change in the outputs that clearly changes the actions."""

    def act(self, observations: Array) -> Array:
        """The action for one observation, or a row of actions for each row of observations."""
        return self.decode(self.network(observations))

    def behind(self, view: Affine) -> Self:
        """The same actor, fed through `view`."""
        return replace(self, network=self.network.behind(view))

    def ignoring(self, clocks: Clocks) -> Self:
        return self.behind(clocks.view(self.inputs)) if clocks else self

    @property
    def inputs(self) -> int:
        return len(self.network.scaling.matrix)

    @property
    def reads_baseline(self) -> bool:
        """Whether its last inputs are the baseline's action."""
        return False

    def layout(self, memory: Memory) -> Memory:
        """The part of a task's stacked observations that it reads."""
        return memory.of_inputs(self.inputs, self.reads_baseline)

    def within(self, memory: Memory) -> Self:
        """The same actor on whole stacked observations, which may hold more than it reads."""
        if self.inputs == memory.size:
            return self
        columns = memory.columns_of(self.layout(memory))
        return self.behind(Affine.linear(np.eye(memory.size)[:, columns]))


@dataclass(frozen=True)
class DiscreteActor(Actor):
    """Takes the row of `discretised_actions` whose output is the largest."""

    kind = "menu"  # The stored and released name for discretised actions.

    discretised_actions: Array

    def decode(self, outputs: Array) -> Array:
        return self.discretised_actions[outputs.argmax(-1)]

    def output_spread(self, observations: Array) -> float:
        return float(np.median(np.ptp(self.network(observations), axis=1)))


@dataclass(frozen=True)
class ContinuousActor(Actor):
    """Squashes the outputs with tanh. `readout` makes actions of them, within `low` and `high`."""

    kind = "continuous"

    readout: Affine
    low: Array
    high: Array

    def decode(self, outputs: Array) -> Array:
        return np.minimum(np.maximum(self.readout(np.tanh(outputs)), self.low), self.high)

    def output_spread(self, observations: Array) -> float:
        return 1.0


@dataclass(frozen=True)
class LinearActor(ContinuousActor):
    """An actor without tanh: its actions are affine in its inputs, up to their bounds."""

    kind = "linear"

    with_baseline: bool

    @classmethod
    def of(
        cls, outputs: Affine, readout: Affine, action_set: ActionSet, with_baseline: bool = False
    ) -> "LinearActor":
        network = Network(outputs, (np.eye(outputs.size),), (np.zeros(outputs.size),))
        return cls(network, readout, *action_set.bounds, with_baseline)

    @classmethod
    def following_baseline(cls, memory: Memory) -> "LinearActor":
        """The actor that returns the baseline's action unchanged."""
        sensors, controls = memory.sensors, memory.controls
        baseline_actions = Affine.linear(np.eye(sensors + controls, controls, -sensors))
        unbounded = np.full(controls, np.inf)
        actor = cls.of(baseline_actions, Affine.linear(np.eye(controls)), memory.action_set, True)
        return replace(actor, low=-unbounded, high=unbounded)

    @property
    def reads_baseline(self) -> bool:
        return self.with_baseline

    def decode(self, outputs: Array) -> Array:
        return np.minimum(np.maximum(self.readout(outputs), self.low), self.high)


ACTORS: dict[str, type[Actor]] = {
    actor.kind: actor for actor in (DiscreteActor, ContinuousActor, LinearActor)
}
