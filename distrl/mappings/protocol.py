"""What a mapping must do."""

from typing import Protocol, runtime_checkable

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions


@runtime_checkable
class Mapping(Protocol):
    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        """Up to `settings.transferred_samples` steps in the target's terms, made on a trainer."""
