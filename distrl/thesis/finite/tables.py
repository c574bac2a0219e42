"""Solving a transition table."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel

_MOST_IMPROVEMENTS = 1000


def policy_values(model: FiniteModel, policy: Array, discount: float) -> Array:
    """V = (I - γ P_π)⁻¹ R_π, for an action in each state."""
    chosen = np.arange(len(policy)), policy
    flow = np.eye(len(policy)) - discount * model.transitions[chosen]
    return np.linalg.solve(flow, model.rewards[chosen])


def optimal_values(model: FiniteModel, discount: float) -> Array:
    """Each state's optimal value, by policy iteration."""
    policy = model.rewards.argmax(1)
    for _ in range(_MOST_IMPROVEMENTS):
        values = policy_values(model, policy, discount)
        actions = model.rewards + discount * model.transitions @ values
        better = actions.max(1) > values + 1e-10 * (1 + np.abs(values))
        if not better.any():
            break
        policy = np.where(better, actions.argmax(1), policy)
    return values


def loss(model: FiniteModel, policy: Array, discount: float) -> float:
    """The most value that `policy` gives up in any state."""
    gaps = optimal_values(model, discount) - policy_values(model, policy, discount)
    return max(0.0, float(gaps.max()))
