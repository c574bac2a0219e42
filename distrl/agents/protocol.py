"""What a learner must do."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.policies.network import Network


@runtime_checkable
class Learner(Protocol):
    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network | Callable[[Array], Array]:
        """A policy from the real steps so far and, if there are any, transferred samples.

        It may be a function from (rows, sensors) to (rows, actions) values, which distrl then
        copies into its own network.
        """
