"""Rank a library's sources for a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import align, realign
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.distances.gaps import goal_gap, size_gap
from distrl.distances.protocol import Measure, Pair

DISTANCE_WEIGHT, GOAL_WEIGHT, SIZE_WEIGHT = 1.0, 4.0, 1.0
# A source that never learned has no policy to give, however alike it is.
UNSOLVED_PENALTY = 2.0
CLOSE_SCORE = 2.0
_MAPS_KEPT = 3
_DIFFERENT_ACTIONS = 0.15
_RESAMPLED_SOURCES = 5
_RESAMPLES = 12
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
        chance_first: how often it ranked first on resampled probes.
    """

    source: str
    solved: bool
    distance: float
    goal_gap: float
    size_gap: float
    maps: list[Phi]
    chance_first: float = 0.0

    @property
    def score(self) -> float:
        parts = DISTANCE_WEIGHT * self.distance + GOAL_WEIGHT * self.goal_gap
        return parts + SIZE_WEIGHT * self.size_gap + UNSOLVED_PENALTY * (not self.solved)

    @property
    def close(self) -> bool:
        return self.score < CLOSE_SCORE


@dataclass(frozen=True)
class Ranking:
    probe: Probe
    matches: list[Match]

    @property
    def coordinates(self) -> Coordinates:
        return self.probe.coordinates

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if not self.matches[0].close:
            warnings.append("Nothing in the library is close to this target.")
        if self.probe.goal.unseen:
            warnings.append(
                "The probe saw no ending and no change in reward, too little to judge goals: "
                "the goal gap rests on the reward's sign alone."
            )
        return warnings


def rank(
    candidates: Sequence[Candidate],
    probe: Probe,
    measure: Measure,
    seed: int,
    workers: Workers,
    progress: Progress,
) -> Ranking:
    jobs = [workers.submit(_match, c.shared, c.prepared, probe, measure, seed) for c in candidates]
    matches = []
    for job in jobs:
        matches.append(job.result())
        progress("Ranking sources", len(matches), len(jobs))
    matches.sort(key=lambda match: (match.score, match.source))

    by_name = {candidate.source.name: candidate for candidate in candidates}
    leaders = [(by_name[match.source], match) for match in matches[:_RESAMPLED_SOURCES]]
    resampling = [
        workers.submit(_resampled_scores, c.shared, c.prepared, probe, match.maps[0], measure, seed)
        for c, match in leaders
    ]
    firsts = np.argmin([job.result() for job in resampling], axis=0)
    sure = [replace(m, chance_first=float(np.mean(firsts == i))) for i, m in enumerate(matches)]
    return Ranking(probe, sure)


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


def _resampled_scores(
    source: Source, prepared: dict[str, Array], probe: Probe, phi: Phi, measure: Measure, seed: int
) -> list[float]:
    """Scores on block-bootstrap copies of the probe, the same for every source, with φ refitted."""
    scores = []
    for copy in range(_RESAMPLES):
        rng = generator(seed, "resample", copy)
        firsts = rng.integers(len(probe), size=1 + len(probe) // _RESAMPLED_RUN)
        resampled = probe[(firsts[:, None] + np.arange(_RESAMPLED_RUN)).ravel() % len(probe)]
        refitted = realign(source.model, resampled, phi, rng)
        scores.append(_measure(source, prepared, resampled, [refitted], measure).score)
    return scores
