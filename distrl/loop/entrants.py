"""Make each round's new contestants, in parallel: mapped policies and learners."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import realign
from distrl.alignment.source import Source
from distrl.core.samples import Experience, Samples, together
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.distances.protocol import Measure
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import CountedSimulator
from distrl.envs.watchdog import watched
from distrl.learners.protocol import Learner
from distrl.loop.select import Candidate
from distrl.loop.standings import Contestant
from distrl.loop.translation import Translation, pooled, translate
from distrl.mappings.protocol import Mapping
from distrl.models.simulation import most_promising
from distrl.models.tuning import tune
from distrl.models.world import WorldModel
from distrl.policies.imitation import imitate
from distrl.policies.network import QNetwork

_TUNING_SPREAD = 0.4
_FAR_WORSE = 0.5
# A pool in which the leading source has this share would only repeat that source's learner.
_DOMINANT = 0.8


@dataclass(frozen=True)
class Methods:
    measure: Measure
    mapping: Mapping
    learner: Learner
    settings: Settings


@dataclass
class Lead:
    """A source still in the running.

    Attributes:
        maps: the best first.
        carried: its policy as the measure carried it over, if the measure does that.
        tuned: its policy as last tuned, and the map that the tuning began from.
    """

    candidate: Candidate
    maps: list[Phi]
    carried: QNetwork | None = None
    tuned: tuple[QNetwork, Phi] | None = None

    @property
    def name(self) -> str:
        return self.candidate.source.name

    @property
    def phi(self) -> Phi:
        """The map whose policy did best, unless it explains the dynamics far worse."""
        fits = self.tuned and self.tuned[1].cost < self.maps[0].cost + _FAR_WORSE
        return self.tuned[1] if self.tuned and fits else self.maps[0]


@dataclass
class Round:
    """`experience` is the workers' copy of `steps` real steps. `simulator` builds the target for a
    learner that needs one."""

    steps: int
    experience: Experience
    coordinates: Coordinates | None
    simulator: Callable[[], CheckedEnv] | None
    methods: Methods
    seed: int
    workers: Workers
    simulator_calls: int = 0
    translations: dict[str, Translation] = field(default_factory=dict)

    def entrants(self, leads: Sequence[Lead], fresh: bool) -> tuple[list[Contestant], WorldModel]:
        """The newcomers, and the model of the real steps that will judge them.

        `fresh` leads come straight from a ranking, so their untuned policies enter too. Only the
        first of them gives samples, until real episodes have shown which others deserve to.
        """
        fitting = self.workers.submit(WorldModel.fit, self.experience, None, self._rng("model"))
        plain = self._learn(None, "plain")
        model = fitting.result()
        entrants = self._mapped(leads, self.workers.share(model), fresh)
        entrants += self._seeded(leads[:1] if fresh else leads)
        return [*entrants, self._learner("plain", plain, {})], model

    def _mapped(self, leads: Sequence[Lead], model: WorldModel, fresh: bool) -> list[Contestant]:
        later_steps = None if fresh else self.experience
        jobs = [
            self.workers.submit(
                _adapt,
                lead.candidate.shared,
                lead.maps,
                lead.tuned,
                model,
                later_steps,
                self.coordinates,
                self.methods.settings,
                self._rng("adapt", lead.name),
            )
            for lead in leads
        ]
        entrants = []
        for lead, job in zip(leads, jobs, strict=True):
            lead.tuned = job.result()
            ways: dict[str, tuple[QNetwork, Phi | None]] = {}
            if fresh and lead.carried:
                ways["nearest state"] = lead.carried, None
            for number, phi in enumerate(lead.maps if fresh else (), 1):
                way = "unchanged" if phi.unchanged else f"map {number}"
                ways[way] = phi.carry(lead.candidate.source.policy), phi
            for way, (policy, basis) in (ways | {"tuned": lead.tuned}).items():
                name = f"mapped policy from {lead.name} ({way}, {self.steps:,} steps)"
                entrants.append(Contestant(name, "mapped", policy, {lead.name: 1.0}, basis))
        return entrants

    def _seeded(self, leads: Sequence[Lead]) -> list[Contestant]:
        """One learner for the leading source, and one for all of them together."""
        jobs = {
            lead.name: self.workers.submit(
                translate,
                lead.candidate.shared,
                lead.phi,
                self.coordinates,
                self.experience,
                self.methods.mapping,
                self.methods.settings,
                self._rng("translate", lead.name),
                trainer=True,
            )
            for lead in leads
        }
        self.translations = {name: found for name, job in jobs.items() if (found := job.result())}
        if not self.translations:
            return []
        first = next(iter(self.translations))
        seeds = [pooled({first: self.translations[first]})]
        if (together := pooled(self.translations))[1][first] < _DOMINANT:
            seeds.append(together)
        learning = [(self._learn(samples, "+".join(shares)), shares) for samples, shares in seeds]
        return [self._learner("seeded", job, shares) for job, shares in learning]

    def _learn(self, samples: Samples | None, label: str) -> Future[tuple[QNetwork, int]]:
        learner, settings, rng = (
            self.methods.learner,
            self.methods.settings,
            self._rng("learn", label),
        )
        return self.workers.submit(
            _learn, learner, self.experience, samples, self.simulator, settings, rng
        )

    def _learner(
        self, kind: str, job: Future[tuple[QNetwork, int]], sources: dict[str, float]
    ) -> Contestant:
        policy, calls = job.result()
        self.simulator_calls += calls
        origin = f" from {' + '.join(sources)}" if sources else ""
        return Contestant(f"{kind} learner{origin} ({self.steps:,} steps)", kind, policy, sources)

    def _rng(self, *identity: str) -> np.random.Generator:
        return generator(self.seed, "round", self.steps, *identity)


def _learn(
    learner: Learner,
    experience: Experience,
    samples: Samples | None,
    build: Callable[[], CheckedEnv] | None,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[QNetwork, int]:
    """The policy, and the number of steps that it asked of the simulator."""

    def network(experience: Experience) -> QNetwork:
        if isinstance(learned := learner.learn(experience, samples, settings, rng), QNetwork):
            return learned
        observations = together(experience, samples)[0].observations
        values = learned(observations)
        return imitate(observations, values.max(1, keepdims=True) - values, rng)

    if build is None:
        return network(experience), 0

    def with_simulator() -> tuple[QNetwork, int]:
        with build() as env:
            simulator = CountedSimulator(env)
            return network(replace(experience, simulator=simulator)), simulator.calls

    return watched(with_simulator, settings.step_timeout)


def _adapt(
    source: Source,
    maps: list[Phi],
    tuned: tuple[QNetwork, Phi] | None,
    model: WorldModel,
    later_steps: Experience | None,
    coordinates: Coordinates,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[QNetwork, Phi]:
    """Tune the most promising policy in the model. Maps refitted to the later steps only join the
    others, since far from the probe the source's model is poor and a refit is often worse."""
    if later_steps:
        probe = Probe.of_target(later_steps, coordinates, rng)
        maps = maps + [realign(source.model, probe, phi, rng) for phi in maps]
    options = ([tuned] if tuned else []) + [(phi.carry(source.policy), phi) for phi in maps]
    best = most_promising(model, [policy for policy, _ in options], rng)
    basis = next(phi for policy, phi in options if policy is best)
    spread = _TUNING_SPREAD / 2 if tuned and best is tuned[0] else _TUNING_SPREAD
    return tune(model, best, settings.tuning_generations, spread, rng), basis
