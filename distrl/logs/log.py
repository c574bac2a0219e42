"""A log in memory, and what a user may say about its columns."""

from dataclasses import dataclass
from typing import Literal

from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces

MAX_ROWS = 5_000_000
MAX_BYTES = 2 * 1024**3


@dataclass(frozen=True)
class LogSpec:
    """The `log:` block of a task file. What it leaves out is found under its usual names."""

    path: str | None = None
    observations: list[str] | str | None = None
    actions: list[str] | str | None = None
    reward: str | None = None
    next_observations: list[str] | str | None = None
    terminated: str | None = None
    truncated: str | None = None
    done: str | None = None
    episode: str | None = None
    done_means: Literal["terminated", "truncated"] | None = None
    discrete_actions: bool | None = None


@dataclass(frozen=True)
class Log:
    """`notes` say how whatever was ambiguous has been read."""

    name: str
    file: str
    steps: Transitions
    spaces: Spaces
    sensor_names: list[str]
    notes: list[str]
