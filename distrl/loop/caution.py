"""What the race may not do to a plant: risk it on a likely failure, or drop a baseline lightly."""

from collections.abc import Sequence

import numpy as np

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.loop.standings import Contestant, Standings

# How much likelier to fail a contestant may be than the baseline, or else than the safest: on a
# plant that the user protects, and on any other.
_PROTECTED_RISK, _USUAL_RISK = 0.1, 0.5
# A failure after this share of the leader's gain has been earned is no bar to an unprotected trial.
_EARLY = 0.25
_MARGIN = 0.25
_CLEARLY, _EPISODES_TO_WIN = 0.95, 2


def barred(
    field: Sequence[Contestant], protective: bool, best_return: float, random_return: float
) -> Array:
    """A mask of those that the model expects to fail. One contestant is always left.

    On a protected plant it is as bad to leave the states that the model knows, and a real failure
    counts against its contestant. Elsewhere a failure that comes late is only a loss of return,
    as when a runner falls, and real episodes outweigh the model.
    """
    if protective:
        failing, lost = np.array([(max(c.failing, c.failed), c.lost.mean()) for c in field]).T
        is_baseline = np.array([c.kind == "baseline" for c in field])
        usual = min((c.failed for c in field if c.kind == "baseline"), default=failing.min())
        risky = failing > usual + _PROTECTED_RISK
        least_lost = lost[~risky | is_baseline].min()
        return (risky | (lost > least_lost + _PROTECTED_RISK)) & ~is_baseline
    early = random_return + _EARLY * (best_return - random_return)
    risks = np.array(
        [c.failing * (not c.episodes and c.forecast.sum(1).mean() < early) for c in field]
    )
    return risks > risks.min() + _USUAL_RISK


def envelope(steps: Transitions) -> tuple[Array, Array]:
    """A little beyond where the sensors have been. One that no step has moved is left free."""
    seen = np.vstack([steps.observations, steps.next_observations])
    margin = np.where(steps.changes.any(0), _MARGIN * np.ptp(seen, axis=0), np.inf)
    return seen.min(0) - margin, seen.max(0) + margin


def gains_over(baseline: int, standings: Standings) -> Array:
    """(draws, contestants): how much more than the baseline each returns."""
    return standings.draws - standings.draws[:, baseline, None]


def may_replace(
    baseline: int, field: Sequence[Contestant], standings: Standings, whole_steps: float
) -> Array:
    """A mask of the baseline, and of those that have clearly beaten it on the plant.

    Episodes that were cut count as one for every `whole_steps`. One that had to be abandoned
    cancels one that was not, and so a forecast cannot stand in for real episodes.
    """

    def proved(rival: Contestant) -> bool:
        cut = sum(episode.steps for episode in rival.episodes if episode.ending == "cut")
        abandoned = sum(episode.ending == "abandoned" for episode in rival.episodes)
        enough = len(rival.returns) + cut / whole_steps - abandoned >= _EPISODES_TO_WIN
        return enough and rival.failed <= field[baseline].failed

    sure = (gains_over(baseline, standings) > 0).mean(0) > _CLEARLY
    sure &= np.array([proved(rival) for rival in field]) & bool(field[baseline].episodes)
    return sure | (np.arange(len(field)) == baseline)


def gain_on_new_starts(
    rival: Contestant, baseline: Contestant, gains: Array, rng: np.random.Generator
) -> Array:
    """Draws of the gain from the starts that the run met, widened for those being a sample."""
    by_start = rival.forecast.sum(1) - baseline.forecast.sum(1)
    return rng.normal(gains, by_start.std() / np.sqrt(len(by_start)))
