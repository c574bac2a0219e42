"""The whole loop for one target and one seed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from distrl.agents.baseline_copy import ModelWithBaseline
from distrl.alignment.seeding import can_seed
from distrl.core import hyperparameters as hyper
from distrl.core.episodes import BASELINE
from distrl.core.goals import reaches_a_goal
from distrl.core.methods import AUTO
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers, silent
from distrl.dynamics.simulator import Simulator
from distrl.policies.actors import Actor, LinearActor
from distrl.ranking.scores import Shortlist
from distrl.transfer.assignments import SURVIVORS, Assignment, assignments, staffed
from distrl.transfer.episodes import Episodes
from distrl.transfer.forecasts import Judge
from distrl.transfer.ledger import Ledger
from distrl.transfer.memory_length import memory_need
from distrl.transfer.methods import Methods
from distrl.transfer.population import Fit, Population
from distrl.transfer.rounds import Privileges, Round, cleaned_experience
from distrl.transfer.schedule import FIRST_LOOK, Stage, probe_steps, stages
from distrl.transfer.selection import PolicySelection
from distrl.transfer.simulators import Simulators
from distrl.transfer.standings import Candidate
from distrl.transfer.support import Supported
from distrl.transfer.time_left import TimeLeft
from distrl.transfer.tried_sources import SourceChoice, TriedSource


@dataclass
class Loop:
    """One transfer run. Without a shortlist (`--no-transfer`) it has only the plain learners.

    Attributes:
        on_leader: called whenever there may be a new leader to store.
        on_round: called at rest after each round but the last, which ends with the loop.
        waiting: candidates that join the selection at its next stage.
        checkpoints: the policy that would have been returned after each number of steps.
        extended_at: the steps that had been spent when the budget was last raised.
        learned_rows: the number of steps that the last round learned from.
        machine_error: the prediction error of the best machine in the last round.
        judge: the machine that made the last round's forecasts.
    """

    ledger: Ledger
    shortlist: Shortlist | None
    methods: Methods
    workers: Workers
    privileges: Privileges = field(default_factory=Privileges)
    progress: Progress = silent
    on_leader: Callable[["Loop"], None] = lambda loop: None
    simulators: Simulators = field(default_factory=Simulators)
    on_round: Callable[["Loop"], None] = lambda loop: None
    waiting: list[Candidate] = field(default_factory=list)
    checkpoints: dict[int, Actor] = field(default_factory=dict)
    extended_at: int = 0
    learned_rows: int = 0
    machine_error: float = math.nan
    judge: Judge | None = None
    finished: bool = False

    def __post_init__(self) -> None:
        ledger, methods = self.ledger, self.methods
        ledger.discount = methods.settings.discount
        self.selection = PolicySelection(ledger, self.workers)
        self.choice = SourceChoice(ledger, self.shortlist, methods, self.workers, self.progress)
        self.population = Population(offline=not ledger.budget)
        if ledger.memory.with_baseline:
            itself = LinearActor.following_baseline(ledger.memory)
            played = ledger.history.trials_of(BASELINE)
            self.waiting.append(Candidate(BASELINE, "baseline", itself, {}, episodes=played))
        if isinstance(methods.memory, int):
            ledger.remember(methods.memory)

    @property
    def leading_sources(self) -> dict[str, float]:
        """The share that each source has in the leader, or in the steps that it learned from.

        Any policy may lead a plain learner that has barely begun, so only a close source is taken
        to have guided one that then won.
        """
        leader, ranking = self.selection.leader(), self.choice.ranking
        if leader.kind != "plain":
            return leader.sources
        close = {ranked.source for ranked in (ranking.sources if ranking else ()) if ranked.close}
        guides = {name: share for name, share in self.selection.credited.items() if name in close}
        return {name: share / sum(guides.values()) for name, share in guides.items()}

    @property
    def sources(self) -> dict[str, float]:
        """Those of them whose gain was measured.

        A source that explains nothing gives a learner an arbitrary start, whose lead cannot be told
        from the luck that sets any two learners apart. Only its own policy can show a gain.
        """
        ranking, leader = self.choice.ranking, self.selection.leader()
        if self.selection.no_better_than_probe():
            return {}
        lucky = {
            ranked.source
            for ranked in (ranking.sources if ranking else ())
            if ranked.misfit >= hyper.UNEXPLAINED and not (leader.untrained and ranked.solved)
        }
        shares = {name: w for name, w in self.leading_sources.items() if name not in lucky}
        return {name: share / sum(shares.values()) for name, share in shares.items()}

    @property
    def rounds_done(self) -> int:
        """Over all of the run's processes: each leaves a checkpoint, and so does the probe."""
        return max(1, len(self.checkpoints) - 1)

    def run(self) -> "Loop":
        self.ledger.follow(self.episodes())
        return self

    def episodes(self) -> Episodes[None]:
        """The loop, as a generator of requests. It learns between episodes, never within one."""
        ledger, selection, settings = self.ledger, self.selection, self.methods.settings
        (time_left := TimeLeft(ledger, self.progress)).probing()
        yield from self._probe(probe_steps(ledger.budget))
        probed = max(min(probe_steps(ledger.budget), ledger.spent), self.extended_at)
        # A small task's training is gathered into fewer stages, each of which has a fixed cost.
        workload = ledger.action_set.workload(ledger.memory.sensors)
        continuous = self.methods.has_actor_critic(ledger.action_set)
        per_round = math.ceil(settings.practices * workload) if continuous else 1
        # A stage whose steps are already spent is skipped, and the next one does its learning.
        owed, opens_round = 0.0, False
        restored = ledger.spent if self.population.saved else 0
        planned = stages(
            probed, ledger.budget, ledger.horizon, settings.rounds, per_round, ledger.large
        )
        for stage in planned:
            owed += settings.practices / per_round * (stage.until > restored)
            opens_round |= stage.opens_round
            if selection.settled() or ledger.halted or ledger.spent >= stage.until:
                continue
            if not selection.perfect():
                time_left.learning(planned)
                self._learn(owed, opens_round)
                self.checkpoints = self.checkpoints or {ledger.spent: selection.leader().policy}
                self.on_leader(self)
            owed, opens_round = 0.0, False
            time_left.playing(planned)
            yield from selection.run(stage)
            self.checkpoints[ledger.spent] = selection.leader().policy
            if ledger.remaining:
                self.on_leader(self)
                if not selection.settled():
                    self.on_round(self)
        # A large task's latest steps are a good share of its data. On any other they are worth more
        # as data only where no whole episode has confirmed a policy.
        confirmed = any(candidate.returns for candidate in selection.candidates)
        if (ledger.large or not confirmed) and self.learned_rows < ledger.history.rows:
            time_left.learning(planned)
            self._learn(max(owed, 1), True)
            self.checkpoints[ledger.spent] = selection.leader().policy
        ledger.close()
        self.finished = True

    def _learn(self, effort: float, opens_round: bool) -> None:
        """One stage: fit the machines, train the population in them, and forecast its policies."""
        ledger, selection, population = self.ledger, self.selection, self.population
        opens_round |= self.choice.due or not selection.candidates
        this_round = self._begin_round(opens_round)
        compared = selection if selection.candidates and not self.waiting else None
        population.promote(compared.in_order() if compared else [])
        assigned = assignments(self.choice.tried, compared, effort, opens_round)
        assigned = staffed(assigned, self.methods.settings.learners())
        simulated = self.simulators.begin(this_round, self._sources_in_order(), effort)

        fits = population.fit(this_round, assigned)
        values = opens_round and self.methods.has_action_values(ledger.memory)
        judges = [self._judge(this_round, *pair) for pair in zip(assigned, fits, strict=True)]
        for assignment, fit, judge in zip(assigned, fits, judges, strict=True):
            population.train(this_round, assignment, fit, judge, values)
        best = int(np.argmin([each.error for each in judges]))
        self.machine_error = fits[best].error
        judge = self._for_forecasts(this_round, judges[best], fits[best].simulator)
        doubted = bool(self._partly_known_sources) and judge.error >= hyper.CLOSE
        self.judge = judge = replace(judge, doubted=doubted)
        if opens_round:
            self._start_searches(this_round, judges, judge, values)

        # A candidate that a resumed run makes again keeps the episodes of the first try.
        again = (candidate for candidate in self.waiting if candidate.episodes)
        trained = (
            population.candidates(this_round),
            self.simulators.finish(simulated, this_round.steps),
        )
        selection.admit(chain(self.waiting, *trained, again), judge)
        self.waiting, self.learned_rows = [], ledger.history.rows

    def _begin_round(self, opens_round: bool) -> Round:
        ledger, workers, wanted = self.ledger, self.workers, self.methods.memory
        ledger.rest()
        # A large task's contacts make its past look useful, and rollouts that lean on it drift.
        if opens_round and (wanted == AUTO or (wanted is None and not ledger.large)):
            rng = generator(ledger.seed, "memory", ledger.history.rows)
            need = workers.submit(memory_need, ledger.experience, rng).result()
            ledger.remember(need.length * (need.plain or wanted == AUTO))
        cleaned = cleaned_experience(ledger, self.privileges, workers)
        if self.choice.due:
            self.waiting += self.choice.rank(cleaned)
        return Round.of(ledger, cleaned, self.privileges, self.methods, workers)

    def _judge(self, this_round: Round, assignment: Assignment, fit: Fit) -> Judge:
        sources, shared = (
            {assignment.name: 1.0} if assignment.name else {},
            self.workers.share(fit.simulator),
        )
        error = fit.error * (hyper.CLEARLY_BETTER if sources else 1)
        return Judge(shared, fit.simulator, this_round.memory, sources, error)

    def _for_forecasts(self, this_round: Round, judge: Judge, simulator: Simulator) -> Judge:
        """With a copy of any baseline. For a log, it gives no credit for untried actions."""
        ledger = self.ledger
        if not ledger.env:
            steps, rng = judge.memory.stack(ledger.steps), this_round.rng("support")
            return replace(judge, model=Supported.of(simulator, steps, rng))
        if not ledger.memory.with_baseline:
            explores = (
                self.methods.has_action_values(ledger.memory) and not ledger.safety.protective
            )
            return replace(judge, model=simulator.exploring()) if explores else judge
        given = judge.simulator, ledger.steps, ledger.baseline_actions, this_round.rng("advice")
        with_baseline = self.workers.submit(ModelWithBaseline.of, *given).result()
        return replace(judge, model=with_baseline, memory=ledger.memory)

    def _start_searches(
        self, this_round: Round, judges: Sequence[Judge], best: Judge, values: bool
    ) -> None:
        """Start the learners that begin from other candidates, or from a log's controller."""
        ledger, population = self.ledger, self.population
        field = [*self.waiting, *self.selection.candidates]
        # Where an actor-critic is the only learner, it improves a policy far more than tuning does.
        for tried in self._promising_sources():
            if values or not can_seed(tried.source, tried.phi):
                population.tune(this_round, best, tried, field)
        if not ledger.env:
            population.imitate(this_round, best)
        elif self.methods.has_linear_controller(ledger.memory):
            for judge in [*judges, best] if best.memory.with_baseline else judges:
                population.search_linear(this_round, judge, field)

    def _promising_sources(self) -> list[TriedSource]:
        """All just after a ranking, and later the best that may still beat the plain learners."""
        tried = self.choice.tried
        if self.waiting or not tried:
            return list(tried.values())
        return [tried[n] for n in self.selection.promising_sources() if n in tried][:SURVIVORS]

    def _sources_in_order(self) -> list[TriedSource]:
        """Until real episodes have ordered them, one with a trusted map is first."""
        tried = self.choice.tried
        if self.waiting or not self.selection.candidates:
            return sorted(tried.values(), key=lambda each: not each.phi.trusted)
        played = (name for candidate in self.selection.in_order() for name in candidate.sources)
        return [tried[name] for name in dict.fromkeys([*played, *tried]) if name in tried]

    def _probe(self, steps: int) -> Episodes[None]:
        """Take the probe.

        Random actions seldom reach the states that matter. With known sensors none are taken. If a
        source's map is sure after `FIRST_LOOK` of them, its policy takes over.
        """
        ledger = self.ledger
        if known := self.choice.guide():
            self.selection.guide = known
        # A resumed run may be past its probe.
        if any(e.purpose != "probe" and not e.brought for e in ledger.history.episodes):
            return
        if known:
            # An episode that is cut short of its goal says little of what the policy is worth.
            steps = min(steps, FIRST_LOOK)
            yield from ledger.probe(steps, known.policy, steps * reaches_a_goal(known.samples))
            return
        if not (self.shortlist and ledger.budget) or ledger.safety.baseline:
            yield from ledger.probe(steps)
            return
        yield from ledger.probe(min(steps, FIRST_LOOK))
        if not (guide := self._sure_policy()):
            yield from ledger.probe(steps)
            guide = self._policy_to_measure() if ledger.remaining else None
        if guide:
            yield from self._follow(guide, steps)

    def _policy_to_measure(self) -> Candidate | None:
        """The source's policy that plays first, where the machine is too inexact to judge it.

        Policies that are trained in that machine must then measure up to its real episode.
        """
        mapped = self._ranked()
        if self.ledger.large:
            return next((c for c in mapped if c.phi and c.phi.trusted), None)
        if self.ledger.safety.protective:
            return None
        return next((c for c in mapped if c.sources.keys() <= self._partly_known_sources), None)

    @property
    def _partly_known_sources(self) -> set[str]:
        """The sources whose policies may well work, though none of their machines is close.

        Only real episodes can then judge them. Those are no safer than random actions, so there are
        none where the user has ruled these out. A large task's budget holds too few.
        """
        ledger, ranking = self.ledger, self.choice.ranking
        if not ranking or ranking.anything_close or ledger.large or not ledger.may_act_at_random:
            return set()
        return {ranked.source for ranked in ranking.sources if ranked.misfit < hyper.UNEXPLAINED}

    def _follow(self, guide: Candidate, until: int) -> Episodes[None]:
        """Play a source's policy for at least one episode, and until there are so many steps."""
        ledger, stage = self.ledger, Stage(until, self.ledger.budget, False, self.ledger.large)
        self.selection.blind_to_clocks(guide)
        self.checkpoints[ledger.spent] = guide.policy
        while ledger.remaining and (ledger.history.rows < until or not guide.episodes):
            longest = stage.longest_episode(ledger.spent, ledger.budget, ledger.horizon)
            yield from self.selection.try_out(guide, longest)
            if ledger.probe_has_failed and guide.episodes[-1] in ledger.failures:
                return

    def _ranked(self) -> list[Candidate]:
        """Rank the sources, and let their policies wait for the selection."""
        self.ledger.rest()
        mapped = self.choice.rank(cleaned_experience(self.ledger, self.privileges, self.workers))
        self.waiting += mapped
        return mapped

    def _sure_policy(self) -> Candidate | None:
        """A source's policy, if its map is sure. Otherwise the ranking waits for the probe."""
        self.ledger.rest()
        if self.ledger.halted or not self.choice.may_know_the_target():
            return None
        before = list(self.waiting)
        if guide := next((c for c in self._ranked() if c.phi and self.choice.is_sure(c.phi)), None):
            return guide
        self.waiting = before
        self.choice.forget()
        return None
