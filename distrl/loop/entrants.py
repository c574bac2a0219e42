"""A round's mapped policies and menu learners, made in parallel."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import realign
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.samples import Experience, Samples
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.envs.checked import CheckedEnv
from distrl.learners.agents import Learned, MenuAgent
from distrl.learners.protocol import Learner
from distrl.loop.methods import Methods
from distrl.loop.standings import Contestant
from distrl.loop.tried_sources import TriedSource
from distrl.mappings.translation import Translation, pooled, translate
from distrl.models.advised import Advised
from distrl.models.dynamics import Dynamics
from distrl.models.past import Past
from distrl.models.simulation import most_promising
from distrl.models.smooth import SmoothModel
from distrl.models.tuning import tune
from distrl.policies.actors import Actor
from distrl.policies.imitation import clone

_TUNING_SPREAD = 0.4
# A pool in which the leading source has this share would only repeat that source's learner.
_DOMINANT = 0.8


@dataclass(frozen=True)
class Learning:
    """A learner's running job. `sources` holds each source's share in its samples or model."""

    job: Future[Learned]
    sources: dict[str, float]
    label: str

    def contestant(self) -> Contestant:
        kind = "seeded" if self.sources else "plain"
        origin = f" from {' + '.join(self.sources)}" if self.sources else ""
        name = f"{kind} learner{origin} ({self.label})"
        return Contestant(name, kind, self.job.result().policy, self.sources)


@dataclass(frozen=True)
class Round:
    """The data and methods of one round, from which its contestants are made.

    `experience` is the workers' copy of `steps` real steps. `simulator` builds the target for a
    learner that needs one.

    `past` and `situations` are also the workers' copies. They and `memory` leave out the baseline's
    advice.
    """

    steps: int
    experience: Experience
    past: Past
    situations: Experience
    memory: Memory
    coordinates: Coordinates | None
    simulator: Callable[[], CheckedEnv] | None
    methods: Methods
    seed: int
    workers: Workers

    def rng(self, *identity: str) -> np.random.Generator:
        return generator(self.seed, "round", self.steps, *identity)

    def smooth_model(self) -> Future[SmoothModel]:
        return self.workers.submit(_smooth_model, self.past, self.rng("model"))

    def of_situations(self, plant_model: Dynamics) -> Dynamics:
        return self.workers.submit(Past.model, self.past, plant_model).result()

    def advised(self, model: Dynamics, advice: Array) -> Dynamics:
        """The model of situations, with a copy of the baseline that gave that `advice`."""
        return self.workers.submit(
            Advised.of, model, self.past, advice, self.rng("advice")
        ).result()

    def untuned(self, tried: TriedSource) -> list[Contestant]:
        """The source's policy through each of its maps."""
        carried = (
            [self._mapped(tried, "nearest state", tried.carried, None)] if tried.carried else []
        )
        return carried + [
            self._mapped(
                tried,
                "unchanged" if phi.unchanged else f"map {number}",
                phi.policy_of(tried.source),
                phi,
            )
            for number, phi in enumerate(tried.maps, 1)
        ]

    def tuned(
        self, sources: Sequence[TriedSource], model: Dynamics
    ) -> tuple[list[TriedSource], list[Contestant]]:
        """The sources with their policies tuned in `model`, and the policies that are new."""
        refit, shared = not self.methods.same_sensors, self.workers.share(model)
        jobs = [
            self.workers.submit(
                _adapt,
                tried.shared,
                tried.maps,
                tried.tuned,
                shared,
                self.memory,
                self.experience if refit and tried.tuned else None,
                self.coordinates,
                self.methods.settings,
                self.rng("adapt", tried.name),
            )
            for tried in sources
        ]
        pairs = [(tried, job.result()) for tried, job in zip(sources, jobs, strict=True)]
        return (
            [replace(tried, tuned=(policy, phi)) for tried, (policy, phi, _) in pairs],
            [self._mapped(tried, way, policy, phi) for tried, (policy, phi, way) in pairs if way],
        )

    def _mapped(self, tried: TriedSource, way: str, policy: Actor, phi: Phi | None) -> Contestant:
        name = f"mapped policy from {tried.name} ({way}, {self.steps:,} steps)"
        return Contestant(
            name, "mapped", policy, {tried.name: 1.0}, phi, unchanged=way == "unchanged"
        )

    def logged_controller(self) -> Contestant:
        policy = self.workers.submit(
            _copy_of_controller, self.situations, self.rng("copy")
        ).result()
        return Contestant(
            f"copy of the logged controller ({self.steps:,} steps)", "plain", policy, {}
        )

    def translations(self, sources: Sequence[TriedSource]) -> dict[str, Translation]:
        """Each source's samples, translated to the target by the mapping."""
        jobs = {
            tried.name: self.workers.submit(
                translate,
                tried.shared,
                tried.phi,
                self.coordinates,
                self.experience,
                self.methods.mapping,
                self.methods.settings,
                self.rng("translate", tried.name),
                trainer=True,
            )
            for tried in sources
        }
        return {name: found for name, job in jobs.items() if (found := job.result())}

    def seeded(self, learner: Learner, translations: dict[str, Translation]) -> list[Learning]:
        """One learner for the leading source, and one for all of them together."""
        if not translations:
            return []
        first = next(iter(translations))
        seeds = [pooled({first: translations[first]})]
        if (together := pooled(translations))[1][first] < _DOMINANT:
            seeds.append(together)
        return [self.learning(learner, samples, shares) for samples, shares in seeds]

    def learning(
        self, learner: Learner, samples: Samples | None, sources: dict[str, float]
    ) -> Learning:
        agent, rng = (
            MenuAgent(learner, samples, self.simulator),
            self.rng("learn", "+".join(sources) or "plain"),
        )
        job = self.workers.submit(agent.learn, self.situations, self.methods.settings, rng)
        return Learning(job, sources, f"{self.steps:,} steps")


def _smooth_model(past: Past, rng: np.random.Generator) -> SmoothModel:
    return SmoothModel.fit(past.for_plant, None, rng)


def _copy_of_controller(experience: Experience, rng: np.random.Generator) -> Actor:
    return clone(
        experience.steps.observations, experience.steps.actions, experience.action_set, rng
    )


def _adapt(
    source: Source,
    maps: list[Phi],
    tuned: tuple[Actor, Phi] | None,
    model: Dynamics,
    memory: Memory,
    later_steps: Experience | None,
    coordinates: Coordinates,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Actor, Phi, str | None]:
    """Tune the most promising policy in the model. Returns it, its map, and a word for what is new
    about it, if anything.

    Maps refitted to the later steps only join the others, since far from the probe the source's
    model is poor and a refit is often worse.
    """
    given = len(maps) + bool(tuned)
    if later_steps:
        probe = Probe.of_target(later_steps, coordinates, rng)
        maps = maps + [realign(source, probe, phi, rng) for phi in maps if phi.sureness is None]
    options = ([tuned] if tuned else []) + [(phi.policy_of(source), phi) for phi in maps]
    options = [(policy.within(memory), phi) for policy, phi in options]
    best = most_promising(model, [policy for policy, _ in options], rng)
    place = next(place for place, (policy, _) in enumerate(options) if policy is best)
    spread = _TUNING_SPREAD / 2 if tuned and place == 0 else _TUNING_SPREAD
    result = tune(model, best, settings.tuning_generations, spread, rng)
    way = "tuned" if result is not best else "refitted map" if place >= given else None
    return result, options[place][1], way
