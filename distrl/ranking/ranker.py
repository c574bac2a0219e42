"""Rank a library's sources for a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.search import align, realign
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same, named_alike, unchanged_map
from distrl.core.arrays import Array
from distrl.core.regression import correlation
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, Workers
from distrl.distances.counting import counted_gaps
from distrl.distances.drbdist import DRBDist
from distrl.distances.gaps import goal_gap, size_gap, with_endings
from distrl.distances.protocol import Carrier, Measure
from distrl.models.simulation import shortfalls
from distrl.models.smooth import SmoothModel
from distrl.policies.actors import Actor
from distrl.ranking.placing import Member, nearest_member
from distrl.ranking.recognising import recognised_maps

WEIGHTS = {"distance": 1.5, "misfit": 2.0, "goal_gap": 4.0, "size_gap": 0.5, "rehearsal_gap": 2.0}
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
class SharedSource:
    """A source as the loop holds it. `shared` and `prepared` stand in for the workers' copies."""

    source: Source
    content_hash: str
    shared: Source
    prepared: dict[str, Array]


# The sources that are worth aligning to a probe.
Shortlist = Callable[[Probe], Sequence[SharedSource]]


@dataclass(frozen=True)
class RankedSource:
    """How one source fits the target.

    Attributes:
        maps: the best φ, on which the figures rest, then others that act differently.
        unchanged: the map that changes nothing, if the source may be the target's own system.
        rehearsal_gap: in a model of the probe, 0 for the best mapped policy and 1 for a random one.
        chance_first: how often it ranked first on resampled probes.
        carried, figures: the policy and the figures of a measure that is a `Carrier`.
        member: of the source's family, in words, if the figures rest on that member.
        well_judged: whether the misfit and the goal gap come from something better than a smooth
            model: counts of discrete steps, the source's ensemble, or its family's machine.
    """

    source: str
    solved: bool | None
    distance: float
    goal_gap: float
    size_gap: float
    maps: list[Phi]
    unchanged: Phi | None = None
    rehearsal_gap: float = 1.0
    chance_first: float = 0.0
    carried: Actor | None = None
    figures: dict[str, float] = field(default_factory=dict)
    member: str = ""
    well_judged: bool = False

    @property
    def trusted(self) -> Phi | None:
        """The map under which the target is taken for the source's own system, if there is one."""
        return self.unchanged or (self.maps[0] if self.maps[0].trusted else None)

    @property
    def rehearsed(self) -> Phi:
        """A family's policy was made for its members as they are."""
        return self.unchanged if self.member and self.unchanged else self.maps[0]

    @property
    def misfit(self) -> float:
        return float(np.sqrt(self.maps[0].residual))

    @property
    def comparable(self) -> bool:
        return bool(np.isfinite(self.distance))

    @property
    def score(self) -> float:
        if self.figures:
            return self.distance
        unknown = ("goal_gap", "rehearsal_gap") if np.isnan(self.goal_gap) else ()
        parts = sum(w * getattr(self, part) for part, w in WEIGHTS.items() if part not in unknown)
        return parts + UNSOLVED_PENALTY * (self.solved is False)

    @property
    def close(self) -> bool:
        """Judged without the rehearsal, which only compares the sources with each other."""
        return replace(self, rehearsal_gap=0).score < _CLOSE


@dataclass(frozen=True)
class Ranking:
    probe: Probe
    sources: list[RankedSource]
    shared: dict[str, SharedSource]

    @property
    def anything_close(self) -> bool:
        return any(ranked.close for ranked in self.sources)

    @property
    def warnings(self) -> list[str]:
        warnings = [] if self.anything_close else [NOTHING_CLOSE]
        if not self.probe.rewarded:
            warnings.append(
                "The log has no rewards, so goals were not compared: this ranks dynamics alone."
            )
        elif self.probe.goal.unseen:
            warnings.append(
                "The probe saw no ending and no change in reward, too little to judge goals: "
                "the goal gap rests on the reward's sign alone."
            )
        return warnings


