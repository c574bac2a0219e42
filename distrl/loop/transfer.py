"""The whole loop for one target and one seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from distrl.core.episodes import BASELINE
from distrl.core.workers import Progress, Workers, silent
from distrl.loop.entrants import Learning, Round
from distrl.loop.episodes import Episodes
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.population import Population, Practice, assignments
from distrl.loop.race import Judge, Race
from distrl.loop.regulators import search
from distrl.loop.rounds import Privileges, Rounds
from distrl.loop.schedule import FIRST_LOOK, Stage, probe_steps, stages
from distrl.loop.seeding import can_seed
from distrl.loop.selection import Selection
from distrl.loop.simulators import Simulators
from distrl.loop.standings import Contestant
from distrl.loop.tried_sources import SURVIVORS, TriedSource
from distrl.mappings.translation import Translation
from distrl.models.dynamics import Dynamics
from distrl.models.support import Supported
from distrl.policies.actors import Actor, LinearActor
from distrl.ranking.scores import Shortlist


@dataclass
class Loop:
    """One transfer run. Without a shortlist (`--no-transfer`) it has only the plain learners.

    Attributes:
        on_leader: called whenever there may be a new leader to store.
        waiting: contestants that join the race at its next stage.
        checkpoints: the policy that would have been returned after each number of steps.
        translations: the latest samples from each source.
        extended_at: the steps that had been spent when the budget was last raised.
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
    extended_at: int = 0
    finished: bool = False

    def __post_init__(self) -> None:
        self.ledger.discount = self.methods.settings.discount
        self.race = Race(self.ledger, self.workers)
        self.selection = Selection(
            self.ledger, self.shortlist, self.methods, self.workers, self.progress
        )
        ledger, methods, memory = self.ledger, self.methods, self.ledger.memory
        smooth = bool(methods.memory or memory.advised or memory.max_change)
        self._menu_learner = methods.menu_learner(ledger.action_set, smooth)
        continuous = methods.has_actor_critic(ledger.action_set)
        self.population = Population(not ledger.budget) if continuous else None
        self._has_regulator = bool(ledger.budget) and methods.has_regulator(
            ledger.action_set, memory.sensors, memory.advised
        )
        if memory.advised:
            itself, played = LinearActor.following_advice(memory), ledger.history.raced_by(BASELINE)
            self.waiting.append(Contestant(BASELINE, "baseline", itself, {}, episodes=played))
        if isinstance(methods.memory, int):
            ledger.remember(methods.memory)
        self.rounds = Rounds(ledger, methods, self.workers, self.privileges)

    @property
    def sources(self) -> dict[str, float]:
        """The share that each source has in the leader; empty if it owes nothing to one."""
        credited = self.race.credited
        shares = {name: share / sum(credited.values()) for name, share in credited.items()}
        leader = self.race.leader()
        return shares if leader.kind == "plain" else leader.sources

    @property
    def _workload(self) -> float:
        return self.ledger.action_set.workload(self.ledger.history.steps.observations.shape[1])

    def run(self) -> "Loop":
        self.ledger.follow(self.episodes())
        return self

    def episodes(self) -> Episodes[None]:
        """The loop, as a generator of requests. It learns between episodes, never within one."""
        ledger, race, settings = self.ledger, self.race, self.methods.settings
        yield from self._probe(probe_steps(ledger.budget))
        probed = max(min(probe_steps(ledger.budget), ledger.spent), self.extended_at)
        # A small task's practices are gathered into fewer stages, each of which has a fixed cost.
        per_round = math.ceil(settings.practices * self._workload) if self.population else 1
        # A stage whose steps are already spent is skipped, and the next one does its learning.
        owed, opens_round = 0.0, False
        restored = ledger.spent if self.population and self.population.saved else 0
        for stage in stages(
            probed, ledger.budget, ledger.horizon, settings.rounds, per_round, ledger.large
        ):
            owed += settings.practices / per_round * (stage.until > restored)
            opens_round |= stage.opens_round
            if race.settled() or ledger.halted or ledger.spent >= stage.until:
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
        # A large task's latest steps are a good share of its data. On any other they are worth more
        # as data only where no whole episode has confirmed a policy.
        confirmed = any(contestant.returns for contestant in race.contestants)
        if (ledger.large or not confirmed) and self.rounds.learned_rows < ledger.history.rows:
            self._learn(max(owed, 1), True)
            self.checkpoints[ledger.spent] = race.leader().policy
        ledger.close()
        self.finished = True

    def _probe(self, steps: int) -> Episodes[None]:
        """Take the probe.

        Random actions seldom reach the states that matter. With known sensors none are taken. If a
        source turns out to have a trusted, unchanged map, its policy takes over after `FIRST_LOOK`.
        """
        ledger = self.ledger
        if known := self.selection.guide():
            self.race.guide = known
        # A resumed run may be past its probe.
        if any(e.purpose != "probe" and not e.brought for e in ledger.history.episodes):
            return
        if known:
            yield from ledger.probe(min(steps, FIRST_LOOK), known.policy)
            return
        if self.shortlist and ledger.budget and not ledger.safety.baseline:
            yield from ledger.probe(min(steps, FIRST_LOOK))
            if guide := self._trusted_policy():
                self.checkpoints[ledger.spent] = guide.policy
                stage = Stage(until=steps, stop=ledger.budget, opens_round=False)
                while ledger.remaining and (ledger.history.rows < steps or not guide.episodes):
                    longest = stage.longest_episode(ledger.spent, ledger.budget, ledger.horizon)
                    yield from self.race.try_out(guide, longest)
                    if ledger.probe_has_failed and guide.episodes[-1] in ledger.failures:
                        break
                return
        yield from ledger.probe(steps)

    def _trusted_policy(self) -> Contestant | None:
        """A source's unchanged policy, if its map is trusted.

        The ranking is kept only if there is such a policy. Otherwise it waits for the whole probe.
        """
        self.ledger.rest()
        twin = not self.ledger.halted and self.selection.has_twin()
        mapped = self._rank(self.rounds.begin(None)) if twin else []
        trusted = [tried.trusted for tried in self.selection.tried.values()]
        guides = (c for c in mapped if c.unchanged and any(c.phi is phi for phi in trusted))
        if guide := next(guides, None):
            self.race.blind_to_clocks(guide)
            self.waiting += mapped
        else:
            self.selection.forget()
        return guide

    def _rank(self, this_round: Round) -> list[Contestant]:
        """Choose the sources to try, and return their mapped policies."""
        self.selection.rank(this_round.experience)
        tried = self.selection.tried.values()
        return [contestant for each in tried for contestant in this_round.untuned(each)]

    def sources_in_the_running(self) -> list[TriedSource]:
        """The sources to keep working on: all of them just after a ranking, and later the best of
        those that may still beat the plain learner."""
        tried = self.selection.tried
        if self.waiting or not tried:
            return list(tried.values())
        return [tried[name] for name in self.race.promising_sources() if name in tried][:SURVIVORS]

    def _in_order(self) -> list[TriedSource]:
        """Every tried source. Until the race has ordered them, one with a trusted map is first."""
        tried = self.selection.tried
        if self.waiting or not self.race.contestants:
            return sorted(tried.values(), key=lambda each: not each.trusted)
        raced = (name for contestant in self.race.in_order() for name in contestant.sources)
        return [tried[name] for name in dict.fromkeys([*raced, *tried]) if name in tried]

    def _learn(self, effort: float, opens_round: bool) -> None:
        """Make one stage's new contestants, and admit them to the race."""
        ledger = self.ledger
        ledger.rest()
        opens_round |= self.selection.due or not self.race.contestants
        if opens_round:
            self.rounds.size_memory()
        this_round, learnings = self.rounds.begin(self.selection.coordinates), list[Learning]()
        if self.selection.due:
            self.waiting += self._rank(this_round)
            this_round = replace(this_round, coordinates=self.selection.coordinates)
        simulated = self.simulators.begin(this_round, self._in_order(), effort)
        menu_learner = self._menu_learner if opens_round else None
        regulating = self._has_regulator and opens_round
        smooth_miss = self.rounds.smooth_miss() if self.population else 0.0
        fitting = this_round.smooth_model() if menu_learner or regulating else None
        if menu_learner:
            learnings.append(this_round.learning(menu_learner, None, {}))
        practices = self._practise(this_round, effort, opens_round)
        self.rounds.smooth_model = fitting.result() if fitting else self.rounds.smooth_model

        # The model that best predicted the newest steps tunes the mapped policies, and forecasts.
        models: list[tuple[float, Dynamics, dict[str, float]]] = [
            (p.fit.error, p.fit.simulator, p.sources) for p in practices
        ]
        if self.rounds.smooth_model:
            models.insert(0, (smooth_miss, this_round.of_situations(self.rounds.smooth_model), {}))
        _, model, owed_to = min(models, key=lambda each: each[0])
        best = Judge(model, this_round.memory, owed_to)
        *_, judge = judges = self.rounds.judges(this_round, best, self._has_regulator)
        rivals = [*self.waiting, *self.race.contestants]
        searches = [search(this_round, each, rivals, ledger.steps) for each in judges if regulating]
        # On a large task an actor-critic improves a policy far more than tuning does.
        running = self.sources_in_the_running() if opens_round else []
        tunable = [t for t in running if menu_learner or not can_seed(t.source, t.phi)]
        tuned, entrants = this_round.tuned(tunable, model)
        self.selection.update(tuned)
        # A source's samples are single steps with no past, so they cannot serve with a memory.
        if menu_learner and not ledger.memory.length:
            # Until real episodes have compared the sources, only the first gives samples.
            translations = this_round.translations(tuned[:1] if self.waiting else tuned)
            self.translations |= translations
            learnings += this_round.seeded(menu_learner, translations)

        entrants += [each.contestant() for each in learnings] + [s.contestant() for s in searches]
        self.simulator_calls += sum(each.job.result().simulator_calls for each in learnings)
        if self.population:
            learners, translations = self.population.finish(practices, this_round.steps)
            entrants, self.translations = entrants + learners, self.translations | translations
        forecaster = None
        if simulated:
            entrants += self.simulators.finish(simulated, this_round.steps)
            # A simulator takes no memory or advice, and says nothing of a policy's risks.
            if ledger.memory.size == ledger.memory.sensors and not ledger.safety.protective:
                forecaster = self.simulators.forecaster(simulated, this_round)
        if not ledger.env:
            steps, rng = judge.memory.situated(ledger.steps), this_round.rng("support")
            judge = replace(judge, model=Supported.of(judge.model, steps, rng))
            entrants.append(this_round.logged_controller())
        # A contestant that a resumed run makes again keeps the episodes of the first try.
        joining = {
            c.name: c for c in [*self.waiting, *entrants, *(c for c in self.waiting if c.episodes)]
        }
        self.race.admit(list(joining.values()), judge, forecaster)
        self.waiting, self.rounds.learned_rows = [], ledger.history.rows

    def _practise(self, this_round: Round, effort: float, opens_round: bool) -> list[Practice]:
        if not self.population:
            return []
        raced = self.race if self.race.contestants and not self.waiting else None
        self.population.promote(raced.in_order() if raced else [])
        chosen = assignments(
            self.selection.tried, raced, effort, opens_round and not self._menu_learner
        )
        return self.population.practise(this_round, chosen, self._workload)
