"""One episode on the target while it is being played, whoever drives the plant."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.episodes import History, episode_steps
from distrl.core.memory import Memory
from distrl.envs.checked import CheckedEnv
from distrl.store.journal import Journal
from distrl.transfer.episodes import EpisodeRequest


class Trial:
    """One episode, played by calling `ask` and `tell` in turn until there is an `ending`.

    Neither call does anything slow. The episode may take `allowed` steps, and `baseline_actions`
    holds the baseline's action at each of them.
    """

    def __init__(
        self,
        request: EpisodeRequest,
        env: CheckedEnv,
        memory: Memory,
        history: History,
        journal: Journal | None,
        allowed: int,
    ) -> None:
        self._request, self._env, self._memory = request, env, memory
        self._history, self._journal, self._allowed = history, journal, allowed
        self._floors = [] if request.floors is None else request.floors.tolist()
        self._observations, self._actions, self.baseline_actions = (
            list[Array](),
            list[Array](),
            list[Array](),
        )
        self._rewards, self._total, self.ending = list[float](), 0.0, ""
        self._slots = self._stacked = np.zeros(0)
        self._success: bool | None = None

    @property
    def steps(self) -> int:
        return len(self._rewards)

    def ask(self, observation: Array) -> Array:
        """The action to apply. It counts as a step from now on, whether or not a result comes."""
        env, memory, request = self._env, self._memory, self._request
        baseline, first = env.safety.baseline, not self._actions
        if baseline and first:
            baseline.reset()
        baseline_actions = [baseline.action_for(env.observed, env.spaces)] if baseline else []
        slots = memory.blank(observation) if first else self._slots
        stacked = np.concatenate([observation, slots, *baseline_actions])
        wanted = request.controller(stacked) if request.controller else env.explored()
        action = env.filtered(memory.limited(stacked, wanted))
        if self._journal:
            if first:
                self._journal.reset(observation, request.purpose, request.candidate)
            self._journal.action(action, self._history.spent + 1)
        self._history.spent += 1
        self._stacked = stacked
        self._observations += [observation] * first
        self._actions.append(action)
        self.baseline_actions += baseline_actions
        return action

    def tell(
        self,
        observation: Array,
        reward: float,
        terminated: bool,
        truncated: bool,
        success: bool | None = None,
        applied: Array | None = None,
        stopped: bool = False,
    ) -> None:
        """Record the result of the last action, or of the one that was `applied` in its place.

        An episode that the user has `stopped` is recorded as cut.
        """
        total, ending = self._total + reward, ""
        if terminated or truncated:
            ending = "terminated" if terminated else "truncated"
        elif self._is_hopeless(observation, total):
            ending = "abandoned"
        elif stopped or self.steps + 1 == self._allowed:
            ending = "cut"
        if self._journal:
            self._journal.result(observation, reward, ending, applied, success)
        if applied is not None:
            self._actions[-1] = applied
        self._slots = self._memory.after(self._stacked, self._actions[-1])
        self._observations.append(observation)
        self._total, self.ending, self._success = total, ending, success
        self._rewards.append(reward)

    def _is_hopeless(self, observation: Array, total: float) -> bool:
        if self.steps < len(self._floors) and total < self._floors[self.steps]:
            return True
        bounds = self._request.envelope
        return bool(bounds and ((observation < bounds[0]) | (observation > bounds[1])).any())

    def close(self) -> None:
        """Add the steps that have a result to the history."""
        if count := self.steps:
            request, ending = self._request, self.ending or "cut"
            seen, taken = self._observations[: count + 1], self._actions[:count]
            success = self._success if self.ending else None
            steps = episode_steps(seen, taken, self._rewards, ending)
            self._history.add(steps, request.purpose, request.candidate, ending, success=success)
        if self._journal:
            self._journal.sync()
