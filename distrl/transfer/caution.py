"""Rules against risking a failure, and against replacing a baseline on weak evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.transfer.standings import Candidate, Standings

# On an unprotected plant, a forecast failure bars a candidate only if its forecast return is under
# this share of the best candidate's gain over random actions.
_EARLY = 0.25
_MARGIN = 0.25
EPISODES_TO_WIN = 2


def barred(
    field: Sequence[Candidate], protective: bool, best_return: float, random_return: float
) -> Array:
    """A mask of the candidates that are too likely to fail. At least one is always left.

    On a protected plant, real failures and leaving the states that the model knows also bar a
    candidate. On any other, only untried candidates that are forecast to fail early are barred: a
    late failure, as when a runner falls, is only a loss of return.
    """
    if protective:
        failing, uncertain = np.array(
            [(max(c.failing, c.failed), c.uncertain.mean()) for c in field]
        ).T
        is_baseline = np.array([c.kind == "baseline" for c in field])
        usual = min((c.failed for c in field if c.kind == "baseline"), default=failing.min())
        risky = failing > usual + hyper.PROTECTED_RISK
        least_uncertain = uncertain[~risky | is_baseline].min()
        return (risky | (uncertain > least_uncertain + hyper.PROTECTED_RISK)) & ~is_baseline
    early = random_return + _EARLY * (best_return - random_return)
    risks = np.array(
        [c.failing * (not c.episodes and c.forecast.sum(1).mean() < early) for c in field]
    )
    return risks > risks.min() + hyper.USUAL_RISK


def envelope(steps: Transitions) -> tuple[Array, Array]:
    """Bounds a little beyond each sensor's range so far. A sensor that never moved has none."""
    seen = np.vstack([steps.observations, steps.next_observations])
    margin = np.where(steps.changes.any(0), _MARGIN * np.ptp(seen, axis=0), np.inf)
    return seen.min(0) - margin, seen.max(0) + margin


class Gain(NamedTuple):
    """How much more a rival returns than the baseline, with a 95% interval."""

    mean: float
    low: float
    high: float


def gain_interval(
    rival: Candidate, baseline: Candidate, field: Sequence[Candidate], standings: Standings
) -> Gain:
    """From the standings, widened by the sampling error of the starts that the run met."""
    names = [candidate.name for candidate in field]
    ours, theirs = (standings.draws[:, names.index(each.name)] for each in (rival, baseline))
    by_start = rival.forecast.sum(1) - baseline.forecast.sum(1)
    draws = generator(0, "gain").normal(ours - theirs, by_start.std() / np.sqrt(len(by_start)))
    return Gain(float(draws.mean()), *np.quantile(draws, [0.025, 0.975]).tolist())


def episodes_counted(rival: Candidate, whole_steps: float) -> float:
    """Cut ones count as one for every `whole_steps` steps, and each abandoned one as minus one."""
    cut = sum(episode.steps for episode in rival.episodes if episode.ending == "cut")
    abandoned = sum(episode.ending == "abandoned" for episode in rival.episodes)
    return len(rival.returns) + cut / whole_steps - abandoned


def may_replace(
    baseline: Candidate, field: Sequence[Candidate], standings: Standings, whole_steps: float
) -> Array:
    """A mask of the baseline, and of the candidates that have clearly beaten it on the plant.

    A rival needs enough real episodes, whatever its forecast, and an interval of gain above zero.
    """

    def proved(rival: Candidate) -> bool:
        return (
            episodes_counted(rival, whole_steps) >= EPISODES_TO_WIN
            and rival.failed <= baseline.failed
            and bool(baseline.episodes)
            and gain_interval(rival, baseline, field, standings).low > 0
        )

    return np.array([rival is baseline or proved(rival) for rival in field])
