"""Steps that a user already has, as the beginning of a run's history."""

from collections.abc import Iterable, Iterator

import numpy as np

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.frames import whitening
from distrl.core.regression import ridge, with_constant
from distrl.core.transitions import Transitions
from distrl.logs.log import Log

FEWEST_ROWS, ROWS_USED = 50, 50_000
# A log serves as a probe if the state explains less than this share of its actions' variance.
_RANDOM_LOOKING = 0.35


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


def joined(histories: Iterable[History]) -> History:
    """All their episodes as brought ones. What an earlier history holds is not taken twice."""
    whole, seen = History(), set[bytes]()
    for history in histories:
        for (episode, rows), key in zip(history, keys := list(_keys(history)), strict=True):
            if key not in seen:
                whole.add(rows, episode.purpose, episode.contestant, episode.ending, brought=True)
        seen.update(keys)
    return whole


def _keys(history: History) -> Iterator[bytes]:
    return (rows.triples().tobytes() for _, rows in history)


def _predictability(steps: Transitions, log: Log) -> float:
    actions = log.spaces.action_set.features(steps.actions)
    states = with_constant(whitening(steps.observations, 1e-3)(steps.observations))
    left = actions - states @ ridge(states, actions, 1e-6, np.ones(len(steps)))
    return float(1 - left.var(0).sum() / actions.var(0).sum()) if actions.var(0).any() else 1.0
