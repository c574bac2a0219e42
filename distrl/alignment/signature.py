"""A few numbers about a task that do not depend on its sensors' order, mixing or units.

They screen a large library before any alignment. Each is scaled so that a difference of 1 makes
two tasks clearly unlike.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from distrl.alignment.probe import Probe
from distrl.core.arrays import Array
from distrl.core.regression import correlation, ridge, with_constant

# They say nothing of a target whose reward has not varied yet.
_OF_THE_GOAL = ("reward_varies", "reward_skew", "reward_by_radius", "reward_by_speed")


def signature(probe: Probe) -> dict[str, float]:
    size, running = probe.states.shape[1], probe[~probe.terminated]
    causes = with_constant(np.hstack([probe.states, probe.codes]))
    fit = ridge(causes, probe.changes, 1e-6, np.ones(len(probe)))
    roots = np.linalg.eigvals(np.eye(size) + fit[:size]).astype(complex)
    rates = np.log(np.where(np.abs(roots) > 0.05, roots, 0.05))
    fastest, total = np.abs(rates).max() + 1e-6, (probe.changes**2).sum() + 1e-12
    rewards = running.rewards
    return {
        "size": float(2 * np.log(size)),
        "action_rank": float(np.log(probe.codes.shape[1])),
        "growth": float(rates.real.max() / fastest),
        "decay": float(rates.real.min() / fastest),
        "swirl": float(rates.imag.max() / fastest),
        "pace": float(0.2 * np.log(fastest)),
        "nonlinearity": float(np.sqrt(((probe.changes - causes @ fit) ** 2).sum() / total) * 2),
        "drive": float(np.sqrt(((probe.codes @ fit[size:-1]) ** 2).sum() / total)),
        "reward_varies": 2.0 * probe.goal.reward_varies,
        "ending_is_good": 3.0 * probe.goal.ending_is_good * (not probe.goal.reward_varies),
        "reward_skew": float(np.tanh((rewards**3).sum() / max(1, len(rewards)))),
        "reward_by_radius": correlation(rewards, _lengths(running.states)),
        "reward_by_speed": correlation(rewards, _lengths(running.changes)),
    }


def unlikeness(target: Probe, sources: Sequence[Mapping[str, float]]) -> Array:
    """The distance from the target's signature to each source's."""
    own = signature(target)
    weights = [0.3 if target.goal.unseen and key in _OF_THE_GOAL else 1.0 for key in own]
    if not target.rewarded:
        weights = [float(key not in (*_OF_THE_GOAL, "ending_is_good")) for key in own]
    others = np.array([[source[key] for key in own] for source in sources])
    return np.abs(others - list(own.values())) @ weights


def _lengths(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=1)
