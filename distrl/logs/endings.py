"""Where a log's episodes end, and whether the task ended there or was only cut short."""

import numpy as np

from distrl.core.arrays import Array

# This many episodes of the greatest length suggest a time limit. The second figure is the shortest
# such limit, since a task of very few steps may really terminate at a fixed step.
_FEWEST_ALIKE, _SHORTEST_TIME_LIMIT = 3, 10


def single_flags(
    flags: dict[str, Array], breaks: Array, numbered: bool, joined: Array | None
) -> tuple[dict[str, Array], Array]:
    """One flag for each run of flagged rows, and a mask of the rows that are past an ending.

    Where episodes are `numbered`, as LeRobot's are, one lasts as long as its number. Otherwise a
    flag that stays up, as a trip's does until it is reset, ends the episode at its first row.
    `joined` marks the rows whose next observation is the following row's, if the log has those.
    """
    marked = np.any([np.zeros_like(breaks), *flags.values()], axis=0)
    goes_on = marked & np.roll(marked, -1) & ~breaks & (True if joined is None else joined)
    past = np.roll(goes_on, 1)
    if numbered:
        return {part: flag & ~goes_on for part, flag in flags.items()}, np.zeros_like(past)
    # A few such runs among single flags are episodes of one step, as are flags on every row.
    starts = marked & ~past
    latched = (starts & goes_on).sum() > starts.sum() / 2 and not marked.all()
    past &= latched
    return {part: flag & ~past for part, flag in flags.items()}, past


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
