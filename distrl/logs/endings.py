"""Where a log's episodes end, and whether the task ended there or was only cut short."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError

# This many episodes of the greatest length suggest a time limit. The second figure is the shortest
# such limit, since a task of very few steps may really terminate at a fixed step.
_FEWEST_ALIKE, _SHORTEST_TIME_LIMIT = 3, 10
# A pause is a gap if it is longer than usual by half a step, and by this many times the jitter.
_JITTERS = 10


def time_gaps(times: Array, breaks: Array, name: str) -> tuple[Array, float]:
    """The rows after which time jumps or goes back, and the usual time between rows."""
    pauses = np.diff(times)
    within = pauses[~breaks[:-1]]
    if not (within.size and (usual := float(np.median(within))) > 0):
        raise InputError(
            f"The time column '{name}' does not rise from most rows to the next. Sort the rows, or "
            "leave out `time` if the clock is coarser than the steps."
        )
    allowed = usual + max(usual / 2, _JITTERS * float(np.median(np.abs(within - usual))))
    return np.append((pauses > allowed) | (pauses < 0), False) & ~breaks, usual


def terminations(
    flags: dict[str, Array], ended: Array, meaning: str | None
) -> tuple[Array, list[str]]:
    """Which of the rows that `ended` an episode terminate it, and how that was decided.

    `meaning` is the user's `done_means`, if given.
    """
    if "terminated" not in flags and "done" not in flags:
        note = "The log has no `terminated` column, so no step was read as ending the task."
        return np.zeros_like(ended), [note]
    part = "terminated" if "terminated" in flags else "done"
    marked = flags[part]
    if "truncated" in flags and part == "done":
        return marked & ~flags["truncated"], []
    if "truncated" in flags and (flags["truncated"] & ~marked).any():
        return marked, []
    if meaning:
        return marked & (meaning == "terminated"), []
    ages = np.zeros(len(ended), int)
    ages[ended] = np.diff(np.flatnonzero(ended), prepend=-1)
    timed_out = marked & (ages == ages.max())
    if part == "done":
        # One longest episode says nothing of a time limit, nor do rows in no order.
        timed_out &= timed_out.sum() > 1 and ages.max() > 1
    else:
        commonest = np.bincount(ages[marked], minlength=1).max()
        timed_out &= ages.max() >= _SHORTEST_TIME_LIMIT
        if timed_out.sum() < max(_FEWEST_ALIKE, commonest):
            return marked, []
    reading = "terminated every time"
    if timed_out.any():
        reading = (
            f"truncated in the {timed_out.sum()} episodes of the greatest length, {ages.max()} "
            f"steps, which suggests a time limit, and as terminated in the other "
            f"{(marked & ~timed_out).sum()}"
        )
    note = (
        f"The log's lone `{part}` column was read as {reading}. To say otherwise, add "
        "`done_means: terminated` or `done_means: truncated` under `log:` in a task file."
    )
    return marked & ~timed_out, [note]
