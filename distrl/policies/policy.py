"""A policy as users call it."""

from collections.abc import Callable
from typing import Any

from distrl.core.arrays import Array
from distrl.core.codec import through_filter
from distrl.core.errors import USER_FAULTS, InputError, cause_of
from distrl.envs.baseline import Baseline
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor
from distrl.policies.program import program_of
from distrl.policies.runtime import Runner


class Policy(Runner):
    """Raw observations in, members of the task's action space out. It is deterministic.

    Call `reset()` before each episode if it has a memory, a limit on changes or a baseline.
    After a call, `status` is 2 if an input was far outside what it was learned from, or else 0.
    """

    _error = InputError

    def __init__(
        self,
        actor: Actor,
        spaces: Spaces,
        max_change: float | None = None,
        baseline: Baseline | None = None,
        action_filter: Callable[..., Any] | None = None,
        **learned: Any,
    ) -> None:
        super().__init__(program_of(actor, spaces, max_change, **learned), baseline, action_filter)
        self._spaces = spaces

    def _baseline_action(self, observation: Any) -> Array:
        return self.baseline.action_for(observation, self._spaces)

    def _filtered(self, observation: Any, action: Any) -> Array:
        try:
            applied = through_filter(self.action_filter, observation, action)
            return self._spaces.action_vector(applied)
        except USER_FAULTS as error:
            raise InputError(
                f"action_filter failed on the observation {observation!r}: {cause_of(error)}."
            ) from error

    def _step(self, observation: Any, state: Array) -> tuple[Any, Array]:
        try:
            return super()._step(observation, state)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"The policy observes {self._spaces.observation_space}, and cannot use "
                f"{observation!r}: {error}."
            ) from error
