"""The selection spends real episodes on finding the best candidate, guided by the standings."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from distrl.alignment.source import Source
from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.episodes import Episode
from distrl.core.goals import reaches_a_goal
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.policies.actors import ContinuousActor, LinearActor
from distrl.policies.exploration import Dither, Explorer, dithered
from distrl.ranking.prediction import random_return_by
from distrl.transfer.caution import (
    EPISODES_TO_WIN,
    Gain,
    barred,
    envelope,
    episodes_counted,
    gain_interval,
    may_replace,
)
from distrl.transfer.episodes import Controller, EpisodeRequest, Episodes, as_controller
from distrl.transfer.forecasts import Forecasts, Judge
from distrl.transfer.ledger import GUIDED, Ledger
from distrl.transfer.pace import Pace
from distrl.transfer.schedule import Stage
from distrl.transfer.standings import Candidate, Standings, estimate, within_reach_of_the_best

_VETERANS_KEPT = 8
_EXPLORATION_RATE = 0.03
# The expected best plays if no episode's information is worth this share of the spread of returns.
_NEGLIGIBLE = 0.003
_PERFECT_EPISODES = 10
_STALE_SHARE = 0.01
# The baseline plays this many episodes before any rival does, within this share of the budget.
_BASELINE_EPISODES, _BASELINE_SHARE = 3, 0.15


class PolicySelection:
    """Chooses which candidate plays each episode, and which one leads.

    `credited` holds the share of each source whose policy has clearly beaten the plain learner.
    """

    def __init__(self, ledger: Ledger, workers: Workers) -> None:
        self._ledger, self._workers = ledger, workers
        self._rng = generator(ledger.seed, "race", ledger.spent)
        self.candidates: list[Candidate] = []
        self.everyone: list[Candidate] = []
        self.credited: dict[str, float] = {}
        # The source whose policy took the probe. Its random steps stand in for the target's.
        self.guide: Source | None = None
        self._forecasts: Forecasts | None = None
        self._doubted = False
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

    def scores(self, candidate: Candidate) -> list[float]:
        """The returns of its whole episodes, with failures charged for."""
        return [self._ledger.score(episode) for episode in candidate.episodes if episode.complete]

    def _as_counted(self, candidate: Candidate) -> Candidate:
        """The candidate with each episode's score in place of its return.

        An episode that was abandoned to protect the plant gains nothing over the baseline: the
        rest of it is charged at the worst pace, and no forecast completes it.
        """
        ledger, episodes = self._ledger, []
        for episode in [*candidate.probes, *candidate.episodes]:
            score = ledger.score(episode)
            if self.baseline and episode.ending == "abandoned":
                score -= ledger.rule.step_cost * max(0, ledger.horizon - episode.steps)
                episode = replace(episode, ending="truncated")
            episodes.append(replace(episode, episode_return=score))
        uncertain = np.maximum(candidate.uncertain, self._doubted)
        return replace(candidate, episodes=episodes, uncertain=uncertain)

    @property
    def baseline(self) -> Candidate | None:
        return next((each for each in self.candidates if each.kind == "baseline"), None)

    @property
    def _ends_at_a_goal(self) -> bool:
        """Whether a real episode has, or those of the source that took the probe."""
        ledger = self._ledger
        ended = (episode for episode in ledger.history.episodes if episode.ending == "terminated")
        return any(map(ledger.reached, ended)) or bool(
            self.guide and reaches_a_goal(self.guide.samples)
        )

    @cached_property
    def standings(self) -> Standings:
        field, lowest = list(map(self._as_counted, self.candidates)), -np.inf
        if (steps := self._ledger.history.steps).rewards.max() <= 0:
            field, lowest = within_reach_of_the_best(field, self.random_score, self._ledger.horizon)
        standings = estimate(
            field,
            max(self.random_score, lowest),
            steps.rewards[steps.terminated].max(initial=0),
            self._ends_at_a_goal,
        )
        for candidate, mean in zip(self.candidates, standings.means, strict=True):
            candidate.estimate = float(mean)
        return standings

    def admit(self, newcomers: Iterable[Candidate], judge: Judge) -> None:
        """Add the newcomers, keep the most promising veterans, and forecast for all of them.

        Each forecast starts as its candidate arrives, and a later one of the same name replaces it.
        A learner's policy that never played is dropped unless it leads, since there are newer ones.
        """
        kept = []
        if self.candidates:
            hopes = self.standings.means + self.standings.deviations
            ordered = [self.candidates[i] for i in np.argsort(-hopes, kind="stable")]
            kept = [self.leader(), *filter(None, [self.baseline])]
            kept += [c for c in ordered if c.episodes or c.kind == "mapped"]
        veterans = list({veteran.name: veteran for veteran in kept}.values())[:_VETERANS_KEPT]
        self._forecasts = forecasts = Forecasts(self._ledger, self._workers, judge)
        self._doubted = judge.doubted
        forecasts.start(veterans)
        joining = dict[str, Candidate]()
        for newcomer in newcomers:
            if joining.get(newcomer.name) is not newcomer:
                self.blind_to_clocks(newcomer)
                forecasts.start([newcomer])
            if self._took_the_probe(newcomer):
                newcomer.probes = [e for e in self._ledger.history.probes if e.contestant == GUIDED]
            joining[newcomer.name] = newcomer
        forecasts.finish()
        self.candidates = [*veterans, *joining.values()]
        self.everyone += joining.values()
        self._reweigh()

    def _took_the_probe(self, candidate: Candidate) -> bool:
        own = candidate.untrained and candidate.phi and candidate.phi.unchanged
        return bool(own and self.guide and self.guide.name in candidate.sources)

    def blind_to_clocks(self, candidate: Candidate) -> None:
        layout = candidate.policy.layout(self._ledger.memory)
        clocks = Clocks(layout.copies_of(self._ledger.clocks.sensors))
        candidate.policy = candidate.policy.ignoring(clocks)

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
        if self._forecasts and ledger.spent > before and not (self.perfect() or ledger.large):
            self._forecasts.start(self.candidates)
            self._forecasts.finish()
        self._reweigh()
        for candidate in self.candidates:
            if (
                candidate.episodes
                and self._chance([c is candidate for c in self.candidates]) > hyper.CREDITED
            ):
                self.credited |= candidate.sources

    def try_out(
        self, candidate: Candidate, longest: int, floors: Array | None = None
    ) -> Episodes[None]:
        """Play one episode of the candidate.

        An episode that is sure to be cut cannot measure the policy's return. A continuous policy
        may then be dithered, because a model needs to see other actions than the policy's own.
        """
        ledger, policy = self._ledger, candidate.policy.within(self._ledger.memory)
        sure_cut = longest < ledger.horizon and not ledger.goal.ends
        dither = sure_cut and ledger.may_act_at_random and isinstance(policy, ContinuousActor)
        dither &= not ledger.safety.protective
        controller = dithered(policy, hyper.DITHER, self._rng) if dither else policy.act
        if dither:
            candidate.dithered.add(len(ledger.history.episodes))
        request = EpisodeRequest(controller, "race", candidate.name, longest, floors)
        if candidate is self.baseline:
            request = replace(request, floors=None)
        elif self.baseline:
            request = replace(request, envelope=envelope(ledger.steps))
        candidate.episodes.append((yield request))
        # Estimating the standings is slow, and one episode among very many changes them little.
        self._unweighed += 1
        if self._unweighed > len(ledger.history.episodes) * _STALE_SHARE:
            self._reweigh()

    def _straying(self, candidate: Candidate) -> Controller:
        """The candidate's policy with exploration added.

        Random actions that are held for several steps explore best, but a protected plant or a
        linear controller gets only dither.
        """
        ledger, act = self._ledger, candidate.policy.within(self._ledger.memory).act
        if ledger.safety.protective or isinstance(candidate.policy, LinearActor):
            return Dither(act, ledger.action_set, self._rng)
        return as_controller(Explorer(ledger.action_set, self._rng, act, _EXPLORATION_RATE))

    def _reweigh(self) -> None:
        self._unweighed = 0
        vars(self).pop("standings", None)

    def _next(self) -> Candidate:
        """The candidate whose next episode would be the most informative.

        The last episodes favour the expected winner, so that real episodes confirm the result.
        """
        standings, ledger = self.standings, self._ledger
        if (baseline := self.baseline) and len(baseline.episodes) < _BASELINE_EPISODES:
            played = sum(episode.steps for episode in baseline.episodes)
            if played < _BASELINE_SHARE * ledger.budget - ledger.horizon * bool(played):
                return baseline
        allowed = self._allowed()
        latest = [e.steps for e in ledger.history.episodes[-3:] if e.purpose != "probe"]
        usual, last_episodes = float(np.mean(latest or ledger.horizon)), 2
        if baseline:
            # An episode is wasted on a rival that can no longer play enough of them to win.
            whole, last_episodes = self._whole_steps, EPISODES_TO_WIN + 1
            needed = EPISODES_TO_WIN - ledger.remaining / min(usual, whole)
            allowed &= [
                c is baseline or episodes_counted(c, whole) >= needed for c in self.candidates
            ]
        worth = np.where(allowed, standings.worth_of_an_episode(), -np.inf)
        if self.perfect() or worth.max() < _NEGLIGIBLE * standings.scale:
            return self._best_of(allowed)
        ending = ledger.remaining <= last_episodes * usual
        return self.candidates[int((worth + ending * standings.means).argmax())]

    @property
    def _whole_steps(self) -> float:
        """So many steps of cut episodes count as a whole one, against a baseline."""
        return min(self._ledger.horizon, _BASELINE_SHARE * self._ledger.budget)

    def _should_explore(self, candidate: Candidate) -> bool:
        """Whether one more plain episode of this candidate would teach the learners little."""
        if not self._ledger.may_act_at_random:
            return False
        if self._ledger.goal.unseen:
            return bool(candidate.episodes)
        just_explored = self._ledger.history.episodes[-1].purpose == "explore"
        return len(candidate.episodes) >= 2 and not just_explored and not self.perfect()

    def _hopeless_return(self) -> float:
        standings, tried = self.standings, np.array([bool(c.episodes) for c in self.candidates])
        # The next start may be a hard one, from which no policy returns much.
        by_start = [each.forecast.sum(1) for each in self.candidates]
        hardest = np.array([returns.min() - returns.mean() for returns in by_start])
        lows = standings.means + hardest - 2 * np.hypot(standings.deviations, standings.luck)
        return float(lows[tried].max(initial=-np.inf) - hyper.HOPELESS_EPISODE * standings.scale)

    def no_better_than_probe(self) -> bool:
        """Whether the leader's episodes show no gain on a probe that no controller took."""
        scores, guided = self.scores(self.leader()), self.guide or self.baseline
        return bool(scores and not guided and np.mean(scores) <= self.random_score)

    def perfect(self) -> Candidate | None:
        """A candidate whose every episode earned the best reward ever seen at every step of the
        horizon, so that none can be better."""
        ceiling = self._pace.ceiling(self._ledger.horizon)
        unbeatable = [c for c in self.candidates if c.returns and min(c.returns) >= ceiling]
        unbeatable = [c for c in unbeatable if min(self.scores(c)) >= ceiling]
        return max(unbeatable, key=lambda candidate: len(candidate.returns), default=None)

    def settled(self) -> bool:
        """Whether further steps would be wasted."""
        perfect = self.perfect()
        return perfect is not None and len(perfect.returns) >= _PERFECT_EPISODES

    def _allowed(self) -> Array:
        best, protective = self.standings.means.max(), self._ledger.safety.protective
        if protective:
            failures = Counter(episode.contestant for episode in self._ledger.failures)
            for each in self.candidates:
                each.failed = min(1, failures[each.name] / max(1, len(each.episodes)))
        return ~barred(self.candidates, protective, best, self.random_score)

    def leader(self) -> Candidate:
        """The candidate that the run would return now."""
        field, allowed = self.candidates, self._allowed()
        if baseline := self.baseline:
            allowed &= may_replace(baseline, field, self.standings, self._whole_steps)
        return self._best_of(allowed)

    def _best_of(self, allowed: Array) -> Candidate:
        """The allowed candidate with the highest lower bound on its return, less a charge for
        moving the controls.

        The bound is lower for an untried candidate, and for one whose source is not credited.
        """
        standings, field = self.standings, self.candidates
        untried = np.array([not (c.episodes or c.probes) for c in field])
        unproved = np.array([bool(c.sources.keys() - self.credited.keys()) for c in field])
        doubts = standings.deviations + 1e-6 * standings.scale
        cautious = standings.means - (1 + 2 * untried + unproved / 2) * doubts
        moves = np.minimum([c.moves for c in field], hyper.MOST_CHARGED_MOVE)
        cautious -= hyper.CHARGE_FOR_MOVING * standings.scale * moves
        if (perfect := self.perfect()) and allowed[self._place(perfect)]:
            return perfect
        return field[int(np.where(allowed, cautious, -np.inf).argmax())]

    def _place(self, candidate: Candidate) -> int:
        return [each is candidate for each in self.candidates].index(True)

    def gain_over_baseline(self) -> tuple[Candidate, Gain] | None:
        """The leader, or the best tried rival if the baseline leads, with its gain."""
        tried = np.array([bool(c.episodes) and c.kind != "baseline" for c in self.candidates])
        if not ((baseline := self.baseline) and baseline.episodes and tried.any()):
            return None
        rival = self._best_of(tried) if self.leader() is baseline else self.leader()
        return rival, gain_interval(rival, baseline, self.candidates, self.standings)

    def _chance(self, among: list[bool]) -> float:
        """The chance that the best of `among` beats random actions and all that had no source."""
        plain = np.array([not candidate.sources for candidate in self.candidates])
        return self.standings.chance_to_beat(np.array(among), plain, self.random_score)

    def in_order(self) -> list[Candidate]:
        """The candidates by expected return, the best first."""
        return [self.candidates[i] for i in np.argsort(-self.standings.means, kind="stable")]

    def chances(self) -> dict[str, float]:
        """Each source's chance of beating the plain learner, ordered by their best policies."""
        names = dict.fromkeys(name for candidate in self.in_order() for name in candidate.sources)
        return {name: self._chance([name in c.sources for c in self.candidates]) for name in names}

    def promising_sources(self) -> list[str]:
        """The sources that could still beat the plain learner, the best first."""
        blind = self._ledger.goal.unseen
        return [
            name for name, chance in self.chances().items() if blind or chance >= hyper.PROMISING
        ]

    def rivals(self, source: str, other: str) -> bool:
        """Whether the first source's best policy could still beat the other's."""
        ours, theirs = (
            np.array([name in c.sources for c in self.candidates]) for name in (source, other)
        )
        return self.standings.chance_to_beat(ours, theirs, self.random_score) >= hyper.PROMISING

    def plain_is_stuck(self) -> bool:
        """Whether the plain learners' two latest policies have not clearly beaten the rest."""
        latest = [c.name for c in self.everyone if c.kind == "plain"][-2:]
        new = np.array([c.name in latest for c in self.candidates])
        old = np.array([c.kind == "plain" for c in self.candidates]) & ~new
        return (
            bool(old.any())
            and self.standings.chance_to_beat(new, old, -np.inf) < 1 - hyper.PROMISING
        )

    def plain_is_beaten(self) -> bool:
        return max(self.chances().values(), default=0) > hyper.CREDITED
