"""The whole loop for one target and one seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from distrl.core.privileges import FiniteModel
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers, silent
from distrl.envs.checked import CheckedEnv
from distrl.loop.actor_critics import ActorCritics, Practice, assignments
from distrl.loop.entrants import Learning, Round
from distrl.loop.episodes import Episodes
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.race import Race
from distrl.loop.schedule import FIRST_LOOK, Stage, probe_steps, stages
from distrl.loop.selection import Selection
from distrl.loop.simulators import Simulators
from distrl.loop.standings import Contestant
from distrl.loop.tracks import can_seed
from distrl.loop.tried_sources import SURVIVORS, TriedSource
from distrl.mappings.translation import Translation
from distrl.models.denoising import denoised
from distrl.models.dynamics import Dynamics, relative_miss
from distrl.models.support import Supported
from distrl.policies.actors import Actor
from distrl.ranking.ranker import Shortlist


@dataclass(frozen=True)
class Privileges:
    """What the chosen methods may have of the target, beyond its steps. By default, nothing."""

    sensor_names: tuple[str, ...] = ()
    table: FiniteModel | None = None
    simulator: Callable[[], CheckedEnv] | None = None


def cleaned_experience(ledger: Ledger, privileges: Privileges, workers: Workers) -> Experience:
    """The steps so far without sensor noise, and with what the methods were granted."""
    granted = replace(
        ledger.experience, sensor_names=privileges.sensor_names, table=privileges.table
    )
    rng = generator(ledger.seed, "noise", ledger.history.rows)
    return workers.submit(denoised, granted, rng).result()


@dataclass
class Loop:
    """Without a shortlist it has only the plain learners, which is `--no-transfer`.

    Attributes:
        on_leader: called whenever there may be a new leader to store.
        waiting: contestants that join the race at its next stage.
        checkpoints: the policy that would have been returned after each number of steps.
        translations: the latest samples from each source.
    """

    ledger: Ledger
    shortlist: Shortlist | None
    methods: Methods
    workers: Workers
    privileges: Privileges = field(default_factory=Privileges)
    progress: Progress = silent
    on_leader: Callable[["Loop"], None] = lambda loop: None
    simulators: Simulators = field(default_factory=Simulators)
    waiting: list[Contestant] = field(default_factory=list)
    checkpoints: dict[int, Actor] = field(default_factory=dict)
    simulator_calls: int = 0
    translations: dict[str, Translation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.race = Race(self.ledger, self.workers)
        self.selection = Selection(
            self.ledger, self.shortlist, self.methods, self.workers, self.progress
        )
        self._menu_learner = self.methods.menu_learner(self.ledger.action_set)
        continuous = self.methods.has_actor_critic(self.ledger.action_set)
        self._actor_critics = ActorCritics(not self.ledger.budget) if continuous else None
        self._smooth_model: Dynamics | None = None
        self._learned_rows = 0

    @property
    def sources(self) -> dict[str, float]:
        """The share that each source has in the leader; empty if it owes nothing to one."""
        credited = self.race.credited
        shares = {name: share / sum(credited.values()) for name, share in credited.items()}
        return self.race.leader().sources or shares

    @property
    def _workload(self) -> float:
        return self.ledger.action_set.workload(self.ledger.history.steps.observations.shape[1])

    def run(self) -> "Loop":
        self.ledger.follow(self.episodes())
        self.ledger.close()
        return self

    def episodes(self) -> Episodes[None]:
        """The loop itself. It learns between the episodes that it asks for, never within one."""
        ledger, race, settings = self.ledger, self.race, self.methods.settings
        yield from self._probe(probe_steps(ledger.budget))
        probed = min(probe_steps(ledger.budget), ledger.spent)
        # A small task's practices are gathered into fewer stages, each of which has a fixed cost.
        per_round = math.ceil(settings.practices * self._workload) if self._actor_critics else 1
        # A stage that an earlier episode overran hands its learning on to the next.
        owed, opens_round = 0.0, False
        for stage in stages(probed, ledger.budget, ledger.horizon, settings.rounds, per_round):
            owed += settings.practices / per_round
            opens_round |= stage.opens_round
            if race.settled() or ledger.spent >= stage.until:
                continue
            if not race.perfect():
                self._learn(owed, opens_round)
                self.checkpoints = self.checkpoints or {ledger.spent: race.leader().policy}
                self.on_leader(self)
            owed, opens_round = 0.0, False
            yield from race.run(stage)
            self.checkpoints[ledger.spent] = race.leader().policy
            if ledger.remaining:
                self.on_leader(self)
        # Where no whole episode has confirmed a policy, the latest steps are worth more as data.
        confirmed = any(contestant.returns for contestant in race.contestants)
        if not confirmed and self._learned_rows < ledger.history.rows:
            self._learn(max(owed, 1), True)
            self.checkpoints[ledger.spent] = race.leader().policy

    def _probe(self, steps: int) -> Episodes[None]:
        """Random steps never reach the states that matter, so where a source's sensors can be
        trusted as they are, its policy takes over after a first look."""
        ledger = self.ledger
        # A resumed run may be past its probe.
        if any(e.purpose != "probe" and not e.brought for e in ledger.history.episodes):
            return
        if self.shortlist and ledger.budget:
            yield from ledger.probe(min(steps, FIRST_LOOK))
            if guide := self._trusted_policy():
                self.checkpoints[ledger.spent] = guide.policy
                stage = Stage(until=steps, stop=ledger.budget, opens_round=False)
                while ledger.remaining and (ledger.history.rows < steps or not guide.episodes):
                    longest = stage.longest_episode(ledger.spent, ledger.budget, ledger.horizon)
                    yield from self.race.try_out(guide, longest)
                return
        yield from ledger.probe(steps)

    def _trusted_policy(self) -> Contestant | None:
        """If there is one, the ranking is made now. Otherwise it waits for the whole probe."""
        self.ledger.rest()
        mapped = self._rank(self._experience()) if self.selection.has_twin() else []
        if guide := next((contestant for contestant in mapped if contestant.unchanged), None):
            guide.policy = guide.policy.ignoring(self.ledger.clocks)
            self.waiting += mapped
        else:
            self.selection.forget()
        return guide

    def _experience(self) -> Experience:
        return self.workers.share(cleaned_experience(self.ledger, self.privileges, self.workers))

    def _round(self, experience: Experience) -> Round:
        return Round(
            self.ledger.history.rows,
            experience,
            self.selection.coordinates,
            self.privileges.simulator,
            self.methods,
            self.ledger.seed,
            self.workers,
        )

    def _rank(self, experience: Experience) -> list[Contestant]:
        """Choose the sources to try, and return their mapped policies."""
        self.selection.rank(experience)
        untuned = self._round(experience).untuned
        return [each for tried in self.selection.tried.values() for each in untuned(tried)]

    def sources_in_the_running(self) -> list[TriedSource]:
        """All that were just ranked; later, the best of those that may beat the plain learner."""
        tried = self.selection.tried
        if self.waiting or not tried:
            return list(tried.values())
        return [tried[name] for name in self.race.promising_sources() if name in tried][:SURVIVORS]

    def _in_order(self) -> list[TriedSource]:
        """Every tried source. Until the race has ordered them, one that fits unchanged is first."""
        tried = self.selection.tried
        if self.waiting or not self.race.contestants:
            return sorted(tried.values(), key=lambda each: not each.unchanged)
        raced = (name for contestant in self.race.in_order() for name in contestant.sources)
        return [tried[name] for name in dict.fromkeys([*raced, *tried]) if name in tried]

    def _learn(self, effort: float, opens_round: bool) -> None:
        """Make one stage's new contestants, and admit them to the race."""
        self.ledger.rest()
        experience = self._experience()
        if self.selection.due:
            self.waiting, opens_round = self.waiting + self._rank(experience), True
        this_round, learnings = self._round(experience), list[Learning]()
        rehearsal = self.simulators.begin(this_round, self._in_order(), effort)
        menu_learner = self._menu_learner if opens_round else None
        smooth_miss = self._smooth_miss()
        fitting = this_round.smooth_model() if menu_learner else None
        if menu_learner:
            learnings.append(this_round.learning(menu_learner, None, {}))
        practices = self._practise(this_round, effort, opens_round)
        self._smooth_model = fitting.result() if fitting else self._smooth_model

        # The model that best predicted the newest steps tunes the mapped policies, and forecasts.
        models = [(smooth_miss, self._smooth_model)] if self._smooth_model else []
        models += [(practice.corrected.miss, practice.corrected.model) for practice in practices]
        judge = min(models, key=lambda pair: pair[0])[1]
        # On a large task an actor-critic improves a policy far more than tuning does.
        running = self.sources_in_the_running() if opens_round else []
        tunable = [t for t in running if menu_learner or not can_seed(t.source, t.phi)]
        tuned, entrants = this_round.tuned(tunable, judge)
        self.selection.update(tuned)
        if menu_learner:
            # Until real episodes have shown which sources deserve to, only one gives samples.
            translations = this_round.translations(tuned[:1] if self.waiting else tuned)
            self.translations |= translations
            learnings += this_round.seeded(menu_learner, translations)

        learnings += [practice.learning for practice in practices]
        entrants += [learning.contestant() for learning in learnings]
        self.simulator_calls += sum(each.job.result().simulator_calls for each in learnings)
        if self._actor_critics:
            self.translations |= self._actor_critics.finish(practices, this_round.steps)
        forecaster = None
        if rehearsal:
            entrants += self.simulators.finish(rehearsal, this_round.steps)
            forecaster = self.simulators.forecaster(rehearsal, this_round)
        if not self.ledger.env:
            judge = Supported.of(judge, self.ledger.steps, this_round.rng("support"))
            entrants.append(this_round.logged_controller())
        # A contestant that a resumed run makes again keeps the episodes of the first try.
        joining = {
            c.name: c for c in [*self.waiting, *entrants, *(c for c in self.waiting if c.episodes)]
        }
        self.race.admit(list(joining.values()), judge, forecaster)
        self.waiting, self._learned_rows = [], self.ledger.history.rows

    def _smooth_miss(self) -> float:
        """How far the last smooth model missed the steps taken since; 0 before there was one."""
        if not (self._smooth_model and self._actor_critics):
            return 0.0
        new = self.ledger.steps[self._learned_rows :]
        predicted = self.workers.submit(self._smooth_model.predicted_changes, new).result()
        return relative_miss(predicted, new.changes)

    def _practise(self, this_round: Round, effort: float, opens_round: bool) -> list[Practice]:
        if not self._actor_critics:
            return []
        raced = self.race if self.race.contestants and not self.waiting else None
        chosen = assignments(
            self.selection.tried, raced, effort, opens_round and not self._menu_learner
        )
        return self._actor_critics.practise(this_round, chosen, self._workload)
