"""Differences that dynamics do not show: in two tasks' goals, and in their sizes."""

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.regression import correlation


def goal_gap(pair: Pair) -> float:
    """0 when rewards agree through φ and ending is equally good or bad; 1 when they are opposed.

    It is NaN for a log without rewards.
    """
    if not pair.probe.rewarded:
        return np.nan
    source, target = pair.source.model.goal, pair.probe.goal
    if source.reward_varies and target.reward_varies:
        return with_endings(_reward_disagreement(pair), pair)
    if source.reward_varies or target.reward_varies:
        # A reward that has not varied yet may still do so.
        return 0.5 if target.unseen else 1.0
    return float(source.ending_is_good != target.ending_is_good)


def with_endings(reward_gap: float, pair: Pair) -> float:
    """The goal gap, which is wider if only the target can end."""
    return min(1.0, reward_gap + 0.25 * (pair.probe.goal.ends and not pair.source.model.goal.ends))


def _reward_disagreement(pair: Pair) -> float:
    probe = pair.probe[~pair.probe.terminated]
    states, codes, _ = pair.phi.view(probe)
    expected = pair.source.model.predict(states, codes)[:, -1]
    # A smooth model follows a sharp reward only so far, even on the source itself.
    agreement = correlation(expected, probe.rewards) / max(pair.source.model.reward_fit, 0.3)
    return float(np.clip((1 - agreement) / 2, 0, 1))


def size_gap(pair: Pair) -> float:
    """|log| of the ratio of the state dimensions. A small source fits a part of many targets."""
    return float(abs(np.log(pair.source.model.size / pair.probe.states.shape[1])))
