"""A log in memory, and what a user may say about its columns."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
    observations: list[Column] | dict[str, Column] | Column | None = None
    actions: list[Column] | Column | None = None
    reward: Column | None = None
    next_observations: list[Column] | Column | None = None
    terminated: Column | None = None
    truncated: Column | None = None
    done: Column | None = None
    episode: Column | None = None
    time: Column | Literal[False] | None = None
    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "days"] | None = None
    every: int = 1
    done_means: Literal["terminated", "truncated"] | None = None
    discrete_actions: bool | None = None


@dataclass(frozen=True)
class Log:
    """Recorded steps.

    Attributes:
        notes: sentences that tell the user how the log was read.
        rewarded: whether it has rewards. Without them, those of `steps` are zero.
        step_length: the usual time between its steps in seconds, if it says.
        ending: what the user says that a termination means.
        action_names: those of its controls, if it has any.
        resampled: its steps at another length, and whether their rewards still hold. It takes that
            length, whether actions are discrete, and whether rewards are needed.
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
    action_names: list[str] = field(default_factory=list)
    resampled: Callable[[float, bool, bool], tuple[Transitions, bool]] | None = None
