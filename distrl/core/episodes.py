"""A target's steps, with a record of each episode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# The candidate that is the user's own controller.
BASELINE = "baseline"


@dataclass(frozen=True)
class Episode:
    """One row of a run's `episodes`.

    Attributes:
        purpose: "probe", "race" (the stored word for a trial in policy selection), "explore" (with
            random actions) or "log".
        contestant: the candidate that played, under the name of the stored column.
        ending: "terminated" or "truncated" by the task; "abandoned" because it had already lost;
            "cut" by the end of the probe, the budget or the process.
        target_steps: the steps spent when it ended.
        brought: whether it came with `--data`, and so cost this run nothing.
        success: the task's `info["is_success"]` at the last step, if it gave one.
    """

    episode: int
    purpose: str
    contestant: str
    steps: int
    episode_return: float
    ending: str
    target_steps: int
    brought: bool = False
    success: bool | None = None

    @property
    def complete(self) -> bool:
        return self.ending in ("terminated", "truncated")


class History:
    """Episodes and their steps, in order. `spent` also counts steps whose result was lost."""

    def __init__(self) -> None:
        self.episodes: list[Episode] = []
        self.spent = self.rows = 0
        self._parts: list[Transitions] = []
        self._rewards: list[Array] = []
        self._digests: list[int] = []

    def add(
        self,
        steps: Transitions,
        purpose: str,
        candidate: str,
        ending: str,
        brought: bool = False,
        success: bool | None = None,
    ) -> Episode:
        number, total = len(self.episodes), float(steps.rewards.sum())
        episode = Episode(
            number, purpose, candidate, len(steps), total, ending, self.spent, brought, success
        )
        self._parts.append(steps)
        self._rewards.append(steps.rewards)
        self.episodes.append(episode)
        self._digests.append(hash(steps.triples().tobytes()))
        self.rows += len(steps)
        return episode

    @property
    def steps(self) -> Transitions:
        if len(self._parts) > 1:
            self._parts = [Transitions.concatenate(self._parts)]
        return self._parts[0]

    @property
    def probes(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.purpose == "probe"]

    @property
    def probed(self) -> Array | None:
        """A mask of the probe's steps, if there was a probe."""
        probing = [episode.purpose == "probe" for episode in self.episodes]
        return np.repeat(probing, [e.steps for e in self.episodes]) if any(probing) else None

    @property
    def probe_steps(self) -> Transitions:
        """The probe's steps, or all of them where there was no probe."""
        return self.steps if (probed := self.probed) is None else self.steps[probed]

    @property
    def successes(self) -> Array:
        """For each step, its episode's `success` as 1 or 0, or NaN if the task gave none."""
        told = np.array([episode.success for episode in self.episodes], float)
        return told.repeat([episode.steps for episode in self.episodes])

    def last_reward(self, episode: Episode) -> float:
        return float(self._rewards[episode.episode][-1])

    def independent(self, episodes: Sequence[Episode]) -> int:
        """How many episodes these count as: one, if they are all the very same."""
        return 1 if len({self._digests[e.episode] for e in episodes}) == 1 else len(episodes)

    def rewards_since(self, first: int) -> Iterator[tuple[Episode, Array]]:
        return zip(self.episodes[first:], self._rewards[first:], strict=True)

    def trials_of(self, candidate: str) -> list[Episode]:
        wanted = "race", candidate, False
        return [e for e in self.episodes if (e.purpose, e.contestant, e.brought) == wanted]

    def __iter__(self) -> Iterator[tuple[Episode, Transitions]]:
        if self.episodes:
            yield from zip(self.episodes, (rows for _, rows in self.steps.episodes()), strict=True)


def episode_steps(
    observations: Sequence[Any], actions: Sequence[Any], rewards: Sequence[float], ending: str
) -> Transitions:
    """One episode, from its first observation and those after each action."""
    seen, last = np.array(observations, float), np.arange(len(rewards)) == len(rewards) - 1
    terminated = last & (ending == "terminated")
    return Transitions(
        seen[:-1],
        np.array(actions, float),
        np.array(rewards),
        seen[1:],
        terminated,
        last & ~terminated,
    )
