"""The race spends real episodes on finding the best contestant, guided by the standings."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.episodes import Episode
from distrl.core.memory import Memory
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.loop.caution import Gain, barred, envelope, gain_interval, may_replace
from distrl.loop.episodes import Controller, EpisodeRequest, Episodes, one_lane
from distrl.loop.ledger import Ledger
from distrl.loop.pace import Pace
from distrl.loop.schedule import Stage
from distrl.loop.standings import Contestant, Standings, estimate
from distrl.models.dynamics import Dynamics
from distrl.models.simulation import Played, play_each
from distrl.policies.actors import Actor, ContinuousActor, LinearActor
from distrl.policies.exploration import Dither, Explorer, dithered
from distrl.ranking.prediction import random_return_by

_VETERANS_KEPT = 8
_SIMULATED_EPISODES = 16
# Forecasts begin at so many of the latest real starts. A large task's model is far slower.
_STARTS, _LARGE_TASKS_STARTS = 96, 17
_EXPLORATION_RATE, _DITHER = 0.03, 0.4
# The expected best plays if no episode's information is worth this share of the spread of returns.
_NEGLIGIBLE = 0.003
# An episode is hopeless once it trails the best tried contestant by this share of that spread,
# beyond that contestant's uncertainty and luck.
_HOPELESS = 0.25
# The chances of beating the plain learner at which a source stays in the race, and is credited.
_PROMISING, _CREDITED = 0.25, 0.9
_PERFECT_EPISODES = 10
_STALE_SHARE = 0.01
# The charge for moving is the first figure, times the spread of returns, times the share of its
# range by which a control moves in a step. The move is capped at the second figure, so that
# smoothness cannot outweigh a far better return.
_CHARGE_FOR_MOVING, _MOST_CHARGED_MOVE = 0.4, 0.1
# The baseline plays this many episodes before any rival does, within this share of the budget.
_BASELINE_EPISODES, _BASELINE_SHARE = 3, 0.15

# Each contestant's expected reward at each step up to a horizon, from the task's usual starts.
Forecaster = Callable[[list[Contestant], int], Array]


@dataclass(frozen=True)
class Judge:
    """The model that forecasts the contestants' returns.

    `memory` lays out its situations, and `sources` holds each source's share in it.
    """

    model: Dynamics
    memory: Memory
    sources: dict[str, float]


class Race:
    """Chooses which contestant plays each episode, and which one leads.

    `credited` holds the share of each source whose policy has clearly beaten the plain learner.
    """

    def __init__(self, ledger: Ledger, workers: Workers) -> None:
        self._ledger, self._workers = ledger, workers
        self._rng = generator(ledger.seed, "race", ledger.spent)
        self.contestants: list[Contestant] = []
        self.everyone: list[Contestant] = []
        self.credited: dict[str, float] = {}
        # The source whose policy took the probe. Its random steps stand in for the target's.
        self.guide: Source | None = None
        self._judge: Judge | None = None
        self._forecaster: Forecaster | None = None
        self._pace, self._unweighed = Pace(ledger.history), 0

    @property
    def random_return(self) -> float:
        """The mean return of the probe's episodes, or of the log's if there was no probe."""
        return self._of_probe(lambda episode: episode.episode_return)

    @cached_property
    def random_score(self) -> float:
        """The same, with failures charged for."""
        if self.guide:
            return random_return_by(self.guide, self._ledger.steps, self._ledger.horizon)
        return self._of_probe(self._ledger.score)

    def _of_probe(self, value: Callable[[Episode], float]) -> float:
        probes = self._ledger.history.probes or self._ledger.history.episodes
        if whole := [value(episode) for episode in probes if episode.complete]:
            return float(np.mean(whole))
        per_step = sum(e.episode_return for e in probes) / sum(e.steps for e in probes)
        return per_step * self._ledger.horizon

    def scores(self, contestant: Contestant) -> list[float]:
        """The returns of its whole episodes, with failures charged for."""
        return [self._ledger.score(episode) for episode in contestant.episodes if episode.complete]

    def _as_counted(self, contestant: Contestant) -> Contestant:
        """The contestant with each episode's score in place of its return.

        An episode that was abandoned to protect the plant gains nothing over the baseline: the
        rest of it is charged at the worst pace, and no forecast completes it.
        """
        ledger, episodes = self._ledger, []
        for episode in contestant.episodes:
            score = ledger.score(episode)
            if self.baseline and episode.ending == "abandoned":
                score -= ledger.rule.step_cost * max(0, ledger.horizon - episode.steps)
                episode = replace(episode, ending="truncated")
            episodes.append(replace(episode, episode_return=score))
        return replace(contestant, episodes=episodes)

    @property
    def baseline(self) -> Contestant | None:
        return next((each for each in self.contestants if each.kind == "baseline"), None)

    @cached_property
    def standings(self) -> Standings:
        standings = estimate(list(map(self._as_counted, self.contestants)), self.random_score)
        for contestant, mean in zip(self.contestants, standings.means, strict=True):
            contestant.estimate = float(mean)
        return standings

    def admit(
        self, newcomers: list[Contestant], judge: Judge, forecaster: Forecaster | None = None
    ) -> None:
        """Add the newcomers, keep the most promising veterans, and forecast for all of them.

        Forecasts come from `forecaster` if there is one, and otherwise from `judge`. A learner's
        policy that never played is dropped unless it leads, since the learner has newer ones.
        """
        kept = []
        if self.contestants:
            hopes = self.standings.means + self.standings.deviations
            ordered = [self.contestants[i] for i in np.argsort(-hopes, kind="stable")]
            kept = [self.leader(), *filter(None, [self.baseline])]
            kept += [c for c in ordered if c.episodes or c.kind == "mapped"]
        veterans = list({veteran.name: veteran for veteran in kept}.values())[:_VETERANS_KEPT]
        self._judge, self._forecaster = judge, forecaster
        for newcomer in newcomers:
            self.blind_to_clocks(newcomer)
        self._forecast(veterans + newcomers)
        self.everyone += newcomers

    def blind_to_clocks(self, contestant: Contestant) -> None:
        layout = contestant.policy.layout(self._ledger.memory)
        clocks = Clocks(layout.copies_of(self._ledger.clocks.sensors))
        contestant.policy = contestant.policy.ignoring(clocks)

    def _forecast(self, contestants: list[Contestant]) -> None:
        judge = self._judge
        assert judge
        ledger, starts = self._ledger, self._ledger.starts(judge.memory)
        policies = [contestant.policy.within(judge.memory) for contestant in contestants]
        most = _LARGE_TASKS_STARTS if ledger.large else _STARTS
        first, rng = max(0, len(starts) - most), generator(ledger.seed, "predict", ledger.spent)
        if self._forecaster:
            usual = self._forecaster(contestants, ledger.horizon)[:, None, None]
            usual = usual.repeat(len(starts) - first, axis=1)
            nothing = np.zeros(usual.shape[:3])
            played = Played(usual, nothing, nothing + np.nan, nothing)
        else:
            job = self._workers.submit(_forecasts, judge.model, policies, starts[first:], rng)
            played = job.result()
        experience = ledger.experience
        outcomes = played.charged(experience), played.lost, played.failed(experience), played.moves
        for contestant, rewards, lost, failed, moves in zip(contestants, *outcomes, strict=True):
            contestant.forecast, contestant.first_forecast = rewards.mean(1), first
            contestant.lost, contestant.moves = lost.mean(1), moves.mean()
            contestant.failing = failed.mean()
        self.contestants = contestants
        self._reweigh()

    def run(self, stage: Stage) -> Episodes[None]:
        ledger, before, until = self._ledger, self._ledger.spent, stage.until
        while ledger.remaining and ledger.spent < until and not self.settled():
            chosen = self._next()
            longest = stage.longest_episode(ledger.spent, ledger.budget, ledger.horizon)
            floors = self._pace.floors(self._hopeless_return(), ledger.horizon)
            if until < ledger.budget and self._should_explore(chosen):
                yield EpisodeRequest(
                    self._straying(chosen), "explore", chosen.name, longest, floors
                )
            else:
                yield from self.try_out(chosen, longest, floors)
        ledger.rest()
        self._reweigh()
        if ledger.spent > before and not (self.perfect() or ledger.large):
            self._forecast(self.contestants)
        for contestant in self.contestants:
            if (
                contestant.episodes
                and self._chance([c is contestant for c in self.contestants]) > _CREDITED
            ):
                self.credited |= contestant.sources

    def try_out(
        self, contestant: Contestant, longest: int, floors: Array | None = None
    ) -> Episodes[None]:
        """Play one episode of the contestant.

        An episode that is sure to be cut cannot measure the policy's return. A continuous policy
        may then be dithered, because a model needs to see other actions than the policy's own.
        """
        ledger, policy = self._ledger, contestant.policy.within(self._ledger.memory)
        sure_cut = longest < ledger.horizon and not ledger.goal.ends
        dither = sure_cut and ledger.may_act_at_random and isinstance(policy, ContinuousActor)
        dither &= not ledger.safety.protective
        controller = dithered(policy, _DITHER, self._rng) if dither else policy.act
        if dither:
            contestant.dithered.add(len(ledger.history.episodes))
        request = EpisodeRequest(controller, "race", contestant.name, longest, floors)
        if contestant is self.baseline:
            request = replace(request, floors=None)
        elif self.baseline:
            request = replace(request, envelope=envelope(ledger.steps))
        contestant.episodes.append((yield request))
        # Estimating the standings is slow, and one episode among very many changes them little.
        self._unweighed += 1
        if self._unweighed > len(ledger.history.episodes) * _STALE_SHARE:
            self._reweigh()

    def _straying(self, contestant: Contestant) -> Controller:
        """The contestant's policy with exploration added.

        Random actions that are held for several steps explore best, but a protected plant or a
        linear law gets only dither.
        """
        ledger, act = self._ledger, contestant.policy.within(self._ledger.memory).act
        if ledger.safety.protective or isinstance(contestant.policy, LinearActor):
            return Dither(act, ledger.action_set, self._rng)
        return one_lane(Explorer(ledger.action_set, self._rng, act, _EXPLORATION_RATE))

    def _reweigh(self) -> None:
        self._unweighed = 0
        vars(self).pop("standings", None)

    def _next(self) -> Contestant:
        """The contestant whose next episode would be the most informative.

        The last episodes favour the expected winner, so that real episodes confirm the result.
        """
        standings, ledger = self.standings, self._ledger
        if (baseline := self.baseline) and len(baseline.episodes) < _BASELINE_EPISODES:
            played = sum(episode.steps for episode in baseline.episodes)
            if played < _BASELINE_SHARE * ledger.budget - ledger.horizon * bool(played):
                return baseline
        allowed = self._allowed()
        worth = np.where(allowed, standings.worth_of_an_episode(), -np.inf)
        latest = [e.steps for e in ledger.history.episodes[-3:] if e.purpose != "probe"]
        if self.perfect() or worth.max() < _NEGLIGIBLE * standings.scale:
            return self._best_of(allowed)
        ending = ledger.remaining <= 2 * np.mean(latest or ledger.horizon)
        return self.contestants[int((worth + ending * standings.means).argmax())]

    def _should_explore(self, contestant: Contestant) -> bool:
        """Whether one more plain episode of this contestant would teach the learners little."""
        if not self._ledger.may_act_at_random:
            return False
        if self._ledger.goal.unseen:
            return bool(contestant.episodes)
        just_explored = self._ledger.history.episodes[-1].purpose == "explore"
        return len(contestant.episodes) >= 2 and not just_explored and not self.perfect()

    def _hopeless_return(self) -> float:
        standings, tried = self.standings, np.array([bool(c.episodes) for c in self.contestants])
        lows = standings.means - 2 * np.hypot(standings.deviations, standings.luck)
        return float(lows[tried].max(initial=-np.inf) - _HOPELESS * standings.scale)

    def perfect(self) -> Contestant | None:
        """A contestant whose every episode earned the best reward ever seen at every step of the
        horizon, so that none can be better."""
        ceiling = self._pace.ceiling(self._ledger.horizon)
        unbeatable = [c for c in self.contestants if c.returns and min(c.returns) >= ceiling]
        unbeatable = [c for c in unbeatable if min(self.scores(c)) >= ceiling]
        return max(unbeatable, key=lambda contestant: len(contestant.returns), default=None)

    def settled(self) -> bool:
        """Whether further steps would be wasted."""
        perfect = self.perfect()
        return perfect is not None and len(perfect.returns) >= _PERFECT_EPISODES

    def _allowed(self) -> Array:
        best, protective = self.standings.means.max(), self._ledger.safety.protective
        if protective:
            failures = Counter(episode.contestant for episode in self._ledger.failures)
            for each in self.contestants:
                each.failed = min(1, failures[each.name] / max(1, len(each.episodes)))
        return ~barred(self.contestants, protective, best, self.random_score)

    def leader(self) -> Contestant:
        """The contestant that the run would return now."""
        field, allowed = self.contestants, self._allowed()
        if baseline := self.baseline:
            whole = min(self._ledger.horizon, _BASELINE_SHARE * self._ledger.budget)
            allowed &= may_replace(baseline, field, self.standings, whole)
        return self._best_of(allowed)

    def _best_of(self, allowed: Array) -> Contestant:
        """The allowed contestant with the highest lower bound on its return, less a charge for
        moving the controls.

        The bound is lower for an untried contestant, and for one whose source is not credited.
        """
        standings, field = self.standings, self.contestants
        untried = np.array([not contestant.episodes for contestant in field])
        unproved = np.array([bool(c.sources.keys() - self.credited.keys()) for c in field])
        doubts = standings.deviations + 1e-6 * standings.scale
        cautious = standings.means - (1 + 2 * untried + unproved / 2) * doubts
        moves = np.minimum([c.moves for c in field], _MOST_CHARGED_MOVE)
        cautious -= _CHARGE_FOR_MOVING * standings.scale * moves
        if (perfect := self.perfect()) and allowed[self._place(perfect)]:
            return perfect
        return field[int(np.where(allowed, cautious, -np.inf).argmax())]

    def _place(self, contestant: Contestant) -> int:
        return [each is contestant for each in self.contestants].index(True)

    def gain_over_baseline(self) -> tuple[Contestant, Gain] | None:
        """The leader, or the best tried rival if the baseline leads, with its gain."""
        tried = np.array([bool(c.episodes) and c.kind != "baseline" for c in self.contestants])
        if not ((baseline := self.baseline) and baseline.episodes and tried.any()):
            return None
        rival = self._best_of(tried) if self.leader() is baseline else self.leader()
        return rival, gain_interval(rival, baseline, self.contestants, self.standings)

    def _chance(self, among: list[bool]) -> float:
        """The chance that the best of `among` beats random actions and all that had no source."""
        plain = np.array([not contestant.sources for contestant in self.contestants])
        return self.standings.chance_to_beat(np.array(among), plain, self.random_score)

    def in_order(self) -> list[Contestant]:
        """The contestants by expected return, the best first."""
        return [self.contestants[i] for i in np.argsort(-self.standings.means, kind="stable")]

    def chances(self) -> dict[str, float]:
        """Each source's chance of beating the plain learner, ordered by their best policies."""
        names = dict.fromkeys(name for contestant in self.in_order() for name in contestant.sources)
        return {name: self._chance([name in c.sources for c in self.contestants]) for name in names}

    def promising_sources(self) -> list[str]:
        """The sources that could still beat the plain learner, the best first."""
        blind = self._ledger.goal.unseen
        return [name for name, chance in self.chances().items() if blind or chance >= _PROMISING]

    def rivals(self, source: str, other: str) -> bool:
        """Whether the first source's best policy could still beat the other's."""
        ours, theirs = (
            np.array([name in c.sources for c in self.contestants]) for name in (source, other)
        )
        return self.standings.chance_to_beat(ours, theirs, self.random_score) >= _PROMISING

    def plain_is_stuck(self) -> bool:
        """Whether the plain learners' two latest policies have not clearly beaten the rest."""
        latest = [c.name for c in self.everyone if c.kind == "plain"][-2:]
        new = np.array([c.name in latest for c in self.contestants])
        old = np.array([c.kind == "plain" for c in self.contestants]) & ~new
        return bool(old.any()) and self.standings.chance_to_beat(new, old, -np.inf) < 1 - _PROMISING

    def plain_is_beaten(self) -> bool:
        return max(self.chances().values(), default=0) > _CREDITED


def _forecasts(
    model: Dynamics, policies: list[Actor], starts: Array, rng: np.random.Generator
) -> Played:
    """Each policy's rollouts in the model, with the leading axes (policies, starts, repeats)."""
    repeats = 1 + _SIMULATED_EPISODES // len(starts)
    played = play_each(model, policies, model.frame(starts).repeat(repeats, 0), model.horizon, rng)
    return Played(*(p.reshape(len(p), len(starts), repeats, *p.shape[2:]) for p in played))
