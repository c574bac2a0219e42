"""Compare two tasks that have the same discrete states, by counting where their steps lead.

Where such a task is random, even its own machine reconstructs its steps poorly.
"""

import numpy as np
import pandas as pd

from distrl.core.arrays import Array
from distrl.core.regression import correlation
from distrl.core.transitions import Transitions

_FEWEST_SHARED = 5


def counted_gaps(source: Transitions, target: Transitions) -> tuple[float, float | None] | None:
    """The gap between the tasks' transitions, and that between their rewards, each from 0 to 1.

    The first is ½ ‖p - q‖² between the distributions of the next state, averaged over the states
    and actions that both tasks have met twice. Each inner product is estimated without bias, by the
    chance that two different steps agree. The second is None if either task's reward never varies.
    The whole result is None if the sensors are not discrete, or the tasks have too little in
    common.
    """
    alike = all(
        a.shape[1:] == b.shape[1:]
        for a, b in zip(*map(Transitions.columns, (source, target)), strict=True)
    )
    if not (alike and all(np.isin(s.observations, (0, 1)).all() for s in (source, target))):
        return None
    both = Transitions.concatenate([source, target])
    table = pd.DataFrame(
        {
            "cause": _labels(np.hstack([both.observations, both.actions])),
            "effect": _labels(both.next_observations),
            "in_target": np.arange(len(both)) >= len(source),
            "reward": both.rewards,
        }
    )
    outcomes = table.groupby(["cause", "effect", "in_target"])["reward"]
    counts = outcomes.count().unstack(fill_value=0)
    totals = counts.groupby("cause").sum()
    if (shared := (totals >= 2).all(axis=1)).sum() < _FEWEST_SHARED:
        return None
    within = (counts * (counts - 1)).groupby("cause").sum() / (totals * (totals - 1))
    across = counts.prod(axis=1).groupby("cause").sum() / totals.prod(axis=1)
    unlike = float(np.clip((within.mean(axis=1) - across)[shared].mean(), 0, 1))
    rewards = outcomes.mean().unstack().dropna().to_numpy().T
    if not (rewards.size and np.ptp(rewards, axis=1).all()):
        return unlike, None
    return unlike, float(np.clip((1 - correlation(rewards[0], rewards[1])) / 2, 0, 1))


def _labels(rows: Array) -> Array:
    return pd.factorize(np.array([row.tobytes() for row in rows], object))[0]
