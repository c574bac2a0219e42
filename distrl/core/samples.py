"""What a learner is given."""

from dataclasses import dataclass, field

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.endings import EndingRule
from distrl.core.privileges import FiniteModel, Simulator
from distrl.core.transitions import Transitions


@dataclass(frozen=True)
class Experience:
    """Every real step of the target so far.

    Attributes:
        horizon: the longest an episode lasts.
        sensor_noise: if noise was taken out of `steps`, standard normal draws times this matrix
            put it back.
        table: the target's own transition table, for a measure that sets `reads_table`.
        simulator: the target's own simulator, for a learner that sets `needs_simulator`.
        rewarded: false for a log without rewards, which can only be ranked.
        probed: a mask of the probe's steps, if there are others too.
        known_pairs: the setting of that name.
        rule: how the failures among `steps` were priced.
        has_goal: whether the task is known to have a goal that an episode can reach.
    """

    steps: Transitions
    action_set: ActionSet
    horizon: int
    sensor_names: tuple[str, ...] = ()
    sensor_noise: Array | None = None
    table: FiniteModel | None = None
    simulator: Simulator | None = None
    rewarded: bool = True
    probed: Array | None = None
    known_pairs: dict[str, str] = field(default_factory=dict)
    rule: EndingRule = field(default_factory=EndingRule)
    has_goal: bool = False

    @property
    def random_steps(self) -> Transitions:
        """The probe's steps, or all steps if there was no probe."""
        return self.steps if self.probed is None else self.steps[self.probed]


@dataclass(frozen=True)
class Samples:
    """Transferred steps, in the target's terms, each with a weight in (0, 1]."""

    steps: Transitions
    weights: Array


def together(experience: Experience, samples: Samples | None) -> tuple[Transitions, Array]:
    """Real and transferred steps as one batch, and each row's weight."""
    real = experience.steps
    if samples is None:
        return real, np.ones(len(real))
    return Transitions.concatenate([real, samples.steps]), np.append(
        np.ones(len(real)), samples.weights
    )
