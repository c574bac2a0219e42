"""The methods that a run was asked to use, and which learners that means for a task."""

from dataclasses import dataclass

from distrl.core.actions import ActionSet
from distrl.core.errors import InputError
from distrl.core.privileges import Outline
from distrl.core.settings import Settings
from distrl.distances.protocol import Measure
from distrl.learners import ACTOR_CRITIC, AUTO
from distrl.learners.dyna import DynaNFQ
from distrl.learners.protocol import Learner
from distrl.mappings.ftrrbm import FTrRBM
from distrl.mappings.protocol import Mapping


@dataclass(frozen=True)
class Methods:
    """A run's measure, mapping, learner and settings.

    `learner` is a menu learner, `ACTOR_CRITIC`, or `AUTO` for those that suit the actions. With
    `same_sensors` no map is searched for. `memory` is a number of steps, or `AUTO`.
    """

    measure: Measure
    mapping: Mapping
    learner: Learner | str
    settings: Settings
    same_sensors: bool = False
    memory: int | str = 0

    @property
    def uses_machine(self) -> bool:
        """Whether a family's machine makes the actor-critics' samples."""
        return type(self.mapping) is FTrRBM

    def menu_learner(self, action_set: ActionSet, smooth: bool = False) -> Learner | None:
        """The run's menu learner, if it has one.

        Under `AUTO`, a mapping other than the default calls for one, since no other learner takes
        that mapping's samples. A menu jumps between its rows, so it does not suit continuous
        controls that must be `smooth`.
        """
        if not isinstance(self.learner, str):
            return self.learner
        wanted = (
            action_set.suits_menu and not (smooth and action_set.continuous)
        ) or not self.uses_machine
        return DynaNFQ() if self.learner == AUTO and wanted else None

    def has_actor_critic(self, action_set: ActionSet) -> bool:
        return isinstance(self.learner, str) and action_set.continuous

    def has_regulator(self, action_set: ActionSet, sensors: int, advised: bool) -> bool:
        """Whether to search for a linear law: on a small task, or with a baseline to correct."""
        small = action_set.workload(sensors) < 1
        return self.learner == AUTO and action_set.continuous and (small or advised)

    def check_learner(self, target: Outline) -> None:
        if self.learner == ACTOR_CRITIC and not target.action_set.continuous:
            raise InputError(
                f"The actor-critic needs continuous controls, and '{target.name}' has a discrete "
                "one. Leave out --learner."
            )
