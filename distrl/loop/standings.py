"""What real episodes and a model's predictions together say about each contestant."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from distrl.alignment.phi import Phi
from distrl.core.arrays import Array
from distrl.core.episodes import Episode
from distrl.core.transitions import Transitions
from distrl.policies.network import QNetwork

# Candidate sizes, as shares of the spread of returns, of a contestant's own gap between model and
# reality, and of one episode's luck. The floor is above zero because the model has been fitted to
# the very episodes that it is checked against.
_GAPS = (0.08, 0.15, 0.3, 0.6)
_LUCK = (0.04, 0.08, 0.15, 0.3, 0.6)
_CUT_EPISODE_VARIANCE = 0.3**2
_TELLING = 0.3
_LATEST_EPISODES = 200
_FEWEST_REPEATS = 20


@dataclass
class Contestant:
    """A policy in the race.

    Attributes:
        kind: "mapped" (a source's policy through φ), "seeded" (a learner given transferred
            samples) or "plain" (a learner given none).
        sources: the share that each source has in it.
        phi: the map that a mapped policy began from.
        predicted: (starts, horizon); the model's reward at each step, from the real start of each
            episode from `first_predicted` on.
        uncharted: whether it often leaves the region in which the model can speak for it.
    """

    name: str
    kind: str
    policy: QNetwork
    sources: dict[str, float]
    phi: Phi | None = None
    episodes: list[Episode] = field(default_factory=list)
    predicted: Array = field(default_factory=lambda: np.zeros((1, 1)))
    first_predicted: int = 0
    uncharted: bool = False

    @property
    def returns(self) -> list[float]:
        return [episode.episode_return for episode in self.episodes if episode.complete]

    @property
    def predicted_return(self) -> float:
        return float(self.predicted.sum(1).mean())


@dataclass(frozen=True)
class Standings:
    """Each contestant's expected return and its uncertainty; `scale` is the spread of returns.

    They are `exact` if one episode has told each tried contestant's return.
    """

    means: Array
    deviations: Array
    scale: float
    exact: bool = False

    def without_luck(self, contestants: list[Contestant]) -> "Standings":
        """For a task that repeats itself, unless some contestant's returns show otherwise."""
        returns = [contestant.returns for contestant in contestants]
        if any(len(set(own)) > 1 for own in returns):
            return self
        means = [own[0] if own else mean for own, mean in zip(returns, self.means, strict=True)]
        untried = np.array([not own for own in returns])
        return Standings(np.array(means), self.deviations * untried, self.scale, exact=True)


def repeats_itself(steps: Transitions) -> bool:
    """Whether every episode began alike, and every step that was taken again went as before."""
    if np.ptp(steps.observations[steps.first_rows], axis=0).any():
        return False
    causes = np.hstack([steps.observations, steps.actions])
    whole = np.column_stack([steps.triples(), steps.rewards, steps.terminated])
    distinct = len(np.unique(causes, axis=0))
    return distinct + _FEWEST_REPEATS <= len(steps) and distinct == len(np.unique(whole, axis=0))


