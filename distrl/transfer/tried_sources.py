"""A run's ranking, which of its sources are tried, and through which maps."""

from dataclasses import dataclass, field

from distrl.alignment.missing_sensors import with_missing_sensors
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same
from distrl.core import hyperparameters as hyper
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.policies.actors import Actor
from distrl.ranking.ranker import rank
from distrl.ranking.scores import RankedSource, Ranking, Shortlist
from distrl.transfer.ledger import Ledger
from distrl.transfer.methods import Methods
from distrl.transfer.standings import Candidate


@dataclass(frozen=True)
class TriedSource:
    """A source whose policies are candidates.

    Attributes:
        shared: stands in for the workers' copy of `source`.
        maps: its maps to the target, the best first.
        carried: its policy as the measure carried it over, if the measure does that.
    """

    source: Source
    shared: Source
    maps: list[Phi]
    carried: Actor | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def phi(self) -> Phi:
        """The map to start from, until real episodes have compared them."""
        return next((phi for phi in self.maps if phi.trusted), self.maps[0])

    def candidates(self, steps: int) -> list[Candidate]:
        """The source's policy through each of its maps."""
        ways: list[tuple[str, Actor, Phi | None]] = [
            ("unchanged" if phi.unchanged else f"map {number}", phi.policy_of(self.source), phi)
            for number, phi in enumerate(self.maps, 1)
        ]
        if self.carried:
            ways.insert(0, ("nearest state", self.carried, None))
        return [
            Candidate(
                f"mapped policy from {self.name} ({way}, {steps:,} steps)",
                "mapped",
                policy,
                {self.name: 1.0},
                phi,
                untrained=True,
            )
            for way, policy, phi in ways
        ]


@dataclass
class SourceChoice:
    """Ranks sources and holds those being tried. With `--no-transfer` there is no shortlist."""

    ledger: Ledger
    shortlist: Shortlist | None
    methods: Methods
    workers: Workers
    progress: Progress
    ranking: Ranking | None = None
    tried: dict[str, TriedSource] = field(default_factory=dict)

    @property
    def due(self) -> bool:
        """Whether to rank: at first, and again once a reward that was constant in the probe has
        varied, since goals can then be judged."""
        if not self.ranking:
            return self.shortlist is not None
        return self.ledger.goal.reward_varies and not self.ranking.probe.goal.reward_varies

    def guide(self) -> Source | None:
        """The source whose policy takes the first steps: with known sensors, the only one that has
        the target's very controls. Nothing is known yet of which of several would suit it."""
        if not (self.shortlist and self.methods.same_sensors and self.ledger.may_act_at_random):
            return None
        able = [
            held.source
            for held in self.shortlist(None)
            if held.source.action_set.controls == self.ledger.action_set.controls
            and len(held.source.sensor_names) == self.ledger.memory.sensors
            and held.source.solved is not False
        ]
        return able[0] if len(able) == 1 else None

    def may_know_the_target(self) -> bool:
        """Whether the steps so far may already give some source a map that is sure."""
        if self.shortlist is None or self.methods.same_sensors:
            return self.methods.same_sensors
        experience, rng = self.ledger.experience, generator(self.ledger.seed, "first look")
        probe = self.workers.submit(Probe.of_target, experience, None, rng).result()
        shape = self.ledger.memory.sensors, len(experience.action_set.controls)
        return any(
            may_be_the_same(source, probe)
            or (
                self.ledger.large
                and shape == (len(source.sensor_names), len(source.action_set.controls))
            )
            for source in (held.source for held in self.shortlist(probe))
        )

    def is_sure(self, phi: Phi) -> bool:
        """Whether more random steps could not change the map. A wrong pairing leaves much of the
        change unexplained, even where no other that was tried comes near it."""
        assert self.ranking
        first = self.ranking.sources[0]
        best = phi.acts_as(first.maps[0]) and first.unexplained < hyper.SURE
        return phi.trusted and (phi.unchanged or best)

    def rank(self, experience: Experience) -> list[Candidate]:
        """Choose the sources to try, and return their mapped policies."""
        ledger, methods, workers = self.ledger, self.methods, self.workers
        assert self.shortlist
        self.ranking = ranking = rank(
            self.shortlist,
            workers.share(experience),
            self.ranking.probe.coordinates if self.ranking else self._probe_coordinates(),
            methods.measure,
            ledger.seed,
            workers,
            self.progress,
            methods.same_sensors,
        )
        self.tried = {}
        for ranked in _worth_trying(ranking, methods.settings.sources_tried, methods.same_sensors):
            held, maps = ranking.shared[ranked.source], ranked.maps
            if methods.memory != 0:
                rng = generator(ledger.seed, "missing", ranked.source)
                maps = [with_missing_sensors(held.source, phi, rng) for phi in maps]
                ledger.remember(max(phi.memory.length for phi in maps))
            self.tried[ranked.source] = TriedSource(held.source, held.shared, maps, ranked.carried)
        return [c for tried in self.tried.values() for c in tried.candidates(ledger.history.rows)]

    def forget(self) -> None:
        self.ranking, self.tried = None, {}

    def _probe_coordinates(self) -> Coordinates | None:
        """Coordinates fitted to the probe alone, or None if the history holds no other steps."""
        ledger = self.ledger
        if len(steps := ledger.history.probe_steps) == ledger.history.rows:
            return None
        rng = generator(ledger.seed, "coordinates")
        steps = ledger.clocks.without(steps)
        return self.workers.submit(Coordinates.of, steps, ledger.action_set, rng).result()


def _worth_trying(ranking: Ranking, count: int, same_sensors: bool) -> list[RankedSource]:
    """The first `count` usable sources, and the first that has a trusted map.

    A distant source is not tried beside a close one. If the first has a trusted map, it is taken to
    be the target's own system, and only sources with trusted maps are tried. A source that never
    learned its task is tried only if there is no other, since its samples may still help. So may
    those of a source with another goal, if the user says that it has the `same_sensors`.
    """
    usable = [
        ranked
        for ranked in ranking.sources
        if ranked.carried
        or (ranked.comparable and (same_sensors or ranked.goal_gap < hyper.OPPOSED_GOALS))
    ]
    solved = [ranked for ranked in usable if ranked.solved is not False]
    twin = next((ranked for ranked in solved if ranked.trusted), None)
    if twin and twin is solved[0]:
        solved = [ranked for ranked in solved if ranked.trusted]
    elif any(ranked.close for ranked in solved):
        solved = [ranked for ranked in solved if ranked.close or ranked is twin]
    return [r for place, r in enumerate(solved or usable[:1]) if place < count or r is twin]
