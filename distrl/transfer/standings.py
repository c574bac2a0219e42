"""What real episodes and a model's forecasts together say about each candidate.

One hierarchical model, in units of the spread of returns:

    an episode's return = μ + β (the forecast from its start - the mean forecast) + luck
    μ = a + ρ (the mean forecast) + gap

Luck is the noise in one episode's return, and the gap is the error of the candidate's forecast. A
good model of the target has ρ and β near 1 and small gaps. Its forecasts then correct for easy and
hard starts, and estimate the returns of untried candidates. With a poor model the real episodes
decide. The gap and the luck are both heavy-tailed mixtures of normal distributions, so real returns
overrule a wild forecast. The unknowns that all candidates share are integrated over fixed draws
from their priors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import softmax

from distrl.alignment.phi import Phi
from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.episodes import Episode
from distrl.policies.actors import Actor

_DRAWS = 1000
_LATEST_EPISODES = 200
_TRUSTED = 0.8
# The uncertainty that completing half an episode by its forecast adds.
_HALF_EPISODE = 0.1


@dataclass
class Candidate:
    """A policy in the selection.

    Attributes:
        kind: "mapped" (a source's policy through φ), "seeded" (a learner that had a source's help),
            "plain" (a learner that had none), "baseline" (the user's controller) or "corrected"
            (that controller, with a learned correction).
        sources: the share that each source has in it.
        phi: the map between target and source that its policy began from.
        forecast: (starts, horizon); the model's reward at each step, from the real start of each
            episode from `first_forecast` on.
        uncertain: (starts,); the share of each start's rollouts truncated for uncertainty.
        failing: the share of the rollouts that failed.
        moves: the share of its range by which a control moves in a step, in those rollouts.
        failed: the share of its real episodes that failed.
        dithered: the indices of the episodes in which noise was added to its actions.
        probes: the probe's episodes, if it took them. They had noise, and are not reported as its.
        estimate: its expected return in the latest standings.
        untrained: whether it is a source's own policy through a map, with nothing tuned.
        simulated: whether it was learned in a source's own simulator.
    """

    name: str
    kind: str
    policy: Actor
    sources: dict[str, float]
    phi: Phi | None = None
    episodes: list[Episode] = field(default_factory=list)
    forecast: Array = field(default_factory=lambda: np.zeros((1, 1)))
    first_forecast: int = 0
    uncertain: Array = field(default_factory=lambda: np.zeros(1))
    failing: float = 0.0
    moves: float = 0.0
    failed: float = 0.0
    dithered: set[int] = field(default_factory=set)
    probes: list[Episode] = field(default_factory=list)
    estimate: float = np.nan
    untrained: bool = False
    simulated: bool = False

    @property
    def returns(self) -> list[float]:
        return [episode.episode_return for episode in self.episodes if episode.complete]


@dataclass(frozen=True)
class Standings:
    """The posterior of each candidate's expected return.

    Attributes:
        draws: (draws, candidates), from the posterior.
        luck: the standard deviation of one episode's return, for each candidate.
        scale: the spread of returns.
    """

    means: Array
    deviations: Array
    draws: Array
    luck: Array
    scale: float

    def worth_of_an_episode(self) -> Array:
        """For each candidate, how much one more episode of it is expected to improve the choice:
        the gain from knowing its return, times the share of that which an episode reveals."""
        order = np.argsort(-self.means)
        rivals = np.full(len(order), self.means[order[0]])
        rivals[order[0]] = self.means[order[:2][-1]]
        gain = np.maximum(self.draws, rivals).mean(0) - np.maximum(self.draws.mean(0), rivals)
        return gain * self.deviations / np.hypot(self.deviations, self.luck)

    def chance_to_beat(self, ours: Array, theirs: Array, at_least: float) -> float:
        """The chance that the best of `ours` beats both the best of `theirs` and `at_least`."""
        best = self.draws[:, ours].max(1, initial=-np.inf)
        return float(np.mean(best > self.draws[:, theirs].max(1, initial=at_least)))


def within_reach_of_the_best(
    candidates: Sequence[Candidate], random_return: float, horizon: int
) -> tuple[list[Candidate], float]:
    """For a task of costs: the candidates, with the hopeless ones raised to a floor; and the floor.

    Random actions can cost hundreds of times what a good controller does. On that scale, one that
    costs twice as much as another would be level with it.
    """
    # One start beside the goal costs nothing, so a lower best forecast counts as a further episode.
    expected = max(float(c.forecast.sum(1).mean()) for c in candidates)
    played = [fmean([*c.returns, min(expected, fmean(c.returns))]) for c in candidates if c.returns]
    best = max(played or [expected])
    floor = float(min(hyper.HOPELESS_COST * best, random_return / hyper.HOPELESS_COST**2))

    def raised(candidate: Candidate) -> Candidate:
        episodes = candidate.episodes
        if sum(e.episode_return for e in episodes) >= floor * len(episodes):
            return candidate
        shares = (1 if e.complete else e.steps / horizon for e in episodes)
        level = [
            replace(e, episode_return=floor * s) for e, s in zip(episodes, shares, strict=True)
        ]
        return replace(candidate, episodes=level)

    return (list(map(raised, candidates)) if floor > random_return else list(candidates)), floor


def estimate(
    candidates: Sequence[Candidate],
    random_return: float,
    terminal_reward: float = 0.0,
    ends_at_a_goal: bool = False,
) -> Standings:
    """`terminal_reward` is the most that a real ending has paid. A task `ends_at_a_goal` if its
    good episodes stop before the horizon."""
    totals = [candidate.forecast.sum(1) for candidate in candidates]
    seen = [episode.episode_return for c in candidates for episode in c.episodes]
    whole = [total for candidate in candidates for total in candidate.returns]
    best = max([*(total.mean() for total in totals), *whole])
    # A forecast far under everything real says only that the policy does badly.
    floor = min([random_return, *seen]) - (max(best - random_return, 0) or abs(random_return))
    forecasts = np.array([total.clip(floor).mean() for total in totals])
    rows = [
        (index, *_evidence(candidate, episode, floor, terminal_reward, ends_at_a_goal))
        for index, candidate in enumerate(candidates)
        for episode in candidate.episodes[-_LATEST_EPISODES:]
    ]
    owners, real, start_luck, unseen = np.array(rows).reshape(-1, 4).T
    own = (owners[:, None] == np.arange(len(candidates))).astype(float)
    spreads = [1e-9, abs(forecasts.max() - random_return) / (2 if rows else 1)]
    best_mean = random_return
    if rows:
        best_mean = (real @ own / own.sum(0).clip(1))[own.any(0)].max()
        spreads += [
            best_mean - random_return,
            real.std(),
            np.median(np.abs(real - own @ forecasts - start_luck)),
        ]
    scale, centre = float(max(spreads)), real.mean() if rows else random_return
    uncertain = np.array([candidate.uncertain.mean() for candidate in candidates])
    means, variances, draws, luck = _posterior(
        (forecasts - centre) / scale,
        (random_return + hyper.VOID_GAIN * (best_mean - random_return) - centre) / scale,
        np.interp(uncertain, (0, 1), hyper.VOID_FORECAST),
        own,
        (real - centre) / scale,
        start_luck / scale,
        2 * _HALF_EPISODE**2 * unseen**2 / (1 - unseen),
    )
    return Standings(
        centre + scale * means, scale * variances**0.5, centre + scale * draws, scale * luck, scale
    )


def _evidence(
    candidate: Candidate,
    episode: Episode,
    floor: float,
    terminal_reward: float,
    ends_at_a_goal: bool,
) -> tuple[float, float, float]:
    """The episode's return, completed by the forecast if it was stopped early; the forecast from
    its start less the mean forecast; and the share of the episode that was cut off."""
    # The model has not seen the start of an episode played since it made the forecast.
    start, forecast = episode.episode - candidate.first_forecast, candidate.forecast
    known = 0 <= start < len(forecast)
    rewards = forecast[start] if known else forecast.mean(0)
    # A rollout truncated for uncertainty says nothing about how easy its start is.
    totals, trust = forecast.sum(1).clip(floor), 1 - candidate.uncertain
    start_luck = (
        trust[start] * (totals[start] - np.average(totals, weights=trust + 1e-9)) if known else 0.0
    )
    if episode.complete:
        return episode.episode_return, start_luck, 0.0
    # A stopped episode's lead or lag on the forecast is assumed to grow for at most as many steps
    # again. If the forecast is wild or uncertain, the episode's own mean reward is used instead.
    played = min(1.0, episode.steps / len(rewards))
    ahead = episode.episode_return - rewards[: episode.steps].sum()
    completed = rewards.sum() + ahead * min(2, 1 / played)
    # A wild forecast must not bear itself out: the rest pays at most twice the episode's own pace.
    most = max(0, episode.episode_return) * 2 * (1 / played - 1) + terminal_reward
    completed = min(completed, episode.episode_return + most)
    if rewards.sum() < floor or (trust[start] if known else trust.mean()) < _TRUSTED:
        completed = episode.episode_return / played
        # Gains on the way to a goal end there, and do not go on for the whole horizon.
        completed = min(completed, episode.episode_return) if ends_at_a_goal else completed
    unseen = (1 - played) * (episode.ending == "cut")
    return max(float(completed), floor), start_luck, unseen


@cache
def _shared_unknowns() -> tuple[Array, ...]:
    """Draws of a, ρ, β, the gap, the luck, and the chance that a candidate has no luck at all."""
    rng = np.random.default_rng(0)
    gap, luck = (
        low * (high / low) ** rng.random(_DRAWS) for low, high in (hyper.FORECAST_GAPS, hyper.LUCK)
    )
    slope, exact = 1 - rng.random(_DRAWS) ** 2, rng.choice([0.01, 0.99], _DRAWS, p=[0.9, 0.1])
    return (
        hyper.FORECAST_BIAS * rng.standard_normal(_DRAWS),
        slope,
        rng.integers(2, size=_DRAWS),
        gap,
        luck,
        exact,
    )


def _posterior(
    forecasts: Array,
    void_mean: float,
    void: Array,
    own: Array,
    real: Array,
    start_luck: Array,
    extra_variance: Array,
) -> tuple[Array, Array, Array, Array]:
    """Each μ's mean, variance and draws, and each candidate's luck.

    Arrays have the axes (shared draw, kind of gap, kind of luck, candidate or episode).
    """
    bias, slope, start_slope, gap, luck, exact = (
        each[:, None, None, None] for each in _shared_unknowns()
    )
    # Three kinds of gap: the usual one, three times that, or an uninformative forecast.
    informed = np.array([1, 1, 0])[:, None, None]
    prior_mean = np.where(informed, bias + slope * forecasts, void_mean)
    prior_variance = (
        np.where(informed, gap * np.array([1, 3, 0])[:, None, None], hyper.VOID_GAP) ** 2
    )
    gap_chances = np.array([0.85 * (1 - void), 0.15 * (1 - void), void])[:, None]
    # Three kinds of luck: the usual one, three times that, or almost none.
    lucks = luck * np.array([1, 3, 1e-3])[:, None]
    luck_chances = np.concatenate([0.85 * (1 - exact), 0.15 * (1 - exact), exact], axis=2)

    precisions = 1 / (lucks**2 + extra_variance)
    values = real - start_slope * start_luck
    weight = precisions @ own
    average = (precisions * values) @ own / weight.clip(1e-12)
    scatter = (precisions * (values - average @ own.T) ** 2 - np.log(precisions)) @ own
    widening = 1 + weight * prior_variance
    deviance = scatter + np.log(widening) + weight * (average - prior_mean) ** 2 / widening
    means = (prior_mean + prior_variance * weight * average) / widening
    variances = np.broadcast_to(prior_variance / widening, means.shape)

    least = deviance.min((1, 2), keepdims=True)
    kinds = gap_chances * luck_chances * np.exp((least - deviance) / 2)
    evidence = kinds.sum((1, 2), keepdims=True)
    kinds /= evidence
    shared = softmax((np.log(evidence) - least / 2).sum((1, 2, 3)))

    def expectation(values: Array) -> Array:
        return shared @ (kinds * values).sum((1, 2))

    mean, rng, count = expectation(means), np.random.default_rng(0), len(forecasts)
    chosen = rng.choice(_DRAWS, _DRAWS, p=shared)
    thresholds = kinds.reshape(_DRAWS, -1, count).cumsum(1)[chosen, :-1]
    kind = (rng.random((_DRAWS, 1, count)) > thresholds).sum(1)
    picks = chosen[:, None], *np.divmod(kind, 3), np.arange(count)
    draws = means[picks] + variances[picks] ** 0.5 * rng.standard_normal((_DRAWS, count))
    return mean, expectation(variances + (means - mean) ** 2), draws, expectation(lucks)
