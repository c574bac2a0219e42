"""The map from a target to a source."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from distrl.alignment.objective import Unknowns
from distrl.alignment.probe import Probe
from distrl.core.arrays import Array
from distrl.core.frames import Frame
from distrl.policies.network import QNetwork

# Breaks ties between target actions that stand for the same source action.
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Phi:
    """Under φ, the target's step (x, u, Δx) is the source's (W x + b, u K, W Δx / τ).

    The thesis's φ acts on hidden layers. This one acts on observations.

    Attributes:
        states: (W, b), from the target's whitened coordinates to the source's.
        observations: the same map, from raw target observations to raw source observations.
        time_scale: τ; how many source steps one target step is worth.
        action_gain: K, from the target's action codes to the source's.
        actions: for each row of the target's menu, the source's row that acts most like it.
        action_misfit: how far each of those is from an exact match.
        residual: the share of the change that the source's dynamics leave unexplained.
        cost: what the fit minimised: the residual, the reward's, and the charges on W.
        solution: the fit's unknowns, from which it can go on.
        one_to_one: whether W only pairs sensors, and was not fitted.
        unchanged: whether it leaves every sensor and action as it is.
    """

    states: Frame
    observations: Frame
    time_scale: float
    action_gain: Array
    actions: Array
    action_misfit: Array
    residual: float
    cost: float
    solution: Unknowns
    one_to_one: bool
    unchanged: bool = False

    def view(self, probe: Probe) -> tuple[Array, Array, Array]:
        """The target's steps as the source's (z, u, Δz)."""
        changes = probe.changes @ self.states.matrix / self.time_scale
        return self.states(probe.states), probe.codes @ self.action_gain, changes

    def acts_as(self, other: "Phi") -> bool:
        """Whether both carry a policy in the very same way."""
        return (
            np.array_equal(self.observations.matrix, other.observations.matrix)
            and np.array_equal(self.observations.offset, other.observations.offset)
            and np.array_equal(self.actions, other.actions)
        )

    def carry(self, policy: QNetwork) -> QNetwork:
        """The source's policy, as a policy for the target."""
        mapped = policy.behind(self.observations)
        return mapped.relabelled(self.actions, _TIE_BREAK * self.action_misfit)


def assign_actions(target_codes: Array, gain: Array, source_codes: Array) -> tuple[Array, Array]:
    """The nearest source action to each target action, and its distance.

    A weak motor is scaled up first, or its full push would stand for the source's doing nothing.
    """
    left, strengths, right = np.linalg.svd(gain, full_matrices=False)
    pushes = target_codes @ (left * np.maximum(strengths, 1)) @ right
    distances = np.linalg.norm(pushes[:, None] - source_codes, axis=-1)
    nearest = distances.argmin(1)
    # As many actions that push in several directions are taken to be the same ones, reordered.
    if len(target_codes) == len(source_codes) and min(gain.shape) > 1:
        nearest = linear_sum_assignment(distances**2)[1]
    return nearest, distances[np.arange(len(nearest)), nearest]
