"""From a source's score to the return that its policy is expected to have on the target."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.source import Source
from distrl.core.regression import usual_size
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions

# At each score: the 10% quantile, the median and the 90% quantile of the share of the source's gain
# that its mapped policy keeps. `python -m benchmarks.tuning` fits them.
SCORES = (0.8, 2.0, 5.0)
_SHARES = ((0.12, 0.0, -0.17), (0.77, 0.45, 0.0), (1.19, 1.07, 0.62))
# Rewards whose sizes lie within this factor are taken to be in the same units.
_SAME_UNITS = 4.0


@dataclass(frozen=True)
class OwnReturn:
    """A source's, in episodes of at most `horizon` steps. Either may be unknown."""

    mean: float | None
    horizon: int | None


@dataclass(frozen=True)
class Span:
    """A target's return under the probe's actions, and with all of a source's gain on top of that.

    It is `rescaled` if the two tasks' rewards seem to be in other units. `possible` holds the least
    and the most that an episode can return, by the rewards that either task has shown.
    """

    floor: float = np.nan
    ceiling: float = np.nan
    rescaled: bool = False
    possible: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def of(cls, source: Source, own: OwnReturn, experience: Experience, rate: float) -> "Span":
        """One of the target's steps lasts `rate` of the source's."""
        if own.mean is None or not (experience.rewarded and experience.probed_at_random):
            return cls()
        steps, horizon = experience.random_steps, own.horizon or rate * experience.horizon
        steps, probe = _without_fines(steps), _without_fines(source.probe)
        units = usual_size(steps.rewards) / (rate * usual_size(probe.rewards))
        rescaled = not 1 / _SAME_UNITS < units < _SAME_UNITS
        gain = max(0.0, own.mean - usual_return(probe, horizon)) * units**rescaled
        if not source.model.goal.ending_is_good:
            gain *= rate * experience.horizon / horizon
        floor = usual_return(steps, experience.horizon)
        theirs = _without_fines(source.samples)
        theirs = replace(theirs, rewards=theirs.rewards * rate * units**rescaled)
        return cls(floor, floor + gain, rescaled, _possible([steps, theirs], experience.horizon))

    def predicted(self, score: float) -> list[float]:
        """The low end of an 80% interval, the median, and the high end."""
        shares = (np.interp(score, SCORES, quantile) for quantile in _SHARES)
        gain = self.ceiling - self.floor
        return [float(np.clip(self.floor + share * gain, *self.possible)) for share in shares]


def _possible(parts: list[Transitions], horizon: int) -> tuple[float, float]:
    """The extremes lie in the longest episodes, or in the shortest where the task can end."""
    running = np.concatenate([part.rewards[~part.terminated] for part in parts])
    last = np.concatenate([part.rewards[part.terminated] for part in parts])
    paces = np.array([running.min(), running.max()]) if running.size else np.zeros(1)
    returns = np.concatenate([horizon * paces, last, *((horizon - 1) * p + last for p in paces)])
    return float(returns.min()), float(returns.max())


def _without_fines(steps: Transitions) -> Transitions:
    """The price that learners are given for a failure is no part of the task's return."""
    running = steps.rewards[~steps.terminated]
    return replace(steps, rewards=steps.rewards.clip(running.min() if running.size else 0))


def random_return_by(source: Source, steps: Transitions, horizon: int) -> float:
    """The source's random return, in the rewards of a target with its sensors that took `steps`."""
    assert source.family
    running = ~steps.terminated | steps.terminated.all()
    ours, theirs = steps.rewards[running], source.family.machine.predict(steps)[running, -1]
    scale = ours.std() / max(theirs.std(), 1e-12)
    scale = 1.0 if not scale or 1 / _SAME_UNITS < scale < _SAME_UNITS else scale
    rewards = ours.mean() + scale * (source.probe.rewards - theirs.mean())
    return usual_return(replace(source.probe, rewards=rewards), horizon)


def usual_return(steps: Transitions, horizon: float) -> float:
    endings = steps.terminated.sum()
    length = min(horizon, len(steps) / endings) if endings else horizon
    return float(steps.rewards.mean() * length)
