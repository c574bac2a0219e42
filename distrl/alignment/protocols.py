"""What a measure of distance and a mapping must do."""

from typing import Protocol, runtime_checkable

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.policies.actors import Actor


@runtime_checkable
class Measure(Protocol):
    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        """Whatever can be computed from the source alone. It runs on a trainer, once a source."""

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        """0 for the same task; about 1 for an unrelated one; NaN if they cannot be compared."""


@runtime_checkable
class Carrier(Protocol):
    """A measure that matches states itself, without φ. Its distance alone is then the score."""

    def carry(
        self, prepared: dict[str, Array], pair: Pair
    ) -> tuple[Actor | None, dict[str, float]]:
        """The source's policy for the target, and the ranking's figures, `distance` among them."""


@runtime_checkable
class Mapping(Protocol):
    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        """Up to `settings.transferred_samples` steps in the target's terms, made on a trainer."""
