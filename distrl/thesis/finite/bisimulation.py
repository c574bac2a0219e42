"""Bisimulation (Givan et al., 2003) and its metric (Ferns, Panangaden and Precup, 2004)."""

import numpy as np
from scipy import sparse

from distrl.core.arrays import Array
from distrl.core.errors import DistrlError
from distrl.core.privileges import FiniteModel

TOLERANCE = 1e-4
_DECIMALS = 9
_MOST_COUPLINGS = 200
_MOST_SWEEPS = 100_000


def bisimulation_classes(model: FiniteModel) -> Array:
    """Each state's class, by partition refinement: states stay together while every action pays
    them alike and takes them to each class with the same probability."""
    classes = np.zeros(len(model.rewards), int)
    while True:
        reach = model.transitions @ np.eye(classes.max() + 1)[classes]
        traits = np.column_stack([classes, model.rewards, reach.reshape(len(classes), -1)])
        refined = np.unique(traits.round(_DECIMALS), axis=0, return_inverse=True)[1]
        if refined.max() == classes.max():
            return classes
        classes = refined


def quotient(model: FiniteModel) -> tuple[FiniteModel, Array]:
    """The smallest model that behaves the same, and each state's place in it."""
    classes = bisimulation_classes(model)
    members = np.unique(classes, return_index=True)[1]
    transitions = model.transitions[members] @ np.eye(len(members))[classes]
    return FiniteModel(transitions, model.rewards[members], model.exact), classes


def bisimulation_metric(
    first: FiniteModel, second: FiniteModel, discount: float, tolerance: float = TOLERANCE
) -> Array:
    """(first's states, second's states), within `tolerance` of the fixed point of

        d(s, t) = max_a |R(s, a) - R(t, a)| + γ Kantorovich_d(P(·|s, a), P(·|t, a))

    Transport problems are the costly part, so their plans are held while d settles under them,
    and only then solved again.
    """
    (first, rows), (second, columns) = quotient(first), quotient(second)
    shape = len(first.rewards), len(second.rewards)
    gaps = np.abs(first.rewards[:, None] - second.rewards).reshape(-1, first.rewards.shape[1])
    distances, settled = gaps.max(1), tolerance * (1 - discount)

    def backup(plans: sparse.csr_array, distances: Array) -> Array:
        return (gaps + discount * (plans @ distances).reshape(gaps.shape)).max(1)

    for _ in range(_MOST_COUPLINGS):
        plans = _transport_plans(first, second, distances.reshape(shape))
        if np.abs(backup(plans, distances) - distances).max() <= settled:
            return distances.reshape(shape)[np.ix_(rows, columns)]
        for _ in range(_MOST_SWEEPS):
            distances, before = backup(plans, distances), distances
            if np.abs(distances - before).max() <= settled / 2:
                break
    raise DistrlError(f"The bisimulation metric did not settle within {tolerance:g}.")


def _transport_plans(first: FiniteModel, second: FiniteModel, costs: Array) -> sparse.csr_array:
    """For each (s, t, a), the cheapest joint distribution over pairs of next states."""
    import ot

    ours, theirs = (
        [[(np.flatnonzero(row), row[row > 0]) for row in state] for state in model.transitions]
        for model in (first, second)
    )
    pairs, masses = [], []
    for s, t, a in np.ndindex(*costs.shape, first.rewards.shape[1]):
        (here, p), (there, q) = ours[s][a], theirs[t][a]
        certain = len(p) == 1 or len(q) == 1
        plan = np.outer(p, q) if certain else ot.emd(p, q, costs[here[:, None], there])
        pairs.append((here[:, None] * costs.shape[1] + there).ravel())
        masses.append(plan.ravel())
    edges = np.cumsum([0, *map(len, pairs)])
    entries = np.concatenate(masses), np.concatenate(pairs), edges
    return sparse.csr_array(entries, shape=(len(pairs), costs.size))
