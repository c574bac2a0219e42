"""A solved task, before it is prepared as a source."""

from dataclasses import dataclass, field

import numpy as np

from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.episodes import History
from distrl.core.transitions import Transitions
from distrl.models.ensemble import Ensemble
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor

PROBE_STEPS = 4000
# The most steps that a source's ensemble is fitted to.
MODELLED_STEPS = 200_000


@dataclass(frozen=True)
class Solution:
    """A policy, the steps behind it, and the returns of its episodes and of random ones.

    Attributes:
        steps: from the whole history of learning.
        spent, evaluation_steps: the steps that were learned from, and those that only measured.
        actor_critic: the one that the policy came from, if it did.
        ensemble: one that a run has already fitted to the task.
        policy_returns: those of a user's own policy, if this one was distilled from it.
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
    ensemble: Ensemble | None = None
    policy_returns: Array = field(default_factory=lambda: np.zeros(0))
    clocks: Clocks = field(default_factory=Clocks)

    @classmethod
    def from_history(cls, history: History, policy: Actor, returns: list[float]) -> "Solution":
        """From steps that were taken anyway."""
        probes = [e for e in history.probes if e.contestant != "explore"]
        random = [e.episode_return for e in probes if e.complete]
        clocks = Clocks.of(history.probe_steps)
        return cls(
            policy=policy,
            probe=clocks.without(history.probe_steps.thinned(PROBE_STEPS)),
            steps=clocks.without(history.steps.thinned(MODELLED_STEPS)),
            returns=np.array(returns),
            random_returns=np.array(random),
            spent=history.spent,
            clocks=clocks,
        )
