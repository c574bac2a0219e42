"""A task map that was fitted to the two tasks' dynamics."""

from dataclasses import dataclass

from distrl.alignment.bending import Bent
from distrl.alignment.objective import Unknowns
from distrl.alignment.probe import LARGE, Probe
from distrl.alignment.source import Source
from distrl.alignment.task_map import TaskMap
from distrl.core.arrays import Array
from distrl.core.frames import Frame
from distrl.policies.actors import Actor

# The miss of a source's machine under which a target is taken for a version of the source.
RECOGNISED = 0.5


@dataclass(frozen=True, kw_only=True)
class Phi(TaskMap):
    """Under φ, the target's step (x, u, Δx) is the source's (W x + b, u K, W Δx / τ).

    The thesis's φ acts on hidden layers. This one acts on observations.

    Attributes:
        states: (W, b), from the target's whitened coordinates to the source's.
        time_scale: τ; how many source steps one target step is worth.
        action_gain: K, from the target's action codes to the source's.
        residual: the share of the change that the source's dynamics leave unexplained.
        cost: what the fit minimised: the residual, the reward's, and the charges on W.
        solution: the fit's unknowns, from which it can go on.
        one_to_one: whether W only pairs sensors, and was not fitted.
        rate: how many of the source's steps one of the target's lasts, if a machine said so.
        bent: if the true map is not affine. `observations` is then only its best linear fit.
        sureness: of each source sensor's and control's pairing, if a machine chose them.
    """

    states: Frame
    time_scale: float
    action_gain: Array
    residual: float
    cost: float
    solution: Unknowns
    one_to_one: bool
    rate: float = 1.0
    bent: Bent | None = None
    sureness: Array | None = None

    @property
    def trusted(self) -> bool:
        """Whether the target is taken for the source's own system, sensor by sensor."""
        return self.unchanged or (self.sureness is not None and self.residual <= RECOGNISED**2)

    @property
    def guessed(self) -> bool:
        """Whether it is an affine map of a large task, which could fit any source."""
        return self.sureness is None and not self.unchanged and len(self.states.matrix) > LARGE

    def policy_of(self, source: Source) -> Actor:
        """The source's policy, as a policy for the target."""
        if self.bent:
            return self.bent.actor_critic.policy(self.actions.target)
        return self.carry(source.policy)

    def view(self, probe: Probe) -> tuple[Array, Array, Array]:
        """The target's steps as the source's (z, u, Δz)."""
        changes = probe.changes @ self.states.matrix / self.time_scale
        return self.states(probe.states), probe.codes @ self.action_gain, changes