def rank(
    shortlist: Shortlist,
    experience: Experience,
    coordinates: Coordinates | None,
    measure: Measure,
    seed: int,
    workers: Workers,
    progress: Progress,
    same_sensors: bool = False,
) -> Ranking:
    """`experience` may be the workers' copy. `coordinates` are those of its random steps, if it
    holds others too. With `same_sensors` no map is searched for."""
    rng = generator(seed, "probe")
    probe = workers.submit(Probe.of_target, experience, coordinates, rng).result()
    held = {each.source.name: each for each in shortlist(probe)}
    target = experience, workers.share(probe), measure, seed
    jobs = [
        workers.submit(_fitted, c.shared, c.prepared, *target, same_sensors) for c in held.values()
    ]
    order = []
    for job in jobs:
        order.append(job.result())
        progress("Ranking sources", len(order), len(jobs))
    order.sort(key=_place)

    policies = [
        ranked.carried or ranked.rehearsed.policy_of(held[ranked.source].source)
        for ranked in order[:_REHEARSED_SOURCES]
    ]
    for index, gap in enumerate(workers.submit(_rehearse, experience, policies, seed).result()):
        # The rehearsal's model is a smooth one too.
        counted = float(gap * (not order[index].well_judged))
        order[index] = replace(order[index], rehearsal_gap=counted)
    order.sort(key=_place)

    leaders = [(held[m.source], m) for m in order[:_RESAMPLED_SOURCES] if m.comparable]
    chances = np.arange(len(order)) == 0
    # The score of a recognised source is not resampled, so a near tie between two would not show.
    recognised = sum(ranked.maps[0].sureness is not None for _, ranked in leaders)
    if isinstance(measure, Carrier) or not leaders or recognised > 1:
        chances = np.full(len(order), np.nan)
    elif len(leaders) > 1:
        scores = [workers.submit(_resampled, m, c.shared, c.prepared, *target) for c, m in leaders]
        firsts = np.nan_to_num([job.result() for job in scores], nan=np.inf).argmin(0)
        chances = np.bincount(firsts, minlength=len(order)) / _RESAMPLES
    sure = [replace(m, chance_first=float(c)) for m, c in zip(order, chances, strict=True)]
    return Ranking(probe, sure, held)


def _place(ranked: RankedSource) -> tuple[float, str]:
    return ranked.score if ranked.comparable else np.inf, ranked.source


def _fitted(
    source: Source,
    prepared: dict[str, Array],
    experience: Experience,
    probe: Probe,
    measure: Measure,
    seed: int,
    same_sensors: bool,
) -> RankedSource:
    if counted := _counted(source, experience.steps, probe, measure, seed):
        return counted
    maps, goals = ([], np.nan) if same_sensors else recognised_maps(source, experience, probe, seed)
    unchanged, told = None, bool(maps and experience.known_pairs)
    if maps and maps[0].unchanged:
        unchanged = maps[0]
    elif not told and (
        same_sensors or may_be_the_same(source, probe) or named_alike(source, experience)
    ):
        rng = generator(seed, "unchanged", source.name)
        unchanged = unchanged_map(source, probe, same_sensors, rng)
    if maps:
        pair = Pair(source, experience, probe, maps[0])
        ranked = replace(
            _recognised(pair, goals, prepared, measure), maps=maps, unchanged=unchanged
        )
        # A family is only placed through its own sensors.
        if told or not maps[0].unchanged:
            return ranked
    else:
        ranked = _aligned(
            source, prepared, experience, probe, measure, seed, unchanged, same_sensors
        )
    if not (placed := _placed(source, experience, probe, seed)):
        return ranked
    pair, member = placed
    if member.miss is not None and type(measure) is DRBDist:
        return _calibrated(ranked, pair, member.words, member.miss, experience.steps)
    within = _aligned(
        source, prepared, pair.experience, pair.probe, measure, seed, pair.phi, same_sensors
    )
    return replace(within, member=member.words) if within.score < ranked.score else ranked


def _recognised(
    pair: Pair, goals: float, prepared: dict[str, Array], measure: Measure
) -> RankedSource:
    """`goals` is how far the ensemble's rewards are from the target's."""
    ranked = replace(_measure(pair, prepared, measure), well_judged=pair.phi.trusted)
    ours, theirs = pair.probe.goal, pair.source.model.goal
    if pair.phi.trusted and pair.probe.rewarded and ours.reward_varies and theirs.reward_varies:
        return replace(ranked, goal_gap=with_endings(goals, pair))
    return ranked


def _calibrated(
    ranked: RankedSource, pair: Pair, member: str, miss: float, steps: Transitions
) -> RankedSource:
    """The source's other models know only the nominal member, so the machine judges this one."""
    assert pair.source.family
    phi, goals = replace(pair.phi, residual=miss**2), goal_gap(pair)
    if pair.probe.goal.reward_varies:
        goals = min(goals, (1 - correlation(*pair.source.family.rewards(steps))) / 2)
    maps = [phi, *(other for other in ranked.maps if not other.acts_as(phi))][:_MAPS_KEPT]
    figures = replace(ranked, distance=miss, goal_gap=float(goals), size_gap=0.0)
    return replace(figures, maps=maps, unchanged=phi, member=member, well_judged=True)


