"""A policy as users call it."""

from typing import Any

import numpy as np

from distrl.core.codec import predict_with
from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor


class Policy:
    """Raw observations in, members of the task's action space out. It is deterministic."""

    def __init__(self, actor: Actor, spaces: Spaces) -> None:
        self._actor, self._spaces = actor, spaces

    def __call__(self, observation: Any) -> Any:
        try:
            vector = np.asarray_chkfinite(self._spaces.flatten(observation))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"The policy observes {self._spaces.observation_space}, and cannot use "
                f"{observation!r}: {error}."
            ) from error
        return self._spaces.action(self._actor.act(vector))

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's convention: one observation or a batch, and no state of its own."""
        return predict_with(self, self._spaces.description, observation), state
