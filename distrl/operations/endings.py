"""What a command reports about how its episodes ended."""

from collections.abc import Iterable

import numpy as np

from distrl.core.episodes import Episode
from distrl.transfer.ledger import Ledger


def ending_counts(ledger: Ledger, episodes: Iterable[Episode]) -> dict[str, int]:
    """How many of the command's own episodes reached a goal, failed, or met the time limit."""
    played = [episode for episode in episodes if not episode.brought]
    own, failures = [episode.ending for episode in played], sum(map(ledger.failed, played))
    return {
        "goal": own.count("terminated") - failures,
        "failure": failures,
        "time_limit": own.count("truncated"),
    }


def success_rate(ledger: Ledger, episodes: Iterable[Episode]) -> float | None:
    """The share of those whole episodes that reached the goal, if the task is known to have one."""
    outcomes = [ledger.reached(episode) for episode in episodes if episode.complete]
    return float(np.mean(outcomes)) if ledger.has_goal and outcomes else None


def ending_notes(ledger: Ledger) -> list[str]:
    """How terminations were read, where only the rewards could tell, and with doubt."""
    history = ledger.history
    untold = [e for e in history.episodes if e.ending == "terminated" and e.success is None]
    if ledger.ending or not untold:
        return []
    usual, notes = np.median(history.steps.rewards), []
    failed = [episode for episode in untold if ledger.failed(episode)]
    if usual < 0 and any(history.last_reward(episode) >= usual for episode in failed):
        notes.append(
            f"{len(failed):,} of the episodes terminated with no sign of a goal. They count as "
            "failures, which policies learn to avoid. If ending is the aim, give --ending goal."
        )
    if (goals := len(untold) - len(failed)) and (usual < 0 or ledger.safety.protective):
        notes.append(
            f"By their rewards, {goals:,} of the terminations reached the task's goal. If they "
            "are failures, give --ending failure."
        )
    return notes
