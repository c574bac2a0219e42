"""Neural fitted Q-iteration (Riedmiller, 2005) with advantage learning (Bellemare et al., 2016)."""

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.policies.regressor import QRegressor

_BATCH = 128
_UPDATES_PER_BACKUP = 16
_SEGMENT = 16


def reward_scale(rewards: Array) -> float:
    """The factor that brings ordinary rewards to about 0.3, despite any rare large one."""
    sizes = np.abs(rewards)
    return 0.3 / (max(np.quantile(sizes, 0.95), 0.05 * rewards.max()) or 1.0)


def fit_q(
    regressor: QRegressor,
    steps: Transitions,
    action_set: ActionSet,
    discount: float,
    scale: float,
    updates: int,
    rng: np.random.Generator,
) -> None:
    """Regress, again and again, on Q(x, a) + δ, where V = max Q and

        δ = scale * r + discount * V(x') - gap * (V(x) - Q(x, a)) - Q(x, a)

    V(x') is 0 after termination and is clipped to what the rewards allow. The gap term widens the
    differences between actions, and leaves V and the greedy policy as they were. Along an episode,
    δ also takes in the next step's δ for as long as the actions are greedy (Watkins's Q(λ)).
    """
    choices = action_set.nearest(steps.actions)
    scaled, following = (
        regressor.scaling(observations).astype(np.float32)
        for observations in (steps.observations, steps.next_observations)
    )
    rewards = (scale * steps.rewards).astype(np.float32)
    continuing = (discount * ~steps.terminated).astype(np.float32)
    low, high = value_range(rewards, steps.terminated, discount)
    joined = np.append(~steps.first_rows[1:], False) * np.float32(discount * hyper.Q_TRACE)
    backups = max(1, updates // _UPDATES_PER_BACKUP)
    count = _UPDATES_PER_BACKUP * _BATCH
    for backup in range(backups):
        firsts = rng.integers(len(steps), size=count // _SEGMENT)
        rows = (np.arange(_SEGMENT)[:, None] + firsts).ravel() % len(steps)
        network, x, a = regressor.network(), scaled[rows], choices[rows]
        values = network.head(x)
        taken = values[np.arange(count), a]
        future = np.clip(_best(network.head(following[rows])), low, high)
        regret = _best(values) - taken
        errors = rewards[rows] + continuing[rows] * future - hyper.ACTION_GAP * regret - taken
        errors, greedy = errors.reshape(_SEGMENT, -1), (regret == 0).reshape(_SEGMENT, -1)
        carried = joined[rows].reshape(_SEGMENT, -1)[:-1] * greedy[1:]
        for step in reversed(range(_SEGMENT - 1)):
            errors[step] += carried[step] * errors[step + 1]
        batches = rng.permutation(count).reshape(_UPDATES_PER_BACKUP, _BATCH)
        rate = hyper.Q_RATE * min(1, 2 * (1 - backup / backups) + 0.03)
        regressor.descend(x[batches], a[batches], (taken + errors.ravel())[batches], rate)


def _best(values: Array) -> Array:
    # NumPy reduces a short last axis slowly.
    return np.ascontiguousarray(values.T).max(0)


def value_range(rewards: Array, terminated: Array, discount: float) -> tuple[float, float]:
    running = rewards[~terminated] / (1 - discount)
    extremes = np.concatenate([running, rewards[terminated]])
    return float(extremes.min()), float(extremes.max())
