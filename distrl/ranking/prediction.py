"""What each source's policy is expected to return, by playing it in the target's machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.seeding import Inferred, fitted_simulator
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.goals import reaches_a_goal
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import going_on
from distrl.dynamics.rollouts import Played, play_each
from distrl.dynamics.simulator import Simulator
from distrl.policies.actors import Actor
from distrl.ranking.scores import RESAMPLES

_UPDATES, _ROLLOUTS = 200, 16
# Rewards whose sizes lie within this factor are taken to be in the same units.
_SAME_UNITS = 4.0


@dataclass(frozen=True)
class Forecasts:
    """The rollouts of some policies, and last those of random actions.

    Attributes:
        scores: (policies + 1, rollouts); the returns with failures charged for.
        returns: the same, as the task itself would pay them.
        uncertain: the share of each one's rollouts that were truncated for uncertainty.
        success_rates: the share that reached the goal, or NaN if the machine knows of none.
        error: the machine's prediction error on held-out real steps.
        possible: the least and the most that an episode can return, by the rewards that are known.
    """

    scores: Array
    returns: Array
    uncertain: Array
    success_rates: Array
    error: float
    possible: tuple[float, float]

    @classmethod
    def of(
        cls, source: Source, phi: Phi, experience: Experience, policies: Sequence[Actor], seed: int
    ) -> "Forecasts":
        """A trainer's job, in the machine of the source that explains the target best."""
        rng, inferred = generator(seed, "forecast"), Inferred(source, phi, experience)
        translation = inferred.translation(rng)
        memory = Memory(experience.steps.observations.shape[1], experience.action_set)
        simulator = fitted_simulator(None, inferred, translation, experience, memory, _UPDATES, rng)
        # These policies were not trained in the machine, so they cannot have exploited it.
        simulator = replace(simulator, discount=0.0)
        starts = simulator.starts[np.arange(_ROLLOUTS) % len(simulator.starts)]
        played = play_each(simulator, [*policies, None], starts, experience.horizon, rng)
        returns = _own_returns(played, simulator, experience)
        return cls(
            played.charged(experience).sum(2) if simulator.frontier is None else returns,
            returns,
            played.uncertain.mean(1) * (simulator.frontier is None),
            _success_rates(played, experience),
            translation.error,
            _possible([experience.steps, translation.steps], experience),
        )

    def gaps(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """How far each policy is behind the best: 0 if level, and 1 if no better than random. The
        second array has a column for each resampling of the rollouts."""
        weights = np.vstack([np.ones(_ROLLOUTS), rng.exponential(size=(RESAMPLES, _ROLLOUTS))])
        *means, random = self.scores @ weights.T / weights.sum(1)
        best = np.max(means, axis=0)
        gaps = np.where(best > random, (best - means) / (best - random).clip(1e-300), 1).clip(max=1)
        return gaps[:, 0], gaps[:, 1:]

    def predicted(self, place: int, phi: Phi) -> tuple[float, ...]:
        """The low end of an 80% interval, the expected return, and the high end.

        The rollouts' own spread is widened by what the machine does not know. A fitted map may also
        be a mirror image, through which a policy does no better than random actions.
        """
        returns, random = self.returns[place], self.returns[-1].mean()
        low, high = np.quantile(returns, [0.1, 0.9])
        doubt = self.error * max(abs(self.returns.mean(1) - random))
        low, high = low - doubt, high + doubt + self.uncertain[place] * (self.returns.max() - high)
        low = low if phi.trusted else min(low, random)
        usual = returns.mean()
        ends = np.clip([min(low, usual), usual, max(high, usual)], *self.possible)
        # A goal that pays nothing may have been raised by the least amount, to count as a bonus.
        return tuple(np.where(abs(ends) < np.finfo(float).tiny, 0.0, ends).tolist())


def _success_rates(played: Played, experience: Experience) -> Array:
    """The machine sees a goal only as an ending. Until one has ended a rollout or a real episode,
    a rate of zero would say nothing of the policies."""
    reached = ~np.isnan(played.terminal_rewards) & ~played.failed(experience)
    known = experience.has_goal and (reached.any() or reaches_a_goal(experience.steps))
    return reached.mean(1) if known else np.full(len(reached), np.nan)


def _own_returns(played: Played, simulator: Simulator, experience: Experience) -> Array:
    """Without the price of a failure, or the reward for reaching the frontier."""
    usual, last = float(np.median(going_on(experience.steps).rewards)), played.terminal_rewards
    returns = played.rewards.sum(2)
    returns += np.where(np.isclose(last, experience.rule.failure_reward, 1e-4), usual - last, 0)
    if simulator.frontier is not None:
        returns += played.uncertain * (usual - played.rewards.max(2))
    return returns


def _possible(parts: Sequence[Transitions], experience: Experience) -> tuple[float, float]:
    """The extremes lie in the longest episodes, or in the shortest where the task can end."""
    real, horizon = going_on(experience.steps).rewards, experience.horizon
    steps = Transitions.concatenate(parts)
    running = steps.rewards[~steps.terminated] if np.ptp(real) else real
    # A reward that has kept its sign is taken to keep it.
    paces = np.array([running.min(), running.max()]).clip(
        0 if real.min() >= 0 else -np.inf, 0 if real.max() <= 0 else np.inf
    )
    last = steps.rewards[steps.terminated]
    last = np.where(last == experience.rule.failure_reward, np.median(real), last)
    returns = np.concatenate([horizon * paces, last, *((horizon - 1) * p + last for p in paces)])
    if experience.steps.rewards.max() < 0 and not last.size:
        returns = np.append(returns, paces)
    return float(returns.min()), float(returns.max())


def random_return_by(source: Source, steps: Transitions, horizon: int) -> float:
    """The source's random return, in the rewards of a target with its sensors that took `steps`."""
    running = steps.going_on
    ours, theirs = steps.rewards[running], source.trained.machine.predict(steps)[running, -1]
    scale = ours.std() / max(theirs.std(), 1e-12)
    scale = 1.0 if not scale or 1 / _SAME_UNITS < scale < _SAME_UNITS else scale
    rewards = ours.mean() + scale * (source.probe.rewards - theirs.mean())
    return usual_return(replace(source.probe, rewards=rewards), horizon)


def usual_return(steps: Transitions, horizon: float) -> float:
    endings = steps.terminated.sum()
    length = min(horizon, len(steps) / endings) if endings else horizon
    return float(steps.rewards.mean() * length)
