"""Spend real episodes on finding the best contestant."""

from collections.abc import Sequence

import numpy as np

from distrl.core.arrays import Array
from distrl.core.goals import Goal
from distrl.loop.ledger import Ledger
from distrl.loop.standings import Contestant, Standings, estimate
from distrl.models.simulation import play_each
from distrl.models.world import WorldModel
from distrl.policies.exploration import Explorer

_VETERANS_KEPT = 6
_SIMULATED_EPISODES = 32
_UNCHARTED = 0.3
_TRIAL_SHARE = 0.3
_EXPLORATION_RATE = 0.03
# Differences under this share of the spread of returns are ties.
_TIE = 0.03
_CLEAR_LEAD = 0.15
_PERFECT_EPISODES = 10


class Race:
    def __init__(self, ledger: Ledger, rng: np.random.Generator) -> None:
        self._ledger, self._rng = ledger, rng
        self.contestants: list[Contestant] = []
        self.everyone: list[Contestant] = []
        # Sources whose policies, on real episodes, clearly led the learner that has no source.
        self.guides: dict[str, float] = {}
        self._model: WorldModel | None = None

    @property
    def random_return(self) -> float:
        probes = [episode for episode in self._ledger.episodes if episode.purpose == "probe"]
        if whole := [episode.episode_return for episode in probes if episode.complete]:
            return float(np.mean(whole))
        return probes[0].episode_return / probes[0].steps * self._ledger.experience.horizon

    def standings(self) -> Standings:
        return estimate(self.contestants, self.random_return)

    def admit(self, newcomers: list[Contestant], model: WorldModel) -> None:
        """Start a round: drop the untried and the beaten, and let `model` predict for the rest."""
        if self.contestants:
            order = np.argsort(-self.standings().means, kind="stable")
            tried = [self.contestants[i] for i in order if self.contestants[i].episodes]
            self.contestants = tried[:_VETERANS_KEPT]
        self.contestants += newcomers
        self.everyone += newcomers
        self._model = model
        self._predict(self.contestants)

    def _predict(self, contestants: list[Contestant]) -> None:
        model, steps = self._model, self._ledger.experience.steps
        assert model
        starts = model.frame(steps.observations[steps.first_rows])
        repeats, policies = 1 + _SIMULATED_EPISODES // len(starts), [c.policy for c in contestants]
        rewards, strayed = play_each(
            model, policies, starts.repeat(repeats, 0), model.horizon, self._rng
        )
        for contestant, own, lost in zip(contestants, rewards, strayed, strict=True):
            contestant.predicted = own.reshape(len(starts), repeats, -1).mean(1)
            contestant.uncharted = bool(lost.mean() > _UNCHARTED)

    def try_each(self, contestants: Sequence[Contestant]) -> None:
        """One episode each whatever the model thinks, the first always and the rest while cheap."""
        limit = self._ledger.spent + _TRIAL_SHARE * self._ledger.budget
        for contestant in contestants:
            self._try_out(contestant)
            if self.perfect() or self._ledger.spent + self._episode_length() > min(
                limit, self._ledger.budget
            ):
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
                ledger.play(explorer, "explore", chosen.name, abandon_below=self._hopeless_return())
            else:
                self._try_out(chosen)
        if not self.perfect():
            self._predict(self.contestants)
        self._note_guides()

    def _try_out(self, contestant: Contestant) -> None:
        floor = self._hopeless_return()
        played = self._ledger.play(contestant.policy.choose, "race", contestant.name, None, floor)
        contestant.episodes.append(played)

    def _episode_length(self) -> float:
        raced = [episode.steps for episode in self._ledger.episodes if episode.purpose == "race"]
        return float(np.mean(raced[-3:])) if raced else self._ledger.experience.horizon

    def _should_explore(self, contestant: Contestant) -> bool:
        """Whether one more plain episode of this contestant would teach little."""
        if Goal.of(self._ledger.experience.steps, self._ledger.action_set).unseen:
            return bool(contestant.episodes)
        just_explored = self._ledger.episodes[-1].purpose == "explore"
        return len(contestant.episodes) >= 2 and not just_explored and not self.perfect()

    def _hopeless_return(self) -> float:
        """Where every step costs the same until the goal, twice the leader's cost has lost."""
        steps = self._ledger.experience.steps
        goal = Goal.of(steps, self._ledger.action_set)
        means = [np.mean(c.returns) for c in self.contestants if c.returns]
        if goal.reward_varies or not goal.ends or steps.rewards.max() > 0 or not means:
            return -np.inf
        return 2 * float(max(means)) - 1

    def perfect(self) -> Contestant | None:
        """A contestant whose every episode had the best possible return, where that is known:
        a task that pays the same for each step survived."""
        steps = self._ledger.experience.steps
        goal = Goal.of(steps, self._ledger.action_set)
        if goal.reward_varies or goal.ending_is_good or np.ptp(steps.rewards[~steps.terminated]):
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
        return plain * _TIE * standings.scale * (not self.guides)

    def _note_guides(self) -> None:
        standings = self.standings()
        pairs = list(zip(self.contestants, standings.means, strict=True))
        # A model that has seen no goal cannot speak for an untried learner.
        unaided = [
            mean
            for c, mean in pairs
            if c.kind == "plain" and (c.episodes or not self._model_explores())
        ]
        bar = max([self.random_return, *unaided]) + _CLEAR_LEAD * standings.scale
        for contestant, mean in pairs:
            if contestant.returns and min(mean, np.mean(contestant.returns)) > bar:
                self.guides |= contestant.sources

    def _model_explores(self) -> bool:
        return self._model is not None and self._model.exploring

    def leader(self) -> Contestant:
        """The best by cautious estimate. An untried contestant leads only by a wide margin."""
        if perfect := self.perfect():
            return perfect
        standings = self.standings()
        untried = np.array([not contestant.episodes for contestant in self.contestants])
        cautious = (
            standings.means - (0.5 + untried) * standings.deviations + self._preference(standings)
        )
        return self.contestants[int(cautious.argmax())]

    def promising_sources(self) -> list[str]:
        """Sources by their best contestant, without those that really did no better than random."""
        standings = self.standings()
        bar = self.random_return + _TIE * standings.scale
        unseen = Goal.of(self._ledger.experience.steps, self._ledger.action_set).unseen
        names = [
            name
            for i in np.argsort(-standings.means, kind="stable")
            if unseen or standings.means[i] > bar
            for name in self.contestants[i].sources
        ]
        return list(dict.fromkeys(names))
