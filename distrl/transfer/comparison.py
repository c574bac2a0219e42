"""A run against the same loop without transfer, by the thesis's five metrics (section 3.4).

The episodes here only measure. They are counted apart, and no choice depends on them.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.policies.actors import Actor
from distrl.policies.exploration import uniform
from distrl.store.shelf import digest
from distrl.store.tensors import encode_actor
from distrl.transfer.episodes import Controller
from distrl.transfer.ledger import Ledger

FINAL_EPISODES = 20
CURVE_EPISODES = 5
# Without a threshold of the task's own, it is this share of the better run's gain over random.
_THRESHOLD_SHARE = 0.9


def play_fresh(ledger: Ledger, policy: Actor | None, episodes: int) -> Array:
    """The returns of fresh episodes, from the same starts for every policy.

    Episodes of this policy that the ledger already holds are not played again.

    Without a policy the actions are random, or those of the user's `explore`.
    """
    name = digest(encode_actor(policy)) if policy else "random"
    held = [
        e.episode_return for e in ledger.history.episodes if e.contestant == name and e.complete
    ]
    rng = generator(ledger.seed, "random", len(held))
    if policy:
        ledger.remember(policy.layout(ledger.memory).length)
        controller: Controller | None = policy.within(ledger.memory).act
    else:
        controller = ledger.explorer(uniform(ledger.action_set, rng), rng)[0]
    starts = (f"measure {n}" for n in range(len(held), episodes))
    return np.array(held + ledger.measure(controller, starts, name))[:episodes]


@dataclass(frozen=True)
class Curve:
    """The return of the policy that a run would have returned after each number of steps."""

    steps: Array
    returns: Array
    final_returns: Array

    @classmethod
    def of(cls, checkpoints: dict[int, Actor], ledger: Ledger) -> "Curve":
        final = play_fresh(ledger, last := checkpoints[max(checkpoints)], FINAL_EPISODES)
        returns = [
            final
            if encode_actor(p) == encode_actor(last)
            else play_fresh(ledger, p, CURVE_EPISODES)
            for p in checkpoints.values()
        ]
        return cls(np.array(list(checkpoints)), np.array([each.mean() for each in returns]), final)

    def area(self, random_return: float, budget: int) -> float:
        """The mean height above random over the budget, each policy holding until the next."""
        return float(np.diff(self.steps, append=budget) @ (self.returns - random_return) / budget)

    def steps_to(self, threshold: float) -> float:
        return float(min(self.steps[self.returns >= threshold], default=np.nan))


def five_metrics(
    transfer: Curve, control: Curve, random_return: float, budget: int, threshold: float | None
) -> list[dict[str, str | float]]:
    """One row a metric. `difference` is transfer less control; NaN marks what is undefined."""
    if threshold is None:
        gain = max(transfer.returns[-1], control.returns[-1]) - random_return
        threshold = random_return + _THRESHOLD_SHARE * gain if gain > 0 else np.inf
    areas = [curve.area(random_return, budget) for curve in (transfer, control)]
    pairs = {
        "jumpstart": (transfer.returns[0], control.returns[0]),
        "asymptotic_performance": (transfer.returns[-1], control.returns[-1]),
        "total_reward": areas,
        "transfer_ratio": (areas[0] / areas[1], 1.0) if areas[1] > 0 else (np.nan, np.nan),
        "time_to_threshold": (transfer.steps_to(threshold), control.steps_to(threshold)),
    }
    return [
        {"metric": name, "transfer": float(a), "no_transfer": float(b), "difference": float(a - b)}
        for name, (a, b) in pairs.items()
    ]


def effect(transfer: Curve, control: Curve) -> str:
    """What transfer did to the final return, by two standard errors over paired episodes."""
    differences = transfer.final_returns - control.final_returns
    if abs(differences.mean()) <= 2 * differences.std(ddof=1) / np.sqrt(len(differences)):
        return "no clear difference"
    return "helped" if differences.mean() > 0 else "hurt"
