"""A run's population of learners. Each round, the rollouts of fitted machines train it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from distrl.agents.soft_actor_critic import SoftActorCritic
from distrl.agents.styles import BOLD, styles
from distrl.alignment.phi import Phi
from distrl.alignment.seeding import FTrRBM, Inferred, fitted_simulator
from distrl.alignment.source import Source
from distrl.alignment.translation import Translation, translate
from distrl.core import hyperparameters as hyper
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.dynamics.devices import device_name
from distrl.dynamics.errors import Errors
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.policies.actor_critic import ActorCritic
from distrl.store.learners import SavedLearner
from distrl.transfer.assignments import Assignment
from distrl.transfer.forecasts import Judge
from distrl.transfer.learners import (
    Job,
    LearnerMethod,
    LearnerResult,
    combined,
    networks_of,
    run_learner,
)
from distrl.transfer.methods import Methods
from distrl.transfer.rounds import Round
from distrl.transfer.standings import Candidate
from distrl.transfer.tried_sources import TriedSource

_SAC = "actor-critic"
_FEWEST_MACHINE_UPDATES = 80

# A job to start: the names of its learners, how they learn, and the arguments of that.
_Wanted = tuple[Sequence[str], LearnerMethod, tuple[object, ...]]


@dataclass(frozen=True)
class LearnerState:
    """What the learners of one source, or of none, carry from round to round.

    Attributes:
        phi: the map that they began from.
        seen: the number of real steps that `machine` has been fitted to.
        best: the actor-critic whose policy has done best, or else the one that they all began as.
        latest: the last state of each actor-critic.
    """

    phi: Phi | None = None
    machine: Machine | None = None
    seen: int = 0
    best: ActorCritic | None = None
    latest: dict[str, ActorCritic | SoftActorCritic] = field(default_factory=dict)


@dataclass(frozen=True)
class Fit:
    """A machine that was fitted anew.

    Attributes:
        error: the last machine's prediction error on the steps taken since, or else the samples'.
        first: the source's actor-critic in the target's terms, if it has one.
        on_gpu: whether a GPU fitted it, and so can train its learners.
    """

    simulator: Simulator
    translation: Translation | None
    error: float
    first: ActorCritic | None
    on_gpu: bool


@dataclass(frozen=True)
class _RunningLearner:
    """The running jobs of a learner or a team, and the candidate that their results make.

    Beside each job stands the place of a learner among its results.
    """

    jobs: list[tuple[Future[list[LearnerResult]], int]]
    candidate: Callable[[LearnerResult], Candidate]
    learner: str = ""

    def results(self) -> list[LearnerResult]:
        return [each for job, place in self.jobs for each in job.result()[place : place + 1]]


class Population:
    """An `offline` run has only a log to learn from.

    Attributes:
        saved: by source, what an earlier process learned. Learners go on from that.
        translations: the latest samples from each source.
        simulator_calls: the steps that learners have asked of the target's own simulator.
    """

    def __init__(self, offline: bool) -> None:
        self._offline, self.saved = offline, dict[str | None, SavedLearner]()
        self.translations, self.simulator_calls = dict[str, Translation](), 0
        self._states: dict[str | None, LearnerState] = {}
        self._behind: dict[str, ActorCritic] = {}
        self._running: list[_RunningLearner] = []

    def saved_learners(self) -> dict[str | None, SavedLearner]:
        return self.saved | {
            name: SavedLearner(state.best, state.machine)
            for name, state in self._states.items()
            if state.best and state.machine
        }

    def promote(self, in_order: Sequence[Candidate]) -> None:
        """Make the actor-critic behind each source's best candidate the one to go on from."""
        self._behind = {c.name: self._behind[c.name] for c in in_order if c.name in self._behind}
        for candidate in reversed([c for c in in_order if c.name in self._behind]):
            for name in candidate.sources:
                if (state := self._states[name]).phi is candidate.phi:
                    self._states[name] = replace(state, best=self._behind[candidate.name])

    def fit(self, this_round: Round, assignments: Sequence[Assignment]) -> list[Fit]:
        """Infer and fine-tune the machine of each assignment."""
        jobs = [self._start_fit(this_round, each) for each in assignments]
        for assignment, job in zip(assignments, jobs, strict=True):
            state, fit = self._states[name := assignment.name], job.result()
            machine, best = fit.simulator.machine, state.best or fit.first
            self._states[name] = replace(state, machine=machine, seen=this_round.steps, best=best)
            if name and fit.translation:
                self.translations[name] = fit.translation
        return [job.result() for job in jobs]

    def train(
        self, this_round: Round, assignment: Assignment, fit: Fit, judge: Judge, values: bool
    ) -> None:
        """Start the assignment's learners in the judge's machine: of `values` too, if asked."""
        name, phi = assignment.name, assignment.phi
        kind, sources = ("seeded", {name: 1.0}) if name else ("plain", {})

        def candidate(learner: str, learned: LearnerResult) -> Candidate:
            how = f"{learner}, " * bool(learner) + f"{this_round.steps:,} steps"
            label = f"{kind} learner{_origin(sources)} ({how})"
            return Candidate(label, kind, learned.policy, sources, phi)

        jobs = list(self._actor_critics(this_round, assignment, fit.on_gpu))
        jobs += self._of_action_values(this_round, assignment, fit) if values else ()
        teams = defaultdict[str, list[tuple[Future[list[LearnerResult]], int]]](list)
        for learners, learn, arguments in jobs:
            identity = f"{learners[0]} {name}" + "'" * len(teams[learners[0]])
            given = this_round, learn, judge.simulator, identity
            job = _start(*given, *arguments, trainer=len(learners) > 1)
            for place, learner in enumerate(learners):
                teams[learner].append((job, place))
        for learner, team in teams.items():
            self._running.append(_RunningLearner(team, partial(candidate, learner), learner))

    def tune(
        self, this_round: Round, judge: Judge, tried: TriedSource, field: Sequence[Candidate]
    ) -> None:
        """Start tuning the best of the source's mapped policies."""
        own = [c for c in field if c.kind == "mapped" and tried.name in c.sources and c.phi]
        name = f"mapped policy from {tried.name} (tuned, {this_round.steps:,} steps)"

        def candidate(learned: LearnerResult) -> Candidate:
            origin = own[learned.origin or 0]
            return Candidate(name, "mapped", learned.policy, origin.sources, origin.phi)

        if policies := [each.policy for each in own]:
            job = _start(this_round, Job.by_tuning, judge.simulator, f"tune {tried.name}", policies)
            self._running.append(_RunningLearner([(job, 0)], candidate))

    def search_linear(self, this_round: Round, judge: Judge, field: Sequence[Candidate]) -> None:
        """Start a search for a linear controller, which may begin as a copy of any candidate.

        In the plain machine it copies only those that had no source, and so owes nothing to one.
        """
        usable = (
            each for each in field if each.policy.reads_baseline <= judge.memory.with_baseline
        )
        sources = judge.sources
        rivals = [each for each in usable if sources or not each.sources]

        def candidate(learned: LearnerResult) -> Candidate:
            kind, steps = "seeded" if sources else "plain", f"{this_round.steps:,} steps"
            name = f"{kind} learner{_origin(sources)} (linear controller, {steps})"
            if judge.memory.with_baseline:
                kind, name = "corrected", f"baseline with a correction{_origin(sources)} ({steps})"
            return Candidate(name, kind, learned.policy, sources)

        given = judge.model, judge.memory, [each.policy for each in rivals]
        job = _start(
            this_round, Job.by_linear_search, judge.simulator, f"linear {judge.sources}", *given
        )
        self._running.append(_RunningLearner([(job, 0)], candidate))

    def imitate(self, this_round: Round, judge: Judge) -> None:
        """Start copying the controller that a log recorded."""
        name = f"copy of the logged controller ({this_round.steps:,} steps)"
        job = _start(this_round, Job.by_imitation, judge.simulator, "copy")
        self._running.append(
            _RunningLearner([(job, 0)], lambda copy: Candidate(name, "plain", copy.policy, {}))
        )

    def candidates(self, this_round: Round) -> Iterator[Candidate]:
        """Wait for each learner that has been started, and keep what it can go on from."""
        running, self._running = self._running, []
        for learning in running:
            if not (results := learning.results()):
                continue
            learned = combined(results, this_round.memory.action_set)
            candidate = learning.candidate(learned)
            self.simulator_calls += learned.simulator_calls
            if learned.state:
                state = self._states[name := next(iter(candidate.sources), None)]
                self._behind[candidate.name] = networks = networks_of(learned.state)
                latest = state.latest | {learning.learner: learned.state}
                self._states[name] = replace(
                    state, latest=latest, best=state.best if name else networks
                )
            yield candidate

    def _start_fit(self, this_round: Round, assignment: Assignment) -> Future[Fit]:
        name, phi, methods = assignment.name, assignment.phi, this_round.methods
        if not ((state := self._states.get(name)) and state.phi is phi):
            saved = self.saved.pop(name, None)
            state = (
                LearnerState(phi, saved.machine, 0, saved.actor_critic)
                if saved
                else LearnerState(phi)
            )
        self._states[name] = state
        updates = (
            hyper.MACHINE_UPDATES * methods.settings.learner_updates * np.sqrt(assignment.effort)
        )
        return this_round.workers.submit(
            fit_machine,
            replace(state, best=None, latest={}),
            assignment.tried.shared if assignment.tried else None,
            this_round.experience,
            this_round.memory,
            max(_FEWEST_MACHINE_UPDATES, round(updates)),
            methods,
            this_round.rng("fit", name or ""),
            trainer=True,
        )

    def _actor_critics(
        self, this_round: Round, assignment: Assignment, on_gpu: bool
    ) -> Iterator[_Wanted]:
        """Gradients improve a policy that works. SAC explores better, and stays near a log."""
        memory, settings = this_round.memory, this_round.methods.settings
        state, seeded = self._states[assignment.name], bool(assignment.name)
        if not this_round.methods.has_actor_critic(memory.action_set) or (
            seeded and not state.best
        ):
            return
        workload, effort = memory.action_set.workload(memory.sensors), assignment.effort
        by_gradient = seeded and not self._offline and settings.ablation != "no-samples"
        if by_gradient and state.best:
            updates = effort * np.sqrt(workload) * hyper.GRADIENT_UPDATES * settings.learner_updates
            everyone = styles(assignment.learners)
            bold = networks_of(state.latest.get(BOLD, state.best))
            # How sums round depends on the batch, so CPUs never batch, however few they are.
            for batch in [everyone] if on_gpu else [[style] for style in everyone]:
                starts = [bold if style.name == BOLD else state.best for style in batch]
                given = starts, batch, max(2, round(updates))
                yield [style.name for style in batch], Job.by_gradient, given
        if workload < 1 or not by_gradient:
            # Under a large budget, the training grows with the steps that it has to take in.
            usual = workload * max(
                hyper.SAC_UPDATES * settings.learner_updates, this_round.steps / 10
            )
            for name in _copies(_SAC, 1 if by_gradient else assignment.learners // 2):
                earlier = None if assignment.afresh else state.latest.get(name, state.best)
                arguments = earlier, max(2, round(effort * usual)), seeded, self._offline
                yield [name], Job.by_soft_actor_critic, arguments

    def _of_action_values(
        self, this_round: Round, assignment: Assignment, fit: Fit
    ) -> Iterator[_Wanted]:
        tried, phi = assignment.tried, assignment.phi
        if not isinstance(learner := this_round.methods.learner, str):
            yield [""], Job.by_protocol, (learner, fit.translation, this_round.simulator)
            return
        guide = phi.policy_of(tried.source) if tried and phi else None
        for name in _copies("", assignment.learners // 2):
            yield [name], Job.by_fitted_q, (guide, self._offline)


def _copies(name: str, count: int) -> list[str]:
    """Names for so many learners of one kind, which differ in their random numbers."""
    return [name, *(f"{name or 'learner'} {number}" for number in range(2, count + 1))]


def load_learners() -> None:
    """A job that does nothing. A worker that is sent it imports all that a round needs."""


def fit_machine(
    state: LearnerState,
    source: Source | None,
    experience: Experience,
    memory: Memory,
    updates: int,
    methods: Methods,
    rng: np.random.Generator,
) -> Fit:
    """A trainer's job: infer the target's hidden layer, and fine-tune the machine on real steps and
    on the samples that it then transfers."""
    inferred, translation, settings = None, None, methods.settings
    if source and state.phi:
        inferred = Inferred(source, state.phi, experience, settings.ablation != "no-inference")
        translation = (
            inferred.translation(rng)
            if type(methods.mapping) is FTrRBM
            else translate(source, state.phi, experience, methods.mapping, settings, rng)
        )
    error, steps = translation.error if translation else 1.0, experience.steps
    if state.machine:
        new = slice(min(state.seen, len(steps) - 1), None)
        steps = state.phi.bent.bend.target.unwound(steps) if state.phi and state.phi.bent else steps
        error = Errors.of(state.machine.predict(steps)[new, :-1], steps[new]).mean
    simulator = fitted_simulator(
        state.machine, inferred, translation, experience, memory, updates, rng
    )
    first = inferred.first_learner() if inferred else None
    return Fit(simulator, translation, error, first, device_name() != "cpu")


def _start(
    this_round: Round,
    learner: LearnerMethod,
    simulator: Simulator,
    identity: str,
    *arguments: object,
    trainer: bool = False,
) -> Future[list[LearnerResult]]:
    given = simulator, this_round.experience, this_round.methods.settings, this_round.rng(identity)
    return this_round.workers.submit(run_learner, learner, *given, *arguments, trainer=trainer)


def _origin(sources: dict[str, float]) -> str:
    return f" from {' + '.join(sources)}" if sources else ""
