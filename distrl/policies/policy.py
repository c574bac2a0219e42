"""A policy as users call it."""

from typing import Any

import numpy as np

from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.policies.network import QNetwork


class Policy:
    """Raw observations in, members of the task's action space out. It is deterministic."""

    def __init__(self, network: QNetwork, spaces: Spaces) -> None:
        self._network, self._spaces = network, spaces

    def __call__(self, observation: Any) -> Any:
        vector = self._spaces.flatten(observation)
        if len(vector) != self._spaces.sensors or not np.isfinite(vector).all():
            raise InputError(
                f"The policy takes {self._spaces.sensors} finite values, not {observation!r}."
            )
        return self._spaces.action(self._spaces.action_set.menu[self._network.choose(vector)])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's convention: one observation or a batch, and no state of its own."""
        if np.ndim(observation) > len(self._spaces.observation_space.shape or ()):
            return np.array([self(row) for row in observation]), state
        return np.asarray(self(observation)), state
