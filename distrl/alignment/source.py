"""A solved task, with everything that transfer reads from it."""

from dataclasses import dataclass, field

from distrl.alignment.source_model import SourceModel
from distrl.core.actions import ActionSet
from distrl.core.privileges import FiniteModel
from distrl.core.ranges import Ranges
from distrl.core.transitions import Transitions
from distrl.dynamics.family import Family
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor


@dataclass(frozen=True)
class Source:
    """A library entry in memory.

    Attributes:
        probe: steps of random behaviour, taken as a target's probe is.
        samples: steps from the whole history of learning, failures included.
        solved: whether `policy` beat a random one; None if the two were never compared.
        table: its transition table, if its states and actions can be listed.
        actor_critic: what a learner can start from, if the policy is continuous.
        family: its machine and samples. It is None until `add` has trained it, and in some older
            entries until a command has loaded them.
        ranges: the parameters in which its family's members differ, if those are known.
        declared: whether the user named those members, in which case its policy suits them all.
    """

    name: str
    sensor_names: tuple[str, ...]
    action_set: ActionSet
    probe: Transitions
    samples: Transitions
    policy: Actor
    model: SourceModel
    solved: bool | None
    table: FiniteModel | None
    actor_critic: ActorCritic | None = None
    family: Family | None = None
    ranges: Ranges = field(default_factory=Ranges)
    declared: bool = False

    @property
    def trained(self) -> Family:
        assert self.family
        return self.family