def _aligned(
    source: Source,
    prepared: dict[str, Array],
    experience: Experience,
    probe: Probe,
    measure: Measure,
    seed: int,
    unchanged: Phi | None,
    same_sensors: bool,
) -> RankedSource:
    maps = [unchanged] if unchanged and same_sensors else _distinct_maps(source, probe, seed)
    ranked = _measure(Pair(source, experience, probe, maps[0]), prepared, measure)
    return replace(ranked, maps=maps, unchanged=unchanged)


def _placed(
    source: Source, experience: Experience, probe: Probe, seed: int
) -> tuple[Pair, Member] | None:
    """The pair in which a family's nearest member stands for it, and that member."""
    alike = probe.action_set.menu.shape == source.action_set.menu.shape
    if not (alike and (member := nearest_member(source, experience, seed))):
        return None
    rng = generator(seed, "placed", source.name)
    probe = Probe.of_target(member.as_nominal, probe.coordinates, rng)
    return Pair(source, member.as_nominal, probe, unchanged_map(source, probe, True, rng)), member


def _counted(
    source: Source, steps: Transitions, probe: Probe, measure: Measure, seed: int
) -> RankedSource | None:
    """For the default measure, a source with the target's own discrete states and actions."""
    if type(measure) is not DRBDist or probe.action_set != source.action_set:
        return None
    if not (gaps := counted_gaps(source.samples, steps)):
        return None
    unlike, goals = gaps
    if goals is None:
        goals = float(source.model.goal.ending_is_good != probe.goal.ending_is_good)
    phi = unchanged_map(source, probe, True, generator(seed, "unchanged", source.name))
    phi, goals = replace(phi, residual=unlike), goals if probe.rewarded else np.nan
    return RankedSource(
        source.name, source.solved, unlike, goals, 0.0, [phi], phi, well_judged=True
    )


def _distinct_maps(source: Source, probe: Probe, seed: int) -> list[Phi]:
    """The best map, then others under which the source's policy acts differently."""
    maps, behaviours = [], list[Array]()
    observations = probe.coordinates.frame.inverse(probe.states)
    for phi in align(source, probe, generator(seed, "align", source.name)):
        choices = probe.action_set.nearest(phi.carry(source.policy).act(observations))
        if all(np.mean(choices != other) > _DIFFERENT_ACTIONS for other in behaviours):
            maps.append(phi)
            behaviours.append(choices)
    # Fitted maps crowd out a one-to-one map, which is often the right one at a higher cost.
    paired = [phi for phi in maps[1:] if phi.one_to_one][:1]
    return [maps[0], *paired, *(phi for phi in maps[1:] if not phi.one_to_one)][:_MAPS_KEPT]


def _measure(pair: Pair, prepared: dict[str, Array], measure: Measure) -> RankedSource:
    carried, figures = measure.carry(prepared, pair) if isinstance(measure, Carrier) else (None, {})
    return RankedSource(
        source=pair.source.name,
        solved=pair.source.solved,
        distance=float(figures["distance"] if figures else measure.distance(prepared, pair)),
        goal_gap=goal_gap(pair),
        size_gap=size_gap(pair),
        maps=[pair.phi],
        rehearsal_gap=1.0 if pair.probe.rewarded else np.nan,
        carried=carried,
        figures=figures,
    )


def _rehearse(experience: Experience, policies: list[Actor], seed: int) -> Array:
    if not experience.rewarded:
        return np.full(len(policies), np.nan)
    rng = generator(seed, "rehearse")
    return shortfalls(SmoothModel.fit(experience, None, rng), policies, rng)


def _resampled(
    ranked: RankedSource,
    source: Source,
    prepared: dict[str, Array],
    experience: Experience,
    probe: Probe,
    measure: Measure,
    seed: int,
) -> list[float]:
    """Scores on block-bootstrap copies of the probe, the same for every source, with φ refitted."""
    if ranked.well_judged:
        return [ranked.score] * _RESAMPLES
    if ranked.member and (placed := _placed(source, experience, probe, seed)):
        experience, probe = placed[0].experience, placed[0].probe
    scores = []
    for copy in range(_RESAMPLES):
        rng = generator(seed, "resample", copy)
        firsts = rng.integers(len(probe), size=1 + len(probe) // _RESAMPLED_RUN)
        resampled = probe[(firsts[:, None] + np.arange(_RESAMPLED_RUN)).ravel() % len(probe)]
        refitted = realign(source, resampled, ranked.maps[0], rng)
        again = _measure(Pair(source, experience, resampled, refitted), prepared, measure)
        scores.append(replace(again, rehearsal_gap=ranked.rehearsal_gap).score)
    return scores
