"""The controller that a user already has."""

import os
from pathlib import Path
from typing import Any

from distrl.core.arrays import Array
from distrl.core.errors import USER_FAULTS, InputError, cause_of
from distrl.envs.spaces import Spaces
from distrl.envs.user_code import Code, split_attribute


class Baseline:
    """`given` is a callable, a class that makes one, or `file.py:Name` for either."""

    def __init__(self, given: Any) -> None:
        written = isinstance(given, str | os.PathLike)
        self.name = (
            Path(given).name if written else getattr(given, "__name__", type(given).__name__)
        )
        try:
            if written:
                if not (halves := split_attribute(os.fspath(given))):
                    raise InputError(f"A baseline is named as file.py:Name, not as '{given}'.")
                given = Code.read(Path(halves[0])).load(halves[1])
            self._controller = given() if isinstance(given, type) else given
        except InputError:
            raise
        except USER_FAULTS as error:
            raise _failure("cannot be made", error) from error
        if not callable(self._controller):
            raise InputError(
                "A baseline is a function from an observation to an action, or a class whose "
                f"objects are such functions. {self._controller!r} cannot be called."
            )

    @classmethod
    def of(cls, given: Any) -> "Baseline | None":
        return None if given is None else cls(given)

    @property
    def has_state(self) -> bool:
        return hasattr(self._controller, "reset")

    def reset(self) -> None:
        try:
            if self.has_state:
                self._controller.reset()
        except USER_FAULTS as error:
            raise _failure("failed in reset()", error) from error

    def action_for(self, observation: Any, spaces: Spaces) -> Array:
        """Its action for a raw observation, as a vector within the bounds."""
        try:
            return spaces.clipped_vector(self._controller(observation))
        except USER_FAULTS as error:
            raise _failure(f"failed on the observation {observation!r}", error) from error


def _failure(when: str, error: BaseException) -> InputError:
    return InputError(f"The baseline {when}: {cause_of(error)}.")
