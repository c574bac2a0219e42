"""Which of a ranking's sources a run tries, and through which maps."""

from dataclasses import dataclass

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.policies.actors import Actor
from distrl.ranking.scores import RankedSource, Ranking

# How many sources go on after the first round.
SURVIVORS = 2
# The goal gap past which a source is not tried. A smooth model that cannot follow a large task's
# reward gives about 0.5, so a source whose sensors read like the target's is allowed more.
_OPPOSED_GOALS, _OPPOSED_TWIN = 0.6, 0.85
_FAR_WORSE = 0.5


@dataclass(frozen=True)
class TriedSource:
    """A source that is still in the race.

    Attributes:
        shared: stands in for the workers' copy of `source`.
        maps: its maps to the target, the best first.
        carried: its policy as the measure carried it over, if the measure does that.
        tuned: its policy as last tuned, and the map that the tuning began from.
    """

    source: Source
    shared: Source
    maps: list[Phi]
    carried: Actor | None = None
    tuned: tuple[Actor, Phi] | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def trusted(self) -> Phi | None:
        return next((phi for phi in self.maps if phi.trusted), None)

    @property
    def phi(self) -> Phi:
        """The map whose policy did best, unless it explains the dynamics far worse."""
        fits = self.tuned and self.tuned[1].cost < self.maps[0].cost + _FAR_WORSE
        return self.tuned[1] if self.tuned and fits else self.maps[0]


def sources_to_try(ranking: Ranking, count: int, same_sensors: bool) -> list[TriedSource]:
    """The first `count` usable sources, and the first that has a trusted map.

    A distant source is not tried beside a close one. If the first has a trusted map, it is taken to
    be the target's own system, and only sources with trusted maps are tried. A source that never
    learned its task is tried only if there is no other, since its samples may still help. With
    `same_sensors` the goal gap is ignored, because it is only a smooth model's estimate.
    """
    usable = [
        ranked
        for ranked in ranking.sources
        if ranked.carried
        or (
            ranked.comparable
            and (
                same_sensors
                or ranked.goal_gap < (_OPPOSED_TWIN if ranked.trusted else _OPPOSED_GOALS)
            )
        )
    ]
    solved = [ranked for ranked in usable if ranked.solved is not False]
    twin = next((ranked for ranked in solved if ranked.trusted), None)
    if twin and twin is solved[0]:
        solved = [ranked for ranked in solved if ranked.trusted]
    elif any(ranked.close for ranked in solved):
        solved = [ranked for ranked in solved if ranked.close or ranked is twin]
    chosen = [r for place, r in enumerate(solved or usable[:1]) if place < count or r is twin]
    return [
        TriedSource(held.source, held.shared, _maps(ranked, ranked is twin), ranked.carried)
        for ranked in chosen
        for held in [ranking.shared[ranked.source]]
    ]


def _maps(ranked: RankedSource, with_unchanged: bool) -> list[Phi]:
    """The source's maps. `with_unchanged` adds the unchanged map, in place of any equivalent."""
    if not (with_unchanged and (unchanged := ranked.unchanged)):
        return ranked.maps
    maps = [unchanged if phi.acts_as(unchanged) else phi for phi in ranked.maps]
    return maps if any(phi.unchanged for phi in maps) else [*maps, unchanged]
