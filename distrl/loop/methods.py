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
    """`learner` is a menu learner, `ACTOR_CRITIC`, or `AUTO` for whichever suit the actions.

    With `same_sensors` no map is searched for.
    """

    measure: Measure
    mapping: Mapping
    learner: Learner | str
    settings: Settings
    same_sensors: bool = False

    @property
    def uses_machine(self) -> bool:
        """Whether a family's machine makes the actor-critics' samples."""
        return type(self.mapping) is FTrRBM

    def menu_learner(self, action_set: ActionSet) -> Learner | None:
        """Only a menu learner takes a mapping's samples, so choosing a mapping calls for one."""
        if not isinstance(self.learner, str):
            return self.learner
        wanted = action_set.suits_menu or not self.uses_machine
        return DynaNFQ() if self.learner == AUTO and wanted else None

    def has_actor_critic(self, action_set: ActionSet) -> bool:
        return isinstance(self.learner, str) and action_set.continuous

    def check_learner(self, target: Outline) -> None:
        if self.learner == ACTOR_CRITIC and not target.action_set.continuous:
            raise InputError(
                f"The actor-critic needs continuous controls, and '{target.name}' has a discrete "
                "one. Leave out --learner."
            )
