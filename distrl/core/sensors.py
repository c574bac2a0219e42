"""Which combinations of sensors carry the task's state."""

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, whitening
from distrl.core.regression import ridge, with_constant
from distrl.core.transitions import Transitions

# A direction is idle if the step before explains less than this share of its variance.
_PREDICTABLE = 0.15


def state_scaling(steps: Transitions, action_set: ActionSet, floor: float) -> InvertibleAffine:
    """A whitening transform without constant, duplicate and idle (pure noise) directions."""
    scaling = whitening(np.vstack([steps.observations, steps.next_observations]), floor)
    following = scaling(steps.next_observations)
    following -= following.mean(0)
    causes = with_constant(
        np.hstack([scaling(steps.observations), action_set.features(steps.actions)])
    )
    predicted = causes @ ridge(causes, following, 1e-6, np.ones(len(steps)))
    total = following.T @ following + 1e-9 * np.eye(scaling.size)
    root = np.linalg.inv(np.linalg.cholesky(total)).T
    shares, directions = np.linalg.eigh(root.T @ predicted.T @ predicted @ root)
    useful = shares > _PREDICTABLE
    if useful.all() or not useful.any():
        return scaling
    basis = np.linalg.qr(root @ directions[:, useful])[0]
    narrowed = scaling.then(Affine(basis, np.zeros(useful.sum())))
    return InvertibleAffine.with_inverse(narrowed, steps.observations)
