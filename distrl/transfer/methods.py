"""The methods that a run was asked to use, and which learners that means for a task."""

from dataclasses import dataclass

from distrl.agents.protocol import Learner
from distrl.alignment.protocols import Mapping, Measure
from distrl.core.actions import ActionSet
from distrl.core.errors import InputError
from distrl.core.memory import Memory
from distrl.core.methods import ACTOR_CRITIC, AUTO
from distrl.core.privileges import Outline
from distrl.core.settings import Settings


@dataclass(frozen=True)
class Methods:
    """A run's measure, mapping, learner and settings.

    Attributes:
        learner: a `Learner`, or one of `OWN_LEARNERS`.
        same_sensors: whether no map is searched for.
        memory: a number of steps; `AUTO` for as many as help; or None for those plainly needed.
    """

    measure: Measure
    mapping: Mapping
    learner: Learner | str
    settings: Settings
    same_sensors: bool = False
    memory: int | str | None = 0

    def has_action_values(self, memory: Memory) -> bool:
        """Whether a learner chooses among discretised actions.

        Such a policy jumps, so it does not suit continuous controls that must move smoothly.
        """
        if self.learner != AUTO:
            return self.learner != ACTOR_CRITIC
        smooth = memory.action_set.continuous and memory.size > memory.sensors
        return memory.action_set.suits_discretising and not smooth

    def has_actor_critic(self, action_set: ActionSet) -> bool:
        return self.learner in (AUTO, ACTOR_CRITIC) and action_set.continuous

    def has_linear_controller(self, memory: Memory) -> bool:
        """On a small task, or with a baseline to correct."""
        small = memory.action_set.workload(memory.sensors) < 1
        return (
            self.learner == AUTO
            and memory.action_set.continuous
            and (small or memory.with_baseline)
        )

    def check_learner(self, target: Outline) -> None:
        if self.learner == ACTOR_CRITIC and not target.action_set.continuous:
            raise InputError(
                f"The actor-critic needs continuous controls, and '{target.name}' has a discrete "
                "one. Leave out --learner."
            )
