"""Spend real episodes on finding the best contestant. Every choice is read from the standings."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.loop.episodes import EpisodeRequest, Episodes, one_lane
from distrl.loop.ledger import Ledger
from distrl.loop.pace import Pace
from distrl.loop.schedule import Stage
from distrl.loop.standings import Contestant, Standings, estimate
from distrl.models.dynamics import Dynamics
from distrl.models.simulation import play_each
from distrl.policies.actors import Actor, ContinuousActor
from distrl.policies.exploration import Explorer, dithered

_VETERANS_KEPT = 8
_SIMULATED_EPISODES = 16
_STARTS = 96
_EXPLORATION_RATE, _DITHER = 0.03, 0.4
# An episode that is worth less than this share of the spread of returns goes to the leader.
_NEGLIGIBLE = 0.003
# An episode is hopeless once it trails by this share of that spread, beyond the leader's own luck.
_HOPELESS = 0.25
# The chances of beating the plain learner at which a source stays in the race, and is credited.
_PROMISING, _CREDITED = 0.25, 0.9
_PERFECT_EPISODES = 10
_STALE_SHARE = 0.01

# Each contestant's expected reward at each step up to a horizon, from the task's usual starts.
Forecaster = Callable[[list[Contestant], int], Array]


class Race:
    """`credited` holds the share of each source that has clearly led the plain learner."""

    def __init__(self, ledger: Ledger, workers: Workers) -> None:
        self._ledger, self._workers = ledger, workers
        self._rng = generator(ledger.seed, "race", ledger.spent)
        self.contestants: list[Contestant] = []
        self.everyone: list[Contestant] = []
        self.credited: dict[str, float] = {}
        self._model: Dynamics | None = None
        self._forecaster: Forecaster | None = None
        self._pace, self._unweighed = Pace(ledger.history), 0

    @cached_property
    def random_return(self) -> float:
        """The probe's, or that of the log where there was none."""
        probes = self._ledger.history.probes or self._ledger.history.episodes
        if whole := [episode.episode_return for episode in probes if episode.complete]:
            return float(np.mean(whole))
        per_step = sum(e.episode_return for e in probes) / sum(e.steps for e in probes)
        return per_step * self._ledger.horizon

    @cached_property
    def standings(self) -> Standings:
        standings = estimate(self.contestants, self.random_return)
        for contestant, mean in zip(self.contestants, standings.means, strict=True):
            contestant.estimate = float(mean)
        return standings

    def admit(
        self, newcomers: list[Contestant], model: Dynamics, forecaster: Forecaster | None = None
    ) -> None:
        """Keep the veterans that could still be best, and forecast for everyone: by `forecaster`
        if there is one, and otherwise in `model`.

        A learner's policy that was never tried gives way to its newer ones.
        """
        kept = []
        if self.contestants:
            hopes = self.standings.means + self.standings.deviations
            ordered = [self.contestants[i] for i in np.argsort(-hopes, kind="stable")]
            kept = [self.leader(), *(c for c in ordered if c.episodes or c.kind == "mapped")]
        veterans = list({veteran.name: veteran for veteran in kept}.values())[:_VETERANS_KEPT]
        self._model, self._forecaster = model, forecaster
        for newcomer in newcomers:
            newcomer.policy = newcomer.policy.ignoring(self._ledger.clocks)
        self._forecast(veterans + newcomers)
        self.everyone += newcomers

    def _forecast(self, contestants: list[Contestant]) -> None:
        ledger, policies = self._ledger, [contestant.policy for contestant in contestants]
        starts = ledger.clocks.zeroed(
            ledger.history.steps.observations[ledger.history.steps.first_rows]
        )
        first, rng = max(0, len(starts) - _STARTS), generator(ledger.seed, "predict", ledger.spent)
        if self._forecaster:
            usual = self._forecaster(contestants, ledger.horizon)[:, None]
            usual = usual.repeat(len(starts) - first, axis=1)
            forecasts = usual, np.zeros(usual.shape[:2])
        else:
            job = self._workers.submit(_forecasts, self._model, policies, starts[first:], rng)
            forecasts = job.result()
        for contestant, rewards, lost in zip(contestants, *forecasts, strict=True):
            contestant.forecast, contestant.first_forecast, contestant.lost = rewards, first, lost
        self.contestants = contestants
        self._reweigh()

    def run(self, stage: Stage) -> Episodes[None]:
        ledger, before, until = self._ledger, self._ledger.spent, stage.until
        while ledger.remaining and ledger.spent < until and not self.settled():
            chosen = self._next()
            longest = stage.longest_episode(ledger.spent, ledger.budget, ledger.horizon)
            floors = self._pace.floors(self._hopeless_return(), ledger.horizon)
            if until < ledger.budget and self._should_explore(chosen):
                act = Explorer(ledger.action_set, self._rng, chosen.policy.act, _EXPLORATION_RATE)
                yield EpisodeRequest(one_lane(act), "explore", chosen.name, longest, floors)
            else:
                yield from self.try_out(chosen, longest, floors)
        ledger.rest()
        self._reweigh()
        if ledger.spent > before and not self.perfect():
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
        """One episode. If it is sure to be cut, it can never count as the policy's own return, and
        a continuous policy is then dithered: a model needs to see other actions than its own."""
        ledger, policy = self._ledger, contestant.policy
        sure_cut = longest < ledger.horizon and not ledger.goal.ends
        dither = sure_cut and ledger.may_act_at_random and isinstance(policy, ContinuousActor)
        controller = dithered(policy, _DITHER, self._rng) if dither else policy.act
        contestant.episodes.append(
            (yield EpisodeRequest(controller, "race", contestant.name, longest, floors))
        )
        # Among very many short episodes one changes little, and weighing them all again is slow.
        self._unweighed += 1
        if self._unweighed > len(ledger.history.episodes) * _STALE_SHARE:
            self._reweigh()

    def _reweigh(self) -> None:
        self._unweighed = 0
        vars(self).pop("standings", None)

    def _next(self) -> Contestant:
        """Whoever one more episode would tell the most about. The last episodes go to whoever is
        expected to win, so that the result rests on some."""
        standings, ledger = self.standings, self._ledger
        worth = standings.worth_of_an_episode()
        latest = [e.steps for e in ledger.history.episodes[-3:] if e.purpose != "probe"]
        if self.perfect() or worth.max() < _NEGLIGIBLE * standings.scale:
            return self.leader()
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
        return max(unbeatable, key=lambda contestant: len(contestant.returns), default=None)

    def settled(self) -> bool:
        """Whether further steps would be wasted."""
        perfect = self.perfect()
        return perfect is not None and len(perfect.returns) >= _PERFECT_EPISODES

    def leader(self) -> Contestant:
        """The best by a cautious estimate, which favours those that real episodes have confirmed.
        An untried contestant needs a wider margin, and so does a source that is not credited."""
        standings, field = self.standings, self.contestants
        untried = np.array([not contestant.episodes for contestant in field])
        unproved = np.array([bool(c.sources.keys() - self.credited.keys()) for c in field])
        doubts = standings.deviations + 1e-6 * standings.scale
        cautious = standings.means - (1 + 2 * untried + unproved / 2) * doubts
        return self.perfect() or field[int(cautious.argmax())]

    def _chance(self, among: list[bool]) -> float:
        """That the best of those beats random actions and every plain learner."""
        plain = np.array([contestant.kind == "plain" for contestant in self.contestants])
        return self.standings.chance_to_beat(np.array(among), plain, self.random_return)

    def in_order(self) -> list[Contestant]:
        """By expected return, the best first."""
        return [self.contestants[i] for i in np.argsort(-self.standings.means, kind="stable")]

    def chances(self) -> dict[str, float]:
        """Each source's chance of beating the plain learner, ordered by their best policies."""
        names = dict.fromkeys(name for contestant in self.in_order() for name in contestant.sources)
        return {name: self._chance([name in c.sources for c in self.contestants]) for name in names}

    def promising_sources(self) -> list[str]:
        """Those that could still beat the plain learner, the best first."""
        blind = self._ledger.goal.unseen
        return [name for name, chance in self.chances().items() if blind or chance >= _PROMISING]

    def rivals(self, source: str, other: str) -> bool:
        """Whether the first source's best policy could still beat the other's."""
        ours, theirs = (
            np.array([name in c.sources for c in self.contestants]) for name in (source, other)
        )
        return self.standings.chance_to_beat(ours, theirs, self.random_return) >= _PROMISING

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
) -> tuple[Array, Array]:
    """Each policy's mean rewards from each start, and how often it left the model's reach."""
    repeats = 1 + _SIMULATED_EPISODES // len(starts)
    repeated = model.frame(starts).repeat(repeats, 0)
    rewards, strayed = play_each(model, policies, repeated, model.horizon, rng)
    return rewards.reshape(len(policies), len(starts), repeats, -1).mean(2), strayed.reshape(
        len(policies), len(starts), -1
    ).mean(2)
