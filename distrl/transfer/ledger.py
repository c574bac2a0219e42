"""The one gate through which a target is stepped."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.endings import EndingRule
from distrl.core.episodes import Episode, History
from distrl.core.errors import InputError
from distrl.core.goals import Goal
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.sampling import Behaviour
from distrl.core.seeds import draw_seed, generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, silent
from distrl.envs.checked import DEFAULT_TIME_LIMIT, CheckedEnv, Safety
from distrl.logs.log import Log
from distrl.policies.actors import Actor, ContinuousActor
from distrl.policies.exploration import Dither, Explorer, dithered
from distrl.store.journal import Journal
from distrl.transfer.episodes import Controller, EpisodeRequest, Episodes, Result, as_controller
from distrl.transfer.trial import Trial

_SHORTEST_ASSUMED_HORIZON = 200
# The goal is inferred again once the steps have grown by this share, which keeps the cost linear.
_GROWTH = 0.02
# The probe may use this share of the failures that are allowed, so that trials can follow.
_FAILURES_OF_PROBE = 0.5
_LONGEST_RANDOM_EPISODE = 100
# The rate at which a guide that is not continuous starts a random action.
_GUIDE_STRAYING = 0.03
GUIDED = "source's policy with noise"


class Ledger:
    """Counts every step, never passes the budget, and keeps each step as training data.

    A log cannot be stepped, so its budget is 0. `memory` lays out the stacked observations that
    controllers are given, and `discount` is that of the learners, for whom failures are priced.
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
        self._journal, self._progress, self.label = journal, progress, label
        self._goal: tuple[int, Goal, EndingRule] | None = None
        self.ending, self.discount = target.ending, Settings().discount
        self._clocks: tuple[int, Clocks] | None = None
        self._rewarded = not isinstance(target, Log) or target.rewarded
        self.safety = self.env.safety if self.env else Safety()
        limit, with_baseline = self.safety.max_action_change, self.safety.baseline is not None
        self.memory = Memory(
            target.spaces.sensors, self.action_set, int(bool(limit)), with_baseline, limit
        )
        self.plant_seconds = 0.0
        # Steps of the task from another command, which help to tell its goals from its failures.
        self.earlier_steps: Transitions | None = None
        self._baseline_actions: dict[int, Array] = {}
        if self.budget:
            progress(label, self.spent, self.budget)

    @property
    def spent(self) -> int:
        return self.history.spent

    @property
    def remaining(self) -> int:
        return 0 if self.halted else self.budget - self.spent

    @property
    def halted(self) -> bool:
        """Whether the failures have reached the user's limit."""
        limit = self.safety.max_failures
        return limit is not None and len(self.failures) >= max(limit, 1)

    @property
    def failures(self) -> list[Episode]:
        """This run's episodes that terminated, unless they reached the task's goal."""
        return [e for e in self.history.episodes if not e.brought and self.failed(e)]

    def failed(self, episode: Episode) -> bool:
        if episode.ending != "terminated":
            return False
        if episode.success is not None:
            return not episode.success
        return self.history.last_reward(episode) < self.rule.least_goal_reward

    def reached(self, episode: Episode) -> bool:
        """Whether it reached the task's goal."""
        return bool(episode.success) or (
            episode.ending == "terminated" and not self.failed(episode)
        )

    @property
    def has_goal(self) -> bool:
        """Whether the task is known to have one."""
        return self.ending == "goal" or any(
            episode.success is not None or self.reached(episode)
            for episode in self.history.episodes
        )

    def score(self, episode: Episode) -> float:
        """The episode's return as policy selection counts it, so that no failure pays."""
        if not self.failed(episode):
            return episode.episode_return
        last, left = self.history.last_reward(episode), max(0, self.horizon - episode.steps)
        return episode.episode_return - float(self.rule.charge(last, left))

    @property
    def probe_has_failed(self) -> bool:
        """Whether the probe has used its share of the failures that are allowed."""
        limit = self.safety.max_failures
        return bool(limit and len(self.failures) >= _FAILURES_OF_PROBE * limit)

    def remember(self, length: int) -> None:
        """Lengthen the memory to `length` steps. It never shrinks, since policies rely on it."""
        self.memory = replace(self.memory, length=max(length, self.memory.length))

    @property
    def may_act_at_random(self) -> bool:
        return self.env is not None and not (self.safety.explore or self.safety.baseline)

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
    def large(self) -> bool:
        return self.action_set.workload(self.memory.sensors) == 1

    @property
    def experience(self) -> Experience:
        rewarded, probed = self._rewarded, self.history.probed
        return Experience(
            self.steps,
            self.action_set,
            self.horizon,
            rewarded=rewarded,
            probed=probed,
            rule=self.rule,
            has_goal=self.has_goal,
        )

    @property
    def clocks(self) -> Clocks:
        """The clock sensors. They are detected in the probe, and do not change once it is over."""
        probed = sum(episode.steps for episode in self.history.probes)
        if self._clocks is None or self._clocks[0] != probed:
            self._clocks = probed, Clocks.of(self.history.probe_steps)
        return self._clocks[1]

    @property
    def steps(self) -> Transitions:
        """Every step so far as learners see it: with zero for any clocks, and failures priced."""
        return self.clocks.without(
            self.rule.for_learning(self.history.steps, self.history.successes)
        )

    def starts(self, memory: Memory) -> Array:
        """The first stacked observation of each episode, with zero for any clocks."""
        firsts = self.history.steps.first_rows
        seen = self.clocks.zeroed(self.history.steps.observations[firsts])
        baseline_actions = [self.baseline_actions[firsts]] if memory.with_baseline else []
        return np.hstack([seen, memory.blank(seen), *baseline_actions])

    @property
    def baseline_actions(self) -> Array:
        """The baseline's action at every step. Episodes that it has not seen are replayed to it."""
        env, baseline = self.env, self.safety.baseline
        assert env and baseline
        for episode, steps in self.history:
            if episode.episode not in self._baseline_actions:
                baseline.reset()
                seen = map(env.spaces.observation, steps.observations)
                self._baseline_actions[episode.episode] = np.array(
                    [baseline.action_for(o, env.spaces) for o in seen]
                )
        return np.vstack(
            [self._baseline_actions[episode.episode] for episode in self.history.episodes]
        )

    @property
    def goal(self) -> Goal:
        return self._judged()[1]

    @property
    def rule(self) -> EndingRule:
        return self._judged()[2]

    def _judged(self) -> tuple[int, Goal, EndingRule]:
        rows = self.history.rows
        if self._goal is None or rows > (1 + _GROWTH) * self._goal[0]:
            steps = self.history.steps
            known = Transitions.concatenate([*filter(None, [self.earlier_steps]), steps])
            rule = EndingRule.of(known, self.action_set, self.ending, self.discount, self.horizon)
            priced = rule.for_learning(steps, self.history.successes)
            self._goal = rows, Goal.of(priced, self.action_set), rule
        return self._goal

    def explorer(
        self, behaviour: Behaviour, rng: np.random.Generator
    ) -> tuple[Controller | None, str]:
        """The controller that explores, and its name.

        This is `behaviour` if random actions are allowed, or else the user's `explore` (given as
        None), or else the baseline with dither.
        """
        if self.may_act_at_random:
            return as_controller(behaviour), "random"
        if self.safety.explore:
            return None, "explore"
        controls = self.memory.controls
        return Dither(lambda seen: seen[-controls:], self.action_set, rng), "baseline with dither"

    def follow(self, episodes: Episodes[Result]) -> Result:
        """Play each episode that the generator requests, and return the generator's result."""
        with self.resting():
            try:
                request = next(episodes)
                while True:
                    request = episodes.send(self.play(request))
            except StopIteration as end:
                return end.value

    @contextmanager
    def resting(self) -> Iterator[None]:
        """However the block ends, the target is left at rest."""
        try:
            yield
        except BaseException as error:
            try:
                self.rest()
            except InputError as failure:
                error.add_note(f"The target could not be left at rest. {failure}")
            raise
        self.rest()

    def rest(self) -> None:
        """Put the target at rest. Call this before anything slow, or its last action stays on."""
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
        env = self.env
        assert env
        rng = generator(self.seed, "reset", request.start or len(self.history.episodes))
        with env.turns, self.trial(request) as trial:
            observation = env.reset(draw_seed(rng))
            while not trial.ending:
                result = env.step(trial.ask(observation))
                trial.tell(*result, env.success)
                observation = result[0]
        return self.history.episodes[-1]

    @contextmanager
    def trial(self, request: EpisodeRequest) -> Iterator[Trial]:
        """An episode for the caller to play. However the block ends, its steps are kept."""
        assert self.env and self.remaining > 0
        allowed = min(self.remaining, request.most_steps or self.remaining)
        trial = Trial(request, self.env, self.memory, self.history, self._journal, allowed)
        started = time.monotonic()
        try:
            yield trial
        finally:
            self.plant_seconds += time.monotonic() - started
            if trial.steps and trial.baseline_actions:
                self._baseline_actions[len(self.history.episodes)] = np.array(
                    trial.baseline_actions[: trial.steps]
                )
            trial.close()
        if trial.ending == "terminated" and self._goal and not self._goal[1].ends:
            self._goal = None
        self._progress(self.label, self.spent, self.budget)

    def probe(self, steps: int, guide: Actor | None = None, overrun: int = 0) -> Episodes[None]:
        """Explore until the history holds `steps` steps of probe, counting earlier ones.

        With a `guide`, that policy acts in place of random actions, with a little noise. The last
        episode may go on for an `overrun` of steps.
        """
        missing = steps - sum(episode.steps for episode in self.history.probes)
        until = min(self.budget, self.spent + missing)
        rng = generator(self.seed, "probe", self.history.rows)
        controller, name = self.explorer(Explorer(self.action_set, rng), rng)
        if guide:
            policy, name = guide.within(self.memory), GUIDED
            controller = as_controller(Explorer(self.action_set, rng, policy.act, _GUIDE_STRAYING))
            if isinstance(policy, ContinuousActor):
                controller = dithered(policy, hyper.GUIDE_NOISE, rng)
        # Random actions soon topple a large plant, and its steps from then on say little about it.
        longest = _LONGEST_RANDOM_EPISODE if self.large and name == "random" else until
        while self.remaining and self.spent < until and not self.probe_has_failed:
            yield EpisodeRequest(
                controller, "probe", name, min(longest, until - self.spent) + overrun
            )
        # Only resets distinguish a clock from a sensor that happens to have moved one way.
        while self.remaining and Clocks.in_doubt(self.history.probe_steps):
            yield EpisodeRequest(controller, "probe", name, 1)

    def close(self) -> None:
        """Show the work as done, even if some of the budget was not needed."""
        if self.budget:
            self._progress(self.label, self.spent, self.spent)
