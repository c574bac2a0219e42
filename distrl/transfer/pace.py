"""The most that the rest of an episode could still earn, judged by the episodes so far."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.episodes import History


class Pace:
    """The best rewards in a growing history, which is read incrementally."""

    def __init__(self, history: History) -> None:
        self._history, self._read = history, 0
        self._best_reward, self._best_terminal_reward = -np.inf, -np.inf
        self._best_rest: Array = np.zeros(0)

    def ceiling(self, horizon: int) -> float:
        """The return of earning the best reward at every step. It is infinite unless that reward
        is positive and some episode has ended, since a better one may otherwise lie unseen."""
        self._catch_up(horizon)
        known = self._best_reward > 0 and np.isfinite(self._best_terminal_reward)
        return horizon * self._best_reward * (1 - 1e-9) if known else np.inf

    def floors(self, wanted: float, horizon: int) -> Array:
        """The return that an episode needs after each step, if it is still to reach `wanted`."""
        self._catch_up(horizon)
        return wanted - np.maximum(self._best_rest, self._best_terminal_reward)

    def _catch_up(self, horizon: int) -> None:
        if len(self._best_rest) != horizon:
            self._best_rest, self._read = np.full(horizon, -np.inf), 0
        for episode, rewards in self._history.rewards_since(self._read):
            self._best_reward = max(self._best_reward, rewards.max())
            whole = np.zeros(max(horizon, len(rewards)) + 1)
            whole[: len(rewards)] = rewards
            if episode.ending == "terminated":
                self._best_terminal_reward = max(self._best_terminal_reward, rewards[-1])
            else:
                # An episode that was stopped is taken to go on as in its second half.
                whole[len(rewards) : horizon] = rewards[len(rewards) // 2 :].mean()
            self._best_rest = np.maximum(
                self._best_rest, whole[::-1].cumsum()[::-1][1 : horizon + 1]
            )
        self._read = len(self._history.episodes)
