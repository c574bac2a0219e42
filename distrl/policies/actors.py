"""Actors: observations in, action vectors out, and all of it data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.frames import Frame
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

    def behind(self, view: Frame) -> Self:
        """The same actor, fed through `view`."""
        return replace(self, network=self.network.behind(view))

    def ignoring(self, clocks: Clocks) -> Self:
        return self.behind(clocks.view(len(self.network.frame.matrix))) if clocks else self


@dataclass(frozen=True)
class MenuActor(Actor):
    """Takes the row of `menu` whose output is the largest."""

    kind = "menu"

    menu: Array

    def decode(self, outputs: Array) -> Array:
        return self.menu[outputs.argmax(-1)]

    def output_spread(self, observations: Array) -> float:
        return float(np.median(np.ptp(self.network(observations), axis=1)))


@dataclass(frozen=True)
class ContinuousActor(Actor):
    """Squashes the outputs with tanh. `readout` makes actions of them, within `low` and `high`."""

    kind = "continuous"

    readout: Frame
    low: Array
    high: Array

    def decode(self, outputs: Array) -> Array:
        return np.minimum(np.maximum(self.readout(np.tanh(outputs)), self.low), self.high)

    def output_spread(self, observations: Array) -> float:
        return 1.0


ACTORS: dict[str, type[Actor]] = {actor.kind: actor for actor in (MenuActor, ContinuousActor)}
