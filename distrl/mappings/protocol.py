"""What a mapping must do."""

from typing import Protocol, runtime_checkable

import numpy as np

from distrl.core.arrays import Array
from distrl.core.settings import Settings


@runtime_checkable
class Mapping(Protocol):
    def translate(
        self,
        source_rows: Array,
        target_rows: Array,
        queries: Array,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Array:
        """Learn from paired rows, and return a target row for each source row of `queries`.

        A source row is a source step beside the target state and action that φ gives it. A target
        row is the part of the target's change that φ does not predict. It runs on a trainer.
        """
