"""How well each source fits a target, and the order that follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.policies.actors import Actor
from distrl.ranking.prediction import OwnReturn, Span

WEIGHTS = {"distance": 1.5, "misfit": 2.0, "goal_gap": 4.0, "size_gap": 0.5, "rehearsal_gap": 2.0}
# A source that never learned has no policy to give, however alike it is.
UNSOLVED_PENALTY = 3.0
PREDICTION = ("predicted_low", "predicted_return", "predicted_high")
NOTHING_CLOSE = "Nothing in the library is close to this target."
_CLOSE = 1.5


@dataclass(frozen=True)
class SharedSource:
    """A source as the loop holds it. `shared` and `prepared` stand in for the workers' copies."""

    source: Source
    content_hash: str
    shared: Source
    prepared: dict[str, Array]
    own_return: OwnReturn


# The sources that are worth aligning to a probe. Without one, any of them.
Shortlist = Callable[[Probe | None], Sequence[SharedSource]]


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
            model: counts of discrete steps, the source's machine, or its family's machine.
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
    span: Span = field(default_factory=Span)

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
    def prediction(self) -> dict[str, float]:
        """Of its mapped policy's return. There is none from a measure with a scale of its own, nor
        from a distant source whose rewards are in other units."""
        unknown = self.figures or (self.span.rescaled and not self.close)
        values = self.span.predicted(np.nan if unknown else self.score)
        return dict(zip(PREDICTION, values, strict=True))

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
