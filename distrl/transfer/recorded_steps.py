"""Steps that a user already has, as the beginning of a run's history."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from distrl.core.affine import whitening
from distrl.core.episodes import Episode, History
from distrl.core.errors import InputError
from distrl.core.regression import ridge, with_constant
from distrl.core.transitions import Transitions
from distrl.logs.log import Log

FEWEST_ROWS, ROWS_USED = 50, 50_000
# A log serves as a probe if the state explains less than this share of its actions' variance.
_RANDOM_LOOKING = 0.35
_NEIGHBOURS_ASKED = 1000


def log_history(log: Log) -> History:
    steps, history = log.steps.thinned(ROWS_USED), History()
    purpose = "probe" if _predictability(steps, log) < _RANDOM_LOOKING else "log"
    episodes = [rows for _, rows in steps.episodes()]
    lengths = [len(rows) for rows in episodes]
    # Only a length that several episodes stop at is a time limit.
    limit = max(lengths) if max(lengths) > 1 and lengths.count(max(lengths)) > 1 else None
    for rows in episodes:
        ending = (
            "terminated" if rows.terminated[-1] else "truncated" if len(rows) == limit else "cut"
        )
        history.add(rows, purpose, "log", ending, brought=True)
    return history


def require_enough(log: Log) -> None:
    if len(log.steps) < FEWEST_ROWS:
        raise InputError(
            f"{log.file} has {len(log.steps)} usable steps, and a task needs {FEWEST_ROWS} or more."
        )


def require_rewards(log: Log) -> None:
    if not log.rewarded:
        raise InputError(
            f"{log.file} has no column for the reward, so it can be ranked but not learned from. "
            "Under `log:` in a task file, give `reward:` as a column, a formula of columns such as "
            "-abs(level - 50), or file.py:function."
        )


def joined(logs: Sequence[History], folders: Sequence[History]) -> History:
    """One history of the episodes of all the logs and run folders, each marked as brought.

    An episode that a folder's run had itself been given is left out if it is already included.
    Other episodes can be identical by chance, so they are all kept.
    """
    whole, held = History(), Counter[bytes]()

    def take(episode: Episode, rows: Transitions) -> None:
        kind = episode.purpose, episode.contestant, episode.ending
        whole.add(rows, *kind, brought=True, success=episode.success)
        held[fingerprint(rows)] += 1

    for episode, rows in chain(*logs, (pair for pair in chain(*folders) if not pair[0].brought)):
        take(episode, rows)
    for history in folders:
        inherited = Counter[bytes]()
        for episode, rows in (pair for pair in history if pair[0].brought):
            inherited[key := fingerprint(rows)] += 1
            if inherited[key] > held[key]:
                take(episode, rows)
    return whole


def fingerprint(steps: Transitions) -> bytes:
    return steps.triples().tobytes() + steps.rewards.tobytes()


def _predictability(steps: Transitions, log: Log) -> float:
    """The share of the actions' variance that the state explains: linearly, or by what was done in
    the nearest state of the log's other half."""
    actions = log.spaces.action_set.features(steps.actions)
    if not (variance := actions.var(0).sum()):
        return 1.0
    states, half = whitening(steps.observations, 1e-3)(steps.observations), len(steps) // 2
    design = with_constant(states)
    left = actions - design @ ridge(design, actions, 1e-6, np.ones(len(steps)))
    asked = slice(half, None, 1 + half // _NEIGHBOURS_ASKED)
    unlike = actions[asked] - actions[KDTree(states[:half]).query(states[asked])[1]]
    return float(1 - min(left.var(0).sum(), (unlike**2).sum(1).mean() / 2) / variance)
