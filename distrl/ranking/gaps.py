"""Differences that dynamics do not show: in two tasks' goals, and in their sizes."""

import numpy as np

from distrl.alignment.probe import Probe
from distrl.alignment.seeding import Inferred
from distrl.alignment.source import Source
from distrl.core.regression import correlation


def goal_gap(inferred: Inferred, probe: Probe) -> float:
    """0 when rewards agree through φ and ending is equally good or bad; 1 when they are opposed.

    It is NaN for a log without rewards.
    """
    if not probe.rewarded:
        return np.nan
    source, target, seen = inferred.source.model.goal, probe.goal, inferred.seen
    if source.reward_varies and target.reward_varies:
        expected = inferred.machine.predict(seen, inferred.phi.rate)[~seen.terminated, -1]
        return (1 - correlation(expected, seen.rewards[~seen.terminated])) / 2
    # Two tasks that both pay for ending have one goal, however their other rewards lead there.
    may_end_alike = source.ends and source.ending_is_good and (target.ends or target.unseen)
    if source.reward_varies == target.reward_varies or may_end_alike:
        return float(source.ending_is_good != target.ending_is_good)
    # A reward that has not varied yet may still do so.
    return 0.5 if target.unseen else 1.0


def size_gap(source: Source, probe: Probe) -> float:
    """|log| of the ratio of the numbers of state directions."""
    return float(abs(np.log(source.model.size / probe.states.shape[1])))
