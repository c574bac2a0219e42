"""A solved task, before it is prepared as a source."""

from dataclasses import dataclass, field

import numpy as np

from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.endings import EndingRule
from distrl.core.episodes import Episode, History
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor

PROBE_STEPS = 4000
# The most steps that a source's models are fitted to.
MODELLED_STEPS = 200_000


def random_episodes(history: History) -> list[Episode]:
    return [e for e in history.episodes if e.contestant == "random" and e.complete]


@dataclass(frozen=True)
class Solution:
    """A policy, the steps behind it, and the returns of its episodes and of random ones.

    Attributes:
        steps: from the whole history of learning.
        spent, evaluation_steps: the steps that were learned from, and those that only measured.
        actor_critic: the one that the policy came from, if it did.
        machine: one that a run has already fitted to the task.
        policy_returns: those of a user's own policy, if this one was distilled from it.
        returns: of episodes that played no part in choosing the policy.
        success_rate: the share of those that reached the goal, if the task is known to have one.
        scores: the policy's returns and random ones, with failures charged for. They decide whether
            it beat random, and may be those that chose it.
        clocks: the sensors that the policy ignores. They read zero in the steps.
    """

    policy: Actor
    probe: Transitions
    steps: Transitions
    returns: Array
    random_returns: Array
    spent: int
    evaluation_steps: int = 0
    actor_critic: ActorCritic | None = None
    machine: Machine | None = None
    policy_returns: Array = field(default_factory=lambda: np.zeros(0))
    clocks: Clocks = field(default_factory=Clocks)
    scores: tuple[Array, Array] | None = None
    success_rate: float | None = None

    @classmethod
    def from_history(
        cls, history: History, policy: Actor, returns: list[float], rule: EndingRule | None = None
    ) -> "Solution":
        """From steps that were taken anyway, with their failures priced by the `rule`."""
        clocks, probed = Clocks.of(history.probe_steps), history.probed
        steps = (rule or EndingRule()).for_learning(history.steps, history.successes)
        return cls(
            policy=policy,
            probe=clocks.without((steps if probed is None else steps[probed]).thinned(PROBE_STEPS)),
            steps=clocks.without(steps.thinned(MODELLED_STEPS)),
            returns=np.array(returns),
            random_returns=np.array([e.episode_return for e in random_episodes(history)]),
            spent=history.spent,
            clocks=clocks,
        )
