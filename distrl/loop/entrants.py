"""Make each round's new contestants, in parallel: mapped policies and learners."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import realign
from distrl.alignment.source import Source
from distrl.core.samples import Experience, Samples
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Workers
from distrl.distances.protocol import Measure
from distrl.learners.protocol import Learner
from distrl.loop.select import Candidate
from distrl.loop.standings import Contestant
from distrl.mappings.protocol import Mapping
from distrl.mappings.translation import Translation, translate
from distrl.models.simulation import most_promising
from distrl.models.tuning import tune
from distrl.models.world import WorldModel
from distrl.policies.network import QNetwork

_TUNING_SPREAD = 0.4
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
    """A source still in the running: its maps, the best first, and its policy as last tuned."""

    candidate: Candidate
    maps: list[Phi]
    tuned: QNetwork | None = None

    @property
    def name(self) -> str:
        return self.candidate.source.name


@dataclass(frozen=True)
class Round:
    number: int
    experience: Experience
    methods: Methods
    seed: int
    workers: Workers

    def rng(self, *identity: str) -> np.random.Generator:
        return generator(self.seed, "round", self.number, *identity)

    def learn(self, samples: Samples | None, label: str) -> Future[QNetwork]:
        learn, settings = self.methods.learner.learn, self.methods.settings
        return self.workers.submit(
            learn, self.experience, samples, settings, self.rng("learn", label)
        )

    def entrants(
        self, leads: Sequence[Lead], coordinates: Coordinates | None, fresh: bool, seeding: bool
    ) -> tuple[list[Contestant], WorldModel]:
        """The newcomers, and the model of the real steps that will judge them.

        `fresh` leads come straight from a ranking, so their untuned policies enter too.
        """
        fitting = self.workers.submit(WorldModel.fit, self.experience, None, self.rng("model"))
        plain = self.learn(None, "plain")
        model = fitting.result()
        adapting = [
            self.workers.submit(
                _adapt,
                lead.candidate.shared,
                lead.maps,
                lead.tuned,
                model,
                None if fresh else self.experience,
                coordinates,
                self.methods.settings,
                self.rng("adapt", lead.name),
            )
            for lead in leads
        ]
        entrants = []
        for lead, job in zip(leads, adapting, strict=True):
            lead.maps, lead.tuned = job.result()
            if fresh:
                for index, phi in enumerate(lead.maps):
                    policy = phi.carry(lead.candidate.source.policy)
                    entrants.append(
                        self._entrant(
                            "mapped",
                            policy,
                            {lead.name: 1.0},
                            f"map {index + 1}, round {self.number + 1}",
                        )
                    )
            entrants.append(
                self._entrant(
                    "mapped", lead.tuned, {lead.name: 1.0}, f"tuned, round {self.number + 1}"
                )
            )
        if seeding:
            entrants += self._seeded(leads, coordinates)
        return [*entrants, self._entrant("plain", plain.result(), {})], model

    def translations(
        self, leads: Sequence[Lead], coordinates: Coordinates | None
    ) -> dict[str, Translation]:
        jobs = {
            lead.name: self.workers.submit(
                translate,
                lead.candidate.shared,
                lead.maps[0],
                coordinates,
                self.experience,
                self.methods.mapping,
                self.methods.settings,
                self.rng("translate", lead.name),
                trainer=True,
            )
            for lead in leads
        }
        done = {name: job.result() for name, job in jobs.items()}
        return {name: t for name, t in done.items() if t and t.usable}

    def _seeded(self, leads: Sequence[Lead], coordinates: Coordinates | None) -> list[Contestant]:
        """One learner for the leading source, and one for all of them together."""
        translations = self.translations(leads, coordinates)
        seeds = [pooled(dict([first])) for first in list(translations.items())[:1]]
        if (
            len(translations) > 1
            and (together := pooled(translations))[1][next(iter(translations))] < _DOMINANT
        ):
            seeds.append(together)
        jobs = [self.learn(samples, "+".join(shares)) for samples, shares in seeds]
        return [
            self._entrant("seeded", job.result(), shares)
            for job, (_, shares) in zip(jobs, seeds, strict=True)
        ]

    def _entrant(
        self, kind: str, policy: QNetwork, sources: dict[str, float], detail: str = ""
    ) -> Contestant:
        origin = f" from {' + '.join(sources)}" if sources else ""
        noun = "policy" if kind == "mapped" else "learner"
        name = f"{kind} {noun}{origin} ({detail or f'round {self.number + 1}'})"
        return Contestant(name, kind, policy, sources)


def pooled(translations: dict[str, Translation]) -> tuple[Samples, dict[str, float]]:
    """All the samples, and each source's share: its precision on held-out real steps."""
    precisions = np.array([1 / (t.error + 1e-3) ** 2 for t in translations.values()])
    parts = [translation.steps for translation in translations.values()]
    weights = np.repeat(precisions / precisions.max(), [len(part) for part in parts])
    shares = dict(zip(translations, (precisions / precisions.sum()).tolist(), strict=True))
    return Samples(Transitions.concatenate(parts), weights), shares


def _adapt(
    source: Source,
    maps: list[Phi],
    tuned: QNetwork | None,
    model: WorldModel,
    later_steps: Experience | None,
    coordinates: Coordinates,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[list[Phi], QNetwork]:
    """Refit the maps to the later steps, and tune the most promising policy in the model."""
    if later_steps:
        probe = Probe.of_target(later_steps, coordinates, rng)
        maps = sorted(
            (realign(source.model, probe, phi, rng) for phi in maps), key=lambda phi: phi.cost
        )
    policies = ([tuned] if tuned else []) + [phi.carry(source.policy) for phi in maps]
    best = most_promising(model, policies, rng)
    spread = _TUNING_SPREAD / 2 if best is tuned else _TUNING_SPREAD
    return maps, tune(model, best, settings.tuning_generations, spread, rng)
