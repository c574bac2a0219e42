"""A run's population of learners. Each round, the rollouts of fitted machines train it."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.agents.gradient import Style, improve
from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.training import fine_tune
from distrl.learners.practice import PractisingAgent
from distrl.learners.soft_actor_critic import SoftActorCritic
from distrl.loop.entrants import Round
from distrl.loop.race import Race
from distrl.loop.seeding import Inferred, can_seed, remembering, untrained_learner
from distrl.loop.standings import Contestant
from distrl.loop.tried_sources import SURVIVORS, TriedSource
from distrl.mappings.translation import Translation
from distrl.models.dynamics import relative_miss
from distrl.models.past import Past
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor
from distrl.store.learnings import Learnings

# The careful learner goes on from the best policy so far, and the bold one from its own last.
CAREFUL, BOLD = Style("careful", 5e-4, 0.3, 4.0), Style("bold", 1e-3, 0.4, 1.2)
_SAC = "actor-critic"
# For a large task, as multiples of `learner_updates` in each practice.
_SAC_UPDATES, _GRADIENT_UPDATES, _MACHINE_UPDATES = 2.0, 0.15, 0.15
# A machine that starts far from the target trains this many times longer at first.
_LONGER_AT_FIRST = 4
# Learning rates of a machine that has a source's samples, and of one that has none.
_SEEDED_RATE, _PLAIN_RATE = 7e-4, 3e-3
# The effort of a source's learners, or of the plain one, while another clearly leads them.
_TRAILING_EFFORT = 0.25


@dataclass(frozen=True)
class Assignment:
    """One actor-critic's part in a round. `effort` is 1 for a usual practice.

    Without a source and its map it is the plain learner. That one starts `afresh`, keeping only its
    model, if it has stopped improving: networks that were fitted to few steps can stay stuck on
    what those showed (Nikishin et al., 2022).
    """

    effort: float
    tried: TriedSource | None = None
    phi: Phi | None = None
    afresh: bool = False

    @property
    def name(self) -> str | None:
        return self.tried.name if self.tried else None


def assignments(
    sources: dict[str, TriedSource], race: Race | None, effort: float, opens_round: bool
) -> list[Assignment]:
    """The plain actor-critic, and one for each leading source that can start one, through the map
    that has done best. Before there is a `race`, a trusted map comes first.

    The first source is not dropped for trailing, since its learner may need some rounds to adapt.
    It only practises less, if its map is a mere guess. Another practises only while it could
    overtake the first.
    """
    if race:
        maps = [(name, c.phi) for c in race.in_order() for name in c.sources if name in sources]
    else:
        maps = [(name, tried.trusted) for name, tried in sources.items()]
        maps += [(name, tried.phi) for name, tried in sources.items()]
    seeded: dict[str, Assignment] = {}
    for name, phi in maps:
        if phi and can_seed(sources[name].source, phi):
            hopeless = race and phi.guessed and name not in race.promising_sources()
            share = _TRAILING_EFFORT if hopeless else 1
            seeded.setdefault(name, Assignment(effort * share, sources[name], phi))
    first = next(iter(seeded), "")
    chosen = [
        each
        for name, each in seeded.items()
        if name == first or (race and race.rivals(name, first))
    ]
    trailing = race and race.plain_is_beaten()
    stuck = bool(opens_round and race and race.plain_is_stuck())
    plain = Assignment(effort * (_TRAILING_EFFORT if trailing else 1), afresh=stuck)
    return [*chosen[:SURVIVORS], plain]


@dataclass(frozen=True)
class Track:
    """What the learners of one source, or of none, carry from round to round.

    Attributes:
        phi: the map that they began from.
        seen: the number of real steps that `machine` has been fitted to.
        best: the learner whose policy has done best, or else the one that they all began as.
        learners: the latest state of each.
    """

    phi: Phi | None
    machine: Machine
    seen: int
    best: ActorCritic
    learners: dict[str, ActorCritic | SoftActorCritic] = field(default_factory=dict)


@dataclass(frozen=True)
class Fit:
    """A track with its machine fitted anew, and the last one's predictions for the new steps."""

    track: Track
    simulator: Simulator
    samples: Transitions | None
    real_changes: Array
    predicted_changes: Array

    @property
    def error(self) -> float:
        return relative_miss(self.predicted_changes, self.real_changes)


