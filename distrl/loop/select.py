"""Rank a library's sources for a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import align, realign
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.distances.gaps import goal_gap, size_gap
from distrl.distances.protocol import Measure, Pair
from distrl.models.simulation import shortfalls
from distrl.models.world import WorldModel
from distrl.policies.network import QNetwork

WEIGHTS = {"distance": 0.7, "misfit": 2.0, "goal_gap": 4.0, "size_gap": 1.0, "rehearsal_gap": 1.0}
# A source that never learned has no policy to give, however alike it is.
UNSOLVED_PENALTY = 3.0
NOTHING_CLOSE = "Nothing in the library is close to this target."
_CLOSE = 1.5
_MAPS_KEPT = 3
_DIFFERENT_ACTIONS = 0.15
_REHEARSED_SOURCES = 10
_RESAMPLED_SOURCES = 4
_RESAMPLES = 10
_RESAMPLED_RUN = 25


@dataclass(frozen=True)
class Candidate:
    """A source as the loop holds it: shared with the workers, and prepared for the measure."""

    source: Source
    shared: Source
    prepared: dict[str, Array]


@dataclass(frozen=True)
class Match:
    """How one source fits the target.

    Attributes:
        maps: the best φ, on which the figures rest, then others that act differently.
        rehearsal_gap: in a model of the probe, 0 for the best mapped policy and 1 for a random one.
        chance_first: how often it ranked first on resampled probes.
    """

    source: str
    solved: bool
    distance: float
    goal_gap: float
    size_gap: float
    maps: list[Phi]
    rehearsal_gap: float = 1.0
    chance_first: float = 0.0

    @property
    def misfit(self) -> float:
        return float(np.sqrt(self.maps[0].residual))

    @property
    def score(self) -> float:
        parts = sum(weight * getattr(self, part) for part, weight in WEIGHTS.items())
        return parts + UNSOLVED_PENALTY * (not self.solved)

    @property
    def close(self) -> bool:
        """Judged without the rehearsal, which only compares the sources with each other."""
        return replace(self, rehearsal_gap=0).score < _CLOSE


@dataclass(frozen=True)
class Ranking:
    probe: Probe
    matches: list[Match]

    @property
    def coordinates(self) -> Coordinates:
        return self.probe.coordinates

    @property
    def anything_close(self) -> bool:
        return any(match.close for match in self.matches)

    @property
    def warnings(self) -> list[str]:
        warnings = [] if self.anything_close else [NOTHING_CLOSE]
        if self.probe.goal.unseen:
            warnings.append(
                "The probe saw no ending and no change in reward, too little to judge goals: "
                "the goal gap rests on the reward's sign alone."
            )
        return warnings


def rank(
    candidates: Sequence[Candidate],
    experience: Experience,
    coordinates: Coordinates | None,
    measure: Measure,
    seed: int,
    workers: Workers,
    progress: Progress,
) -> Ranking:
    """`coordinates` are those of an earlier probe, if `experience` is no longer all random."""
    by_name = {candidate.source.name: candidate for candidate in candidates}
    probe = workers.submit(
        Probe.of_target, experience, coordinates, generator(seed, "probe")
    ).result()
    jobs = [workers.submit(_match, c.shared, c.prepared, probe, measure, seed) for c in candidates]
    matches = []
    for job in jobs:
        matches.append(job.result())
        progress("Ranking sources", len(matches), len(jobs))
    matches.sort(key=_order)

    policies = [
        m.maps[0].carry(by_name[m.source].source.policy) for m in matches[:_REHEARSED_SOURCES]
    ]
    for index, gap in enumerate(workers.submit(_rehearse, experience, policies, seed).result()):
        matches[index] = replace(matches[index], rehearsal_gap=float(gap))
    matches.sort(key=_order)

    leaders = [(by_name[match.source], match) for match in matches[:_RESAMPLED_SOURCES]]
    resampling = [
        workers.submit(_resampled_scores, c.shared, c.prepared, probe, match, measure, seed)
        for c, match in leaders
    ]
    firsts = np.argmin([job.result() for job in resampling], axis=0)
    sure = [replace(m, chance_first=float(np.mean(firsts == i))) for i, m in enumerate(matches)]
    return Ranking(probe, sure)


def _order(match: Match) -> tuple[float, str]:
    return match.score, match.source


def _match(
    source: Source, prepared: dict[str, Array], probe: Probe, measure: Measure, seed: int
) -> Match:
    maps, behaviours = [], list[Array]()
    observations = probe.coordinates.frame.inverse(probe.states)
    for phi in align(source.model, probe, generator(seed, "align", source.name)):
        choices = phi.carry(source.policy).choose(observations)
        if all(np.mean(choices != other) > _DIFFERENT_ACTIONS for other in behaviours):
            maps.append(phi)
            behaviours.append(choices)
    # Fitted maps crowd out a one-to-one map, which is often the right one at a higher cost.
    paired = [phi for phi in maps[1:] if phi.one_to_one][:1]
    others = paired + [phi for phi in maps[1:] if not phi.one_to_one]
    return _measure(source, prepared, probe, [maps[0], *others][:_MAPS_KEPT], measure)


def _measure(
    source: Source, prepared: dict[str, Array], probe: Probe, maps: list[Phi], measure: Measure
) -> Match:
    pair = Pair(source, probe, maps[0])
    distance = float(measure.distance(prepared, pair))
    return Match(source.name, source.solved, distance, goal_gap(pair), size_gap(pair), maps)


def _rehearse(experience: Experience, policies: list[QNetwork], seed: int) -> Array:
    rng = generator(seed, "rehearse")
    return shortfalls(WorldModel.fit(experience, None, rng), policies, rng)


def _resampled_scores(
    source: Source,
    prepared: dict[str, Array],
    probe: Probe,
    match: Match,
    measure: Measure,
    seed: int,
) -> list[float]:
    """Scores on block-bootstrap copies of the probe, the same for every source, with φ refitted."""
    scores = []
    for copy in range(_RESAMPLES):
        rng = generator(seed, "resample", copy)
        firsts = rng.integers(len(probe), size=1 + len(probe) // _RESAMPLED_RUN)
        resampled = probe[(firsts[:, None] + np.arange(_RESAMPLED_RUN)).ravel() % len(probe)]
        refitted = realign(source.model, resampled, match.maps[0], rng)
        again = _measure(source, prepared, resampled, [refitted], measure)
        scores.append(replace(again, rehearsal_gap=match.rehearsal_gap).score)
    return scores
