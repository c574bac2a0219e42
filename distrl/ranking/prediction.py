"""From a source's score to the return that its policy is expected to have on the target."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.source import Source
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions

# At each score: the 10% quantile, the median and the 90% quantile of the share of the source's gain
# that its mapped policy keeps. `python -m benchmarks.tuning` fits them.
SCORES = (0.5, 1.5, 3.0)
_SHARES = ((0.1, 0.0, -0.1), (0.6, 0.3, 0.0), (1.0, 0.8, 0.2))
# Rewards whose sizes lie within this factor are taken to be in the same units.
_SAME_UNITS = 4.0


@dataclass(frozen=True)
class Returns:
    """A source's own: of its policy and of random actions, in episodes of at most `horizon` steps.

    Each is None where the entry does not hold it.
    """

    policy: float | None
    random: float | None
    horizon: int | None


def span(
    source: Source, returns: Returns, experience: Experience, rate: float
) -> tuple[float, float]:
    """The target's return under random actions, and with all of the source's gain on top.

    One of the target's steps lasts `rate` of the source's.
    """
    if returns.policy is None or returns.random is None or not experience.rewarded:
        return np.nan, np.nan
    steps = experience.random_steps
    gain = _size(steps) / (rate * _size(source.probe))
    gain = 1.0 if 1 / _SAME_UNITS < gain < _SAME_UNITS else gain
    if returns.horizon and not source.model.goal.ending_is_good:
        gain *= rate * experience.horizon / returns.horizon
    endings = steps.terminated.sum()
    length = min(experience.horizon, len(steps) / endings) if endings else experience.horizon
    floor = float(steps.rewards.mean() * length)
    return floor, floor + gain * max(0.0, returns.policy - returns.random)


def predicted(score: float, floor: float, ceiling: float) -> tuple[float, ...]:
    """The low end of an 80% interval, the median, and the high end."""
    shares = (np.interp(score, SCORES, quantile) for quantile in _SHARES)
    return tuple(float(floor + share * (ceiling - floor)) for share in shares)


def _size(steps: Transitions) -> float:
    return float(np.sqrt(np.mean(steps.rewards**2))) or 1.0