@dataclass(frozen=True)
class Practice:
    """One track's round. `jobs` give each of its learners, with the policy that it offers."""

    assignment: Assignment
    fit: Fit
    jobs: dict[str, Future[tuple[ActorCritic | SoftActorCritic, Actor]]]

    @property
    def sources(self) -> dict[str, float]:
        return {self.assignment.name: 1.0} if self.assignment.name else {}


class Population:
    """An `offline` run has only a log to learn from.

    `saved` holds, by source, what an earlier process learned. A new track goes on from that.
    """

    def __init__(self, offline: bool) -> None:
        self._offline, self.saved = offline, dict[str | None, Learnings]()
        self._tracks: dict[str | None, Track] = {}
        self._behind: dict[str, tuple[Phi | None, ActorCritic]] = {}

    def learnings(self) -> dict[str | None, Learnings]:
        return self.saved | {
            name: Learnings(track.best, track.machine) for name, track in self._tracks.items()
        }

    def promote(self, in_order: Sequence[Contestant]) -> None:
        """Make the learner behind each track's best contestant the one to go on from."""
        self._behind = {c.name: self._behind[c.name] for c in in_order if c.name in self._behind}
        for contestant in reversed([c for c in in_order if c.name in self._behind]):
            name, (phi, learner) = (
                next(iter(contestant.sources), None),
                self._behind[contestant.name],
            )
            if name and self._tracks[name].phi is phi:
                self._tracks[name] = replace(self._tracks[name], best=learner)

    def practise(
        self, this_round: Round, assignments: Sequence[Assignment], workload: float
    ) -> list[Practice]:
        """It returns once the machines are fitted, while the learners are still at work."""
        fits = [self._fit(this_round, each) for each in assignments]
        return [
            Practice(
                assignment,
                fit.result(),
                self._start(this_round, assignment, fit.result(), workload),
            )
            for assignment, fit in zip(assignments, fits, strict=True)
        ]

    def finish(
        self, practices: Sequence[Practice], steps: int
    ) -> tuple[list[Contestant], dict[str, Translation]]:
        """Wait for the learners. Returns their policies, and each source's transferred samples."""
        contestants, translations = [], {}
        for practice in practices:
            name, phi, fit = practice.assignment.name, practice.assignment.phi, practice.fit
            kind, origin = ("seeded", f" from {name}") if name else ("plain", "")
            learners = {style: job.result()[0] for style, job in practice.jobs.items()}
            # A job returns a copy of the map, and a track is known by the map itself.
            track = replace(fit.track, phi=phi, learners=learners)
            for style, job in practice.jobs.items():
                (learner, policy), label = (
                    job.result(),
                    f"{kind} learner{origin} ({style}, {steps:,} steps)",
                )
                contestants.append(Contestant(label, kind, policy, practice.sources, phi))
                self._behind[label] = phi, _learned(learner)
                track = track if name else replace(track, best=_learned(learner))
            self._tracks[name] = track
            if name and fit.samples:
                changes = fit.real_changes, fit.predicted_changes
                translations[name] = Translation(fit.samples, *changes, fit.error)
        return contestants, translations

    def _fit(self, this_round: Round, assignment: Assignment) -> Future[Fit]:
        track = self._tracks.get(assignment.name)
        track = track if track and track.phi is assignment.phi else None
        settings = this_round.methods.settings
        updates = _MACHINE_UPDATES * settings.learner_updates * np.sqrt(assignment.effort)
        return this_round.workers.submit(
            fit_machine,
            track,
            assignment.tried.shared if assignment.tried else None,
            assignment.phi,
            None if track else self.saved.pop(assignment.name, None),
            this_round.past,
            max(2, round(updates)),
            settings,
            this_round.rng("fit", assignment.name or ""),
            trainer=True,
        )

    def _start(
        self, this_round: Round, assignment: Assignment, fit: Fit, workload: float
    ) -> dict[str, Future[tuple[ActorCritic | SoftActorCritic, Actor]]]:
        """Gradients improve a policy that works. SAC explores better, and stays near a log."""
        workers, settings, track = this_round.workers, this_round.methods.settings, fit.track
        name, simulator, jobs = assignment.name or "", workers.share(fit.simulator), {}
        by_gradient = bool(name) and not self._offline and settings.ablation != "no-samples"
        for style in (CAREFUL, BOLD) if by_gradient else ():
            start = track.best if style is CAREFUL else track.learners.get(style.name, track.best)
            updates = (
                assignment.effort * np.sqrt(workload) * _GRADIENT_UPDATES * settings.learner_updates
            )
            jobs[style.name] = workers.submit(
                _by_gradient, _learned(start), simulator, this_round.situations, style,
                max(2, round(updates)), settings, this_round.rng(style.name, name),
            )  # fmt: skip
        if workload < 1 or not by_gradient:
            # Under a large budget, a practice grows with the steps that it has to take in.
            usual = workload * max(_SAC_UPDATES * settings.learner_updates, this_round.steps / 10)
            jobs[_SAC] = workers.submit(
                _by_sac, None if assignment.afresh else track.learners.get(_SAC, track.best),
                simulator, this_round.situations, max(2, round(assignment.effort * usual)),
                bool(name), self._offline, settings, this_round.rng("practise", name),
            )  # fmt: skip
        return jobs