def estimate(contestants: list[Contestant], random_return: float) -> Standings:
    """The posterior of a Gaussian linear model of each episode:

        return = a + ρ * (the model's return from the same start) + the contestant's gap + luck

    A good model (ρ near 1, small gaps) takes the luck of the start out of the comparison and
    speaks for untried contestants. With a poor one, the real episodes decide.
    """
    doubts = _doubts(contestants, random_return)
    predicted = np.array(
        [d.believed(c.predicted.sum(1)).mean() for c, d in zip(contestants, doubts, strict=True)]
    )
    rows = [
        (i, *_observation(c, e, doubts[i]))
        for i, c in enumerate(contestants)
        for e in c.episodes[-_LATEST_EPISODES:]
    ]
    if not rows:
        scale = float(max(predicted.max() - random_return, predicted.std(), 1e-9))
        return Standings(predicted, np.full(len(predicted), 0.3 * scale), scale)
    owners, real, expected, cut = map(np.array, zip(*rows, strict=True))
    best_mean = max(real[owners == owner].mean() for owner in set(owners))
    scale = float(max(best_mean - random_return, real.std(), np.abs(real - expected).mean(), 1e-9))
    centre = real.mean()

    def features(model_returns: Array) -> Array:
        """Scaled by the prior deviations of a and of ρ - 1."""
        return np.column_stack(
            [np.full(len(model_returns), 0.3), 0.3 * (model_returns - centre) / scale]
        )

    seen, asked, surprises = features(expected), features(predicted), (real - expected) / scale
    own = (owners[:, None] == np.arange(len(contestants))).astype(float)
    evidence, shifts, variances = [], [], []
    for gap, luck in product(_GAPS, _LUCK):
        known = np.hstack([seen, gap * own])
        wanted = np.hstack([asked, gap * np.eye(len(contestants))])
        noise = luck**2 + _CUT_EPISODE_VARIANCE * cut
        precision = np.eye(known.shape[1]) + known.T / noise @ known
        covariance, pull = np.linalg.inv(precision), known.T @ (surprises / noise)
        misfit = surprises @ (surprises / noise) - pull @ covariance @ pull
        evidence.append(-(misfit + np.linalg.slogdet(precision)[1] + np.log(noise).sum()) / 2)
        shifts.append(wanted @ covariance @ pull)
        variances.append((wanted @ covariance * wanted).sum(1))
    belief = np.exp(np.array(evidence) - max(evidence))
    belief /= belief.sum()
    shift = belief @ np.array(shifts)
    variance = belief @ (np.array(variances) + (np.array(shifts) - shift) ** 2)
    return Standings(predicted + scale * shift, scale * np.sqrt(variance), scale)


@dataclass(frozen=True)
class _Doubt:
    """The model charges for every step left when a policy leaves its reach. Where its worst reward
    is a rare crash, one such forecast would outweigh any number of real episodes."""

    floor: float
    stand_in: float

    def believed(self, forecasts: Array | float) -> Array:
        return np.where(np.less(forecasts, self.floor), self.stand_in, forecasts)


def _doubts(contestants: list[Contestant], random_return: float) -> list[_Doubt]:
    """A forecast far under random, and under all that the contestant has really returned, gives way
    to the mean of those returns and one at that floor."""
    best = max(max([c.predicted_return, *c.returns]) for c in contestants)
    lowest = random_return - (max(best - random_return, abs(random_return)) or np.inf)
    doubts = []
    for contestant in contestants:
        floor = min([lowest, *(episode.episode_return for episode in contestant.episodes)])
        doubts.append(_Doubt(floor, float(np.mean([floor, *contestant.returns]))))
    return doubts


def _observation(
    contestant: Contestant, episode: Episode, doubt: _Doubt
) -> tuple[float, float, bool]:
    """The episode's return, completed by the model if it was stopped; the model's own; and whether
    it was cut before it could tell much."""
    predicted = contestant.predicted
    # The model has not seen the start of an episode played since it was fitted.
    start = episode.episode - contestant.first_predicted
    rewards = predicted[start] if 0 <= start < len(predicted) else predicted.mean(0)
    expected = float(doubt.believed(rewards.sum()))
    if episode.complete:
        return episode.episode_return, expected, False
    # An episode that fell behind the model is taken to go on falling behind, for as long again.
    behind = max(0.0, rewards[: episode.steps].sum() - episode.episode_return)
    left = np.clip(len(rewards) / episode.steps - 1, 0, 1)
    completed = episode.episode_return + rewards[episode.steps :].sum() - behind * left
    return (
        float(doubt.believed(completed)),
        expected,
        episode.ending == "cut" and behind < _TELLING * abs(rewards.sum()),
    )
