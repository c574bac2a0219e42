"""The one gate through which a target is stepped."""

from collections.abc import Iterable

import numpy as np

from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.episodes import Episode, History, episode_steps
from distrl.core.errors import InputError
from distrl.core.goals import Goal
from distrl.core.lanes import Behaviour
from distrl.core.samples import Experience
from distrl.core.seeds import draw_seed, generator
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, silent
from distrl.envs.checked import DEFAULT_TIME_LIMIT, CheckedEnv
from distrl.logs.log import Log
from distrl.loop.episodes import Controller, EpisodeRequest, Episodes, Result, one_lane
from distrl.policies.exploration import Explorer
from distrl.store.journal import Journal

_SHORTEST_ASSUMED_HORIZON = 200
# The goal is judged again when the steps have grown by this share, which keeps the cost linear.
_GROWTH = 0.02


class Ledger:
    """Counts every step, never passes the budget, and keeps each step as training data.

    A log cannot be stepped, so its budget is 0.
    """

    def __init__(
        self,
        target: CheckedEnv | Log,
        budget: int,
        seed: int,
        history: History | None = None,
        journal: Journal | None = None,
        progress: Progress = silent,
        label: str = "",
    ) -> None:
        self.env = target if isinstance(target, CheckedEnv) else None
        self.budget, self.history = budget if self.env else 0, history or History()
        self.action_set, self.seed = target.spaces.action_set, seed
        self._journal, self._progress, self._label = journal, progress, label
        self._goal: tuple[int, Goal] | None = None
        self._clocks: tuple[int, Clocks] | None = None
        self._rewarded = not isinstance(target, Log) or target.rewarded
        if self.budget:
            progress(label, self.spent, self.budget)

    @property
    def spent(self) -> int:
        return self.history.spent

    @property
    def remaining(self) -> int:
        return self.budget - self.spent

    @property
    def may_act_at_random(self) -> bool:
        return self.env is not None and self.env.safety.explore is None

    @property
    def horizon(self) -> int:
        # A task may end its own episodes on time without declaring a limit.
        episodes = self.history.episodes
        if timed_out := [episode.steps for episode in episodes if episode.ending == "truncated"]:
            return max(timed_out)
        if self.env:
            return min(self.env.time_limit, max(DEFAULT_TIME_LIMIT, self.budget))
        longest = max(episode.steps for episode in episodes)
        return int(np.clip(longest, _SHORTEST_ASSUMED_HORIZON, DEFAULT_TIME_LIMIT))

    @property
    def experience(self) -> Experience:
        return Experience(self.steps, self.action_set, self.horizon, rewarded=self._rewarded)

    @property
    def clocks(self) -> Clocks:
        """Judged on the probe, and so settled once that is over."""
        probed = sum(episode.steps for episode in self.history.probes)
        if self._clocks is None or self._clocks[0] != probed:
            self._clocks = probed, Clocks.of(self.history.probe_steps)
        return self._clocks[1]

    @property
    def steps(self) -> Transitions:
        """What there is to learn from: every step, with zero for any clocks."""
        return self.clocks.without(self.history.steps)

    @property
    def goal(self) -> Goal:
        rows = self.history.rows
        if self._goal is None or rows > (1 + _GROWTH) * self._goal[0]:
            self._goal = rows, Goal.of(self.history.steps, self.action_set)
        return self._goal[1]

    def explorer(self, behaviour: Behaviour) -> tuple[Controller | None, str]:
        """The random `behaviour`, or the user's controller in its place; and a name for it."""
        return (one_lane(behaviour), "random") if self.may_act_at_random else (None, "explore")

    def follow(self, episodes: Episodes[Result]) -> Result:
        """Play each episode that is asked for, and return the result of the work that asks.

        However that ends, the target is left at rest.
        """
        try:
            request = next(episodes)
            while True:
                request = episodes.send(self.play(request))
        except StopIteration as end:
            self.rest()
            return end.value
        except BaseException as error:
            try:
                self.rest()
            except InputError as failure:
                error.add_note(f"The target could not be left at rest. {failure}")
            raise

    def rest(self) -> None:
        """Call this before anything slow, or the target would go on under its last action."""
        if self.env:
            with self.env.turns:
                self.env.rest()

    def measure(
        self, controller: Controller | None, starts: Iterable[str | None], name: str = ""
    ) -> list[float]:
        """The return of one episode from each start."""

        def episodes() -> Episodes[list[float]]:
            returns = []
            for start in starts:
                played = yield EpisodeRequest(controller, "measure", name, start=start)
                returns.append(played.episode_return)
            return returns

        return self.follow(episodes())

    def play(self, request: EpisodeRequest) -> Episode:
        assert self.env
        with self.env.turns:
            return self._play(request)

    def _play(self, request: EpisodeRequest) -> Episode:
        controller, purpose, contestant = request.controller, request.purpose, request.contestant
        floors = [] if request.floors is None else request.floors.tolist()
        env, journal, history = self.env, self._journal, self.history
        assert env and self.remaining > 0
        allowed = min(self.remaining, request.most_steps or self.remaining)
        rng = generator(self.seed, "reset", request.start or len(history.episodes))
        observations, actions, rewards = [env.reset(draw_seed(rng))], list[Array](), list[float]()
        total, ending = 0.0, ""
        if journal:
            journal.reset(observations[0], purpose, contestant)
        try:
            while not ending:
                action = env.filtered(
                    controller(observations[-1]) if controller else env.explored()
                )
                if journal:
                    journal.action(action, history.spent + 1)
                history.spent += 1
                observation, reward, terminated, truncated = env.step(action)
                total += reward
                if terminated or truncated:
                    ending = "terminated" if terminated else "truncated"
                elif len(rewards) < len(floors) and total < floors[len(rewards)]:
                    ending = "abandoned"
                elif len(rewards) + 1 == allowed:
                    ending = "cut"
                if journal:
                    journal.result(observation, reward, ending)
                observations.append(observation)
                actions.append(action)
                rewards.append(reward)
        finally:
            if count := len(rewards):
                steps = episode_steps(observations[: count + 1], actions[:count], rewards, ending)
                history.add(steps, purpose, contestant, ending or "cut")
        if ending == "terminated" and self._goal and not self._goal[1].ends:
            self._goal = None
        self._progress(self._label, self.spent, self.budget)
        return history.episodes[-1]

    def probe(self, steps: int) -> Episodes[None]:
        """Explore until there are that many steps of probe, counting those already held."""
        missing = steps - sum(episode.steps for episode in self.history.probes)
        until = min(self.budget, self.spent + missing)
        rng = generator(self.seed, "probe", self.history.rows)
        controller, name = self.explorer(Explorer(self.action_set, rng))
        while self.spent < until:
            yield EpisodeRequest(controller, "probe", name, until - self.spent)
        # Only a reset tells a clock from a sensor that has happened to move one way.
        while self.remaining and Clocks.in_doubt(self.history.probe_steps):
            yield EpisodeRequest(controller, "probe", name, 1)

    def close(self) -> None:
        """Show the work as done, even if some of the budget was not needed."""
        if self.budget:
            self._progress(self._label, self.spent, self.spent)
