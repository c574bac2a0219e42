"""What a learner must do."""

from typing import Protocol, runtime_checkable

import numpy as np

from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.policies.network import QNetwork


@runtime_checkable
class Learner(Protocol):
    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> QNetwork:
        """A policy from the real steps so far and, if there are any, transferred samples."""