def fit_machine(
    track: Track | None,
    source: Source | None,
    phi: Phi | None,
    saved: Learnings | None,
    past: Past,
    updates: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Fit:
    """A trainer's job: infer the target's hidden layer, and fine-tune the machine on real steps and
    on the samples that it then transfers."""
    experience, memory = past.experience, past.memory
    steps, infers = experience.steps, settings.ablation != "no-inference"
    inferred = Inferred.of(source, phi, experience, infers, rng) if source and phi else None
    samples = inferred.samples if inferred else None
    if saved:
        track = Track(phi, saved.machine, 0, saved.actor_critic)
    elif not track:
        updates *= 1 if inferred and inferred.carries_exactly else _LONGER_AT_FIRST
        track = (
            Track(phi, inferred.first_machine(experience, rng), 0, inferred.first_learner())
            if inferred
            else Track(
                None,
                Machine.untrained(steps, experience.action_set, 0, rng),
                0,
                untrained_learner(experience, rng),
            )
        )
    new = slice(min(track.seen, len(steps) - 1), None)
    predicted, machine = track.machine.predict(steps)[new, :-1], track.machine
    if inferred and machine.rbm.hidden_weights[:-1].any():
        machine = replace(machine, hidden=inferred.machine.hidden)
    rate, parts = _SEEDED_RATE if samples else _PLAIN_RATE, [steps, *filter(None, [samples])]
    machine = fine_tune(machine, parts, updates, rate, bool(memory.length), rng)
    return Fit(
        replace(track, machine=machine, seen=len(steps)),
        Simulator.of(machine, experience, samples, memory, rng),
        samples and samples.sample(settings.transferred_samples, rng),
        steps.changes[new],
        predicted,
    )


def _learned(learner: ActorCritic | SoftActorCritic) -> ActorCritic:
    return learner if isinstance(learner, ActorCritic) else learner.learned


def _by_gradient(
    start: ActorCritic,
    simulator: Simulator,
    situations: Experience,
    style: Style,
    updates: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[ActorCritic | SoftActorCritic, Actor]:
    start = remembering(start, situations.steps.observations)
    learned = improve(start, simulator, style, updates, settings.discount, rng)
    return learned, learned.policy(simulator.action_set)


def _by_sac(
    start: ActorCritic | SoftActorCritic | None,
    simulator: Simulator,
    situations: Experience,
    updates: int,
    warm: bool,
    offline: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[ActorCritic | SoftActorCritic, Actor]:
    first = _learned(start) if start else untrained_learner(situations, rng)
    widened = remembering(first, situations.steps.observations)
    if not (isinstance(start, SoftActorCritic) and widened is first):
        start = SoftActorCritic(widened, settings.discount)
    return PractisingAgent(start, simulator, updates, warm, offline).learn(
        situations, settings, rng
    )
