"""How the loop asks for episodes, without knowing who plays them."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from distrl.core.arrays import Array
from distrl.core.episodes import Episode
from distrl.core.sampling import Behaviour

Result = TypeVar("Result")

# One stacked observation, as the ledger's memory lays it out, to one action.
Controller: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class EpisodeRequest:
    """One episode that the loop wants.

    Attributes:
        controller: None asks for the user's own `explore` controller.
        purpose, candidate: what the episode is recorded as.
        most_steps: the episode is cut after this many steps.
        floors: the episode is abandoned if its return after n + 1 steps is under `floors[n]`.
        start: a label; episodes with the same label are reset with the same seed.
        envelope: (low, high); the episode is abandoned if a sensor leaves these bounds.
    """

    controller: Controller | None
    purpose: str
    candidate: str
    most_steps: int | None = None
    floors: Array | None = None
    start: str | None = None
    envelope: tuple[Array, Array] | None = None


# Work that yields requests, is sent each episode once it has been played, and returns a result.
Episodes: TypeAlias = Generator[EpisodeRequest, Episode, Result]


def as_controller(behaviour: Behaviour) -> Controller:
    return lambda observation: behaviour(observation[None])[0]
