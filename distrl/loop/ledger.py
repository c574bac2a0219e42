"""The one gate through which a target is stepped."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distrl.core.lanes import Behaviour
from distrl.core.samples import Experience
from distrl.core.seeds import draw_seed
from distrl.core.transitions import Transitions
from distrl.envs.checked import CheckedEnv


@dataclass(frozen=True)
class Episode:
    """One row of a run's `episodes`.

    Attributes:
        purpose: "probe", "race" (evidence about the contestant) or "explore" (with random actions).
        ending: "terminated" or "truncated" by the task; "abandoned" because it had already lost;
            "cut" by the end of the probe or the budget.
        target_steps: the steps spent when it ended.
    """

    episode: int
    purpose: str
    contestant: str
    steps: int
    episode_return: float
    ending: str
    target_steps: int

    @property
    def complete(self) -> bool:
        return self.ending in ("terminated", "truncated")


class Ledger:
    """Counts every step, never passes the budget, and keeps each step as training data."""

    def __init__(
        self,
        env: CheckedEnv,
        budget: int,
        rng: np.random.Generator,
        on_episode: Callable[[int], None],
    ) -> None:
        self._env, self._rng, self._on_episode = env, rng, on_episode
        self.budget, self.spent = budget, 0
        self.action_set = env.spaces.action_set
        self.episodes: list[Episode] = []
        self._parts: list[Transitions] = []

    @property
    def remaining(self) -> int:
        return self.budget - self.spent

    @property
    def experience(self) -> Experience:
        # A task may end its own episodes on time without declaring a limit.
        timed_out = [episode.steps for episode in self.episodes if episode.ending == "truncated"]
        horizon = max(timed_out, default=self._env.time_limit)
        return Experience(Transitions.concatenate(self._parts), self.action_set, horizon)

    def play(
        self,
        behaviour: Behaviour,
        purpose: str,
        contestant: str,
        most_steps: int | None = None,
        abandon_below: float = -np.inf,
    ) -> Episode:
        allowed = min(self.remaining, most_steps or self.remaining)
        observation = self._env.reset(draw_seed(self._rng))
        rows, total, ending = list[tuple[object, ...]](), 0.0, ""
        while not ending:
            action = self.action_set.menu[behaviour(observation[None])[0]]
            self.spent += 1
            following, reward, terminated, truncated = self._env.step(action)
            total += reward
            if terminated or truncated:
                ending = "terminated" if terminated else "truncated"
            elif total < abandon_below:
                ending = "abandoned"
            elif len(rows) + 1 == allowed:
                ending = "cut"
            rows.append(
                (
                    observation,
                    action,
                    reward,
                    following,
                    terminated,
                    bool(ending) and not terminated,
                )
            )
            observation = following
        self._parts.append(Transitions(*map(np.array, zip(*rows, strict=True))))
        episode = Episode(
            len(self.episodes), purpose, contestant, len(rows), total, ending, self.spent
        )
        self.episodes.append(episode)
        self._on_episode(self.spent)
        return episode

    def probe(self, behaviour: Behaviour, steps: int) -> None:
        goal = min(self.budget, self.spent + steps)
        while self.spent < goal:
            self.play(behaviour, "probe", "random", goal - self.spent)
