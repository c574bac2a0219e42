"""Spend real episodes on finding the best contestant."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.loop.ledger import Ledger
from distrl.loop.standings import Contestant, Standings, estimate, repeats_itself
from distrl.models.simulation import play_each
from distrl.models.world import WorldModel
from distrl.policies.exploration import Explorer
from distrl.policies.network import QNetwork

_VETERANS_KEPT = 6
_SIMULATED_EPISODES = 32
_STARTS = 96
_UNCHARTED = 0.3
_TRIAL_SHARE = 0.3
_EXPLORATION_RATE = 0.03
# Differences under this share of the spread of returns are ties.
_TIE, _EXACT_TIE = 0.03, 1e-9
_CLEAR_LEAD = 0.15
_PERFECT_EPISODES = 10


class Race:
    def __init__(self, ledger: Ledger, workers: Workers) -> None:
        self._ledger, self._workers = ledger, workers
        self._rng = generator(ledger.seed, "race", ledger.spent)
        self.contestants: list[Contestant] = []
        self.everyone: list[Contestant] = []
        # Sources that the ranking found close.
        self.kin: set[str] = set()
        # Sources whose mapped policies, on real episodes, clearly led the learner that has no
        # source, and kin that kept level with it.
        self.guides: dict[str, float] = {}
        self._model: WorldModel | None = None
        self._repeats = False

    @cached_property
    def random_return(self) -> float:
        """The probe's, or that of the log where there was none."""
        probes = self._ledger.history.probes or self._ledger.history.episodes
        if whole := [episode.episode_return for episode in probes if episode.complete]:
            return float(np.mean(whole))
        per_step = sum(e.episode_return for e in probes) / sum(e.steps for e in probes)
        return per_step * self._ledger.horizon

    def standings(self) -> Standings:
        standings = estimate(self.contestants, self.random_return)
        return standings.without_luck(self.contestants) if self._repeats else standings

    def admit(self, newcomers: list[Contestant], model: WorldModel) -> None:
        """Start a round: drop the untried and the beaten, and let `model` predict for the rest."""
        tried = []
        if self.contestants:
            order = np.argsort(-self.standings().means, kind="stable")
            tried = [self.contestants[i] for i in order if self.contestants[i].episodes]
        self._model, self._repeats = model, repeats_itself(self._ledger.history.steps)
        self._predict(field := tried[:_VETERANS_KEPT] + newcomers)
        self.contestants = field
        self.everyone += newcomers

    def _predict(self, contestants: list[Contestant]) -> None:
        ledger, policies = self._ledger, [contestant.policy for contestant in contestants]
        starts = ledger.history.steps.observations[ledger.history.steps.first_rows]
        first, rng = max(0, len(starts) - _STARTS), generator(ledger.seed, "predict", ledger.spent)
        job = self._workers.submit(_predictions, self._model, policies, starts[first:], rng)
        for contestant, rewards, strayed in zip(contestants, *job.result(), strict=True):
            contestant.predicted, contestant.first_predicted = rewards, first
            contestant.uncharted = bool(strayed > _UNCHARTED)

    def try_each(self, contestants: Sequence[Contestant]) -> None:
        """One episode each whatever the model thinks, the first always and the rest while cheap."""
        ledger = self._ledger
        limit = min(ledger.budget, ledger.spent + _TRIAL_SHARE * ledger.budget)
        for contestant in contestants if ledger.remaining else ():
            self._try_out(contestant)
            if self.perfect() or ledger.spent + self._episode_length() > limit:
                break

    def run(self, until: int) -> None:
        """Give each episode to whoever could still be best, and at the end to whoever is."""
        ledger = self._ledger
        while ledger.remaining and ledger.spent < until and not self.settled():
            standings = self.standings()
            optimism = 1.0 if ledger.remaining > 2 * self._episode_length() else -0.5
            hopes = standings.means + optimism * standings.deviations + self._preference(standings)
            chosen = self.perfect() or self.contestants[int(hopes.argmax())]
            if until < ledger.budget and self._should_explore(chosen):
                explorer = Explorer(
                    len(ledger.action_set), self._rng, chosen.policy.choose, _EXPLORATION_RATE
                )
                floor = self._hopeless_return()
                ledger.play(ledger.controller(explorer), "explore", chosen.name, None, floor)
            else:
                self._try_out(chosen)
        if not self.perfect() and ledger.budget:
            self._predict(self.contestants)
        self._repeats = repeats_itself(ledger.history.steps)
        self._note_guides()

    def _try_out(self, contestant: Contestant) -> None:
        controller = self._ledger.controller(contestant.policy.choose)
        played = self._ledger.play(
            controller, "race", contestant.name, None, self._hopeless_return()
        )
        contestant.episodes.append(played)

    def _episode_length(self) -> float:
        latest = (e.steps for e in reversed(self._ledger.history.episodes) if e.purpose == "race")
        return float(np.mean(list(islice(latest, 3)) or self._ledger.horizon))

    def _should_explore(self, contestant: Contestant) -> bool:
        """Whether one more plain episode of this contestant would teach little."""
        if not self._ledger.may_act_at_random:
            return False
        if self._ledger.goal.unseen:
            return bool(contestant.episodes)
        just_explored = self._ledger.history.episodes[-1].purpose == "explore"
        return len(contestant.episodes) >= 2 and not just_explored and not self.perfect()

    def _hopeless_return(self) -> float:
        """Where every step costs the same until the goal, twice the leader's cost has lost."""
        goal = self._ledger.goal
        means = [np.mean(c.returns) for c in self.contestants if c.returns]
        if goal.reward_varies or not goal.ends or goal.pays or not means:
            return -np.inf
        return 2 * float(max(means)) - 1

    def perfect(self) -> Contestant | None:
        """A contestant whose every episode had the best possible return, where that is known:
        a task that pays the same for each step survived."""
        goal = self._ledger.goal
        if goal.ending_is_good or not goal.steady:
            return None
        unbeaten = [
            contestant
            for contestant in self.contestants
            if contestant.returns and all(e.ending != "terminated" for e in contestant.episodes)
        ]
        return max(unbeaten, key=lambda c: len(c.returns), default=None) if goal.ends else None

    def settled(self) -> bool:
        """Whether further steps would be wasted."""
        perfect = self.perfect()
        return perfect is not None and len(perfect.returns) >= _PERFECT_EPISODES

    def _preference(self, standings: Standings) -> Array:
        """Until a source has proved itself, ties go to the learner that owes it nothing."""
        plain = np.array([contestant.kind == "plain" for contestant in self.contestants])
        tie = _EXACT_TIE if standings.exact else _TIE
        return plain * tie * standings.scale * (not self.guides)

    def _unaided_return(self, standings: Standings) -> float:
        """The best that is to be had without a source."""
        # A model that has seen no goal cannot speak for an untried learner.
        unaided = [
            mean
            for c, mean in zip(self.contestants, standings.means, strict=True)
            if c.kind == "plain" and (c.episodes or not self._model_explores())
        ]
        return max([self.random_return, *unaided])

    def _is_kin(self, contestant: Contestant) -> bool:
        return self.kin >= set(contestant.sources)

    def _note_guides(self) -> None:
        """A learner seeded from a distant source is much like a second plain one, and may lead the
        first by luck, so a passing lead earns its source no credit."""
        standings = self.standings()
        lead, rival = _CLEAR_LEAD * standings.scale, self._unaided_return(standings)
        level = max(self.random_return + lead, rival - _TIE * standings.scale)
        for contestant, mean in zip(self.contestants, standings.means, strict=True):
            if contestant.kind == "seeded" and not self._is_kin(contestant):
                continue
            bar = level if self._is_kin(contestant) else rival + lead
            if contestant.returns and min(mean, np.mean(contestant.returns)) > bar:
                self.guides |= contestant.sources

    def _model_explores(self) -> bool:
        return self._model is not None and self._model.exploring

    def leader(self) -> Contestant:
        """The best by cautious estimate. An untried contestant leads only by a wide margin, and a
        source's only if it beats random."""
        if perfect := self.perfect():
            return perfect
        standings = self.standings()
        untried = np.array([not contestant.returns for contestant in self.contestants])
        cautious = (
            standings.means - (0.5 + untried) * standings.deviations + self._preference(standings)
        )
        best = self.contestants[index := int(cautious.argmax())]
        if (
            best.returns
            and max(np.mean(best.returns), standings.means[index]) <= self.random_return
        ):
            plain = [contestant.kind == "plain" for contestant in self.contestants]
            index = int(np.where(plain, cautious, -np.inf).argmax()) if any(plain) else index
        return self.contestants[index]

    def promising_sources(self) -> list[str]:
        """Sources by their best contestant, if it beats random. A distant source also needs a
        mapped policy that keeps up with the plain learner, or a seeded one that clearly leads."""
        standings = self.standings()
        floor = self.random_return + _TIE * standings.scale
        lead, rival = _CLEAR_LEAD * standings.scale, self._unaided_return(standings)

        def bar(contestant: Contestant) -> float:
            if self._ledger.goal.unseen:
                return -np.inf
            if self._is_kin(contestant):
                return floor
            return max(floor, rival + (lead if contestant.kind == "seeded" else -lead))

        names = [
            name
            for i in np.argsort(-standings.means, kind="stable")
            if standings.means[i] > bar(self.contestants[i])
            for name in self.contestants[i].sources
        ]
        return list(dict.fromkeys(names))


def _predictions(
    model: WorldModel, policies: list[QNetwork], starts: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each policy's mean rewards from each start, and how often it left the model's reach."""
    repeats = 1 + _SIMULATED_EPISODES // len(starts)
    repeated = model.frame(starts).repeat(repeats, 0)
    rewards, strayed = play_each(model, policies, repeated, model.horizon, rng)
    return rewards.reshape(len(policies), len(starts), repeats, -1).mean(2), strayed.mean(1)
