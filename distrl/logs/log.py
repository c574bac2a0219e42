"""A log in memory, and what a user may say about its columns."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from distrl.core.endings import Ending
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces

MAX_ROWS = 5_000_000
MAX_BYTES = 2 * 1024**3
MAX_FILES = 10_000

# A name, or a position counted from 0.
Column: TypeAlias = str | int


@dataclass(frozen=True)
class LogSpec:
    """The `log:` block of a task file. What it leaves out is found under its usual names."""

    path: list[str] | str | None = None
    observations: list[Column] | Column | None = None
    actions: list[Column] | Column | None = None
    reward: Column | None = None
    next_observations: list[Column] | Column | None = None
    terminated: Column | None = None
    truncated: Column | None = None
    done: Column | None = None
    episode: Column | None = None
    time: Column | None = None
    every: int = 1
    done_means: Literal["terminated", "truncated"] | None = None
    discrete_actions: bool | None = None


@dataclass(frozen=True)
class Log:
    """Recorded steps.

    Attributes:
        notes: sentences that tell the user how the log was read.
        rewarded: whether it has rewards. Without them, those of `steps` are zero.
        step_length: the usual time between its steps, if it has a time column.
        ending: what the user says that a termination means.
    """

    name: str
    file: str
    steps: Transitions
    spaces: Spaces
    sensor_names: list[str]
    notes: list[str]
    rewarded: bool = True
    step_length: float | None = None
    ending: Ending | None = None
