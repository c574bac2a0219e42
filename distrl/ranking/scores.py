"""How well each source fits a target, and the order that follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.policies.actors import Actor

SCORE_PARTS = ("distance", "misfit", "goal_gap", "rehearsal_gap")
PREDICTION = ("predicted_low", "predicted_return", "predicted_high")
NOTHING_CLOSE = "Nothing in the library is close to this target."
RESAMPLES = 100


@dataclass(frozen=True)
class SharedSource:
    """A source as the loop holds it. `shared` and `prepared` stand in for the workers' copies."""

    source: Source
    content_hash: str
    shared: Source
    prepared: dict[str, Array]


# The sources that are worth aligning to a probe. Without one, any of them.
Shortlist = Callable[[Probe | None], Sequence[SharedSource]]


@dataclass(frozen=True)
class RankedSource:
    """How one source fits the target.

    Attributes:
        distance: DRBDist, or the chosen measure.
        misfit: the prediction error, which is its machine's after inference. This field and
            `rehearsal_gap` are named after the released columns of a ranking.
        maps: the best φ, on which the figures rest, then others that act differently.
        rehearsal_gap: in the target's machine, 0 for the best mapped policy and 1 for a random one.
        swings: how the score moves when the steps and the rollouts are resampled.
        chance_first: how often it then ranks first.
        carried, figures: the policy and the figures of a measure that is a `Carrier`.
        member: of the source's family, in words, if the figures rest on that member.
        predicted: its mapped policy's return, between the ends of an 80% interval.
        success_rate: the share of that policy's episodes that are forecast to reach the goal.
    """

    source: str
    solved: bool | None
    distance: float
    misfit: float
    goal_gap: float
    size_gap: float
    maps: list[Phi]
    rehearsal_gap: float = np.nan
    swings: Array = field(default_factory=lambda: np.zeros(RESAMPLES))
    chance_first: float = 0.0
    carried: Actor | None = None
    figures: dict[str, float] = field(default_factory=dict)
    member: str = ""
    predicted: tuple[float, ...] = (np.nan,) * len(PREDICTION)
    success_rate: float = np.nan

    @property
    def trusted(self) -> Phi | None:
        """The map under which the target is taken for the source's own system, if there is one."""
        return next((phi for phi in self.maps if phi.trusted), None)

    @property
    def comparable(self) -> bool:
        return bool(np.isfinite(self.distance))

    @property
    def score(self) -> float:
        """The sum of the parts that are known, which each run from 0 to 1.

        A source that never learned has no policy to give, however alike it is.
        """
        if self.figures or not self.comparable:
            return self.distance
        return float(
            np.nansum([*(getattr(self, part) for part in SCORE_PARTS), self.solved is False])
        )

    @property
    def unexplained(self) -> float:
        """Of the target's changes and rewards together, once the hidden layer is inferred."""
        return float(np.nansum([self.misfit, self.goal_gap]))

    @property
    def close(self) -> bool:
        return self.comparable and self.solved is not False and self.unexplained < hyper.CLOSE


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
