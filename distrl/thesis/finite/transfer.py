"""Transfer of a policy through the nearest state, with Phillips's (2006) bound on the loss."""

from dataclasses import dataclass

from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel
from distrl.thesis.finite.bisimulation import TOLERANCE, bisimulation_metric
from distrl.thesis.finite.tables import loss


@dataclass(frozen=True)
class Transferred:
    """A source's policy on a target.

    Attributes:
        policy: an action for each state of the target.
        distance: the furthest that a target state is from its nearest source state.
        bound: (2 distance + (1 + γ) the policy's loss on the source) / (1 - γ).
        loss: the most value that `policy` really gives up in any state of the target's table.
    """

    policy: Array
    distance: float
    bound: float
    loss: float


def transfer_policy(
    source: FiniteModel, policy: Array, target: FiniteModel, discount: float
) -> Transferred:
    distances = bisimulation_metric(target, source, discount)
    carried, furthest = policy[distances.argmin(1)], float(distances.min(1).max())
    bound = 2 * (furthest + TOLERANCE) + (1 + discount) * loss(source, policy, discount)
    return Transferred(carried, furthest, bound / (1 - discount), loss(target, carried, discount))
