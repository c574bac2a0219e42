"""Learn a source's policy, with one setting for every task: growing-batch neural FQI."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.episodes import History
from distrl.core.frames import Frame, whitening
from distrl.core.lanes import Behaviour, collect, episode_returns
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.checked import CheckedEnv
from distrl.envs.lanes import open_lanes
from distrl.learners.fitted_q import fit_q, reward_scale
from distrl.policies.exploration import Explorer, leaning, uniform
from distrl.policies.network import QNetwork
from distrl.policies.regressor import QRegressor

PROBE_STEPS = 4000
_LANES = 8
_STEPS_PER_LANE = 700
_UPDATES_PER_ROUND = 1200
_WIDTH = 64
_REMEMBERED_STEPS = 150_000
_ROUNDS_PER_CHECK = 2
_CHECK_EPISODES = 12
_FINALISTS = 5
_ASKEW_VIEWS = 8
_ASKEW = 0.25
_STURDINESS_WEIGHT = 0.3
_REPORTED_EPISODES = 40
# Learning has levelled off when this many checks lie this near the best, as a share of its gain.
_LEVEL_CHECKS = 5
_LEVEL = 0.03


@dataclass(frozen=True)
class Solution:
    """A policy, the steps behind it, and the returns of its episodes and of random ones.

    `policy_returns` are those of a user's own policy, if this one was distilled from it.
    """

    policy: QNetwork
    probe: Transitions
    history: Transitions
    returns: Array
    random_returns: Array
    steps: int
    policy_returns: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_history(
        cls, history: History, policy: QNetwork, returns: list[float], settings: Settings
    ) -> "Solution":
        """From steps that were taken anyway."""
        probes = [e for e in history.probes if e.contestant != "explore"]
        random = [e.episode_return for e in probes if e.complete]
        return cls(
            policy=policy,
            probe=history.probe_steps.thinned(PROBE_STEPS),
            history=history.steps.thinned(settings.source_samples),
            returns=np.array(returns),
            random_returns=np.array(random),
            steps=history.spent,
        )


def fresh_returns(
    make: Callable[[], CheckedEnv], behaviour: Behaviour, episodes: int, rng: np.random.Generator
) -> Array:
    batches = []
    for done in range(0, episodes, 20):
        with open_lanes(make, min(20, episodes - done), rng) as world:
            batches.append(episode_returns(world, behaviour))
    return np.concatenate(batches)


def solve(make: Callable[[], CheckedEnv], name: str, settings: Settings, seed: int) -> Solution:
    def returns(behaviour: Behaviour, episodes: int, purpose: str) -> Array:
        return fresh_returns(make, behaviour, episodes, generator(seed, name, purpose))

    rng = generator(seed, name, "solve")
    with open_lanes(make, _LANES, rng) as world:
        choices = len(world.action_set)
        probe = steps = collect(world, Explorer(choices, rng), PROBE_STEPS // _LANES)
        random_returns = returns(uniform(choices, rng), _REPORTED_EPISODES, "report")
        regressor = QRegressor(whitening(probe.observations, 0.05), choices, _WIDTH, rng)
        scale, history = reward_scale(probe.rewards), [probe]
        snapshots, checks = list[QNetwork](), list[float]()
        rounds = max(1, settings.source_steps // (_LANES * _STEPS_PER_LANE))
        for number in range(1, rounds + 1):
            fit_q(
                regressor,
                steps,
                world.action_set,
                settings.discount,
                scale,
                _UPDATES_PER_ROUND,
                rng,
            )
            policy = regressor.network()
            if number % _ROUNDS_PER_CHECK == 0 or number == rounds:
                snapshots.append(policy)
                checks.append(returns(policy.choose, _CHECK_EPISODES, "check").mean())
                if _levelled_off(np.array(checks) - random_returns.mean()):
                    break
            # Until something beats random, only long random actions can find the goal.
            wildest = 0.03 if checks and max(checks) > random_returns.mean() else 0.5
            guide = leaning(policy, steps.observations[-5000:], _LANES, rng)
            explorer = Explorer(choices, rng, guide, np.geomspace(0.003, wildest, _LANES))
            history.append(collect(world, explorer, _STEPS_PER_LANE))
            steps = Transitions.concatenate([steps, history[-1]])[-_REMEMBERED_STEPS:]

    def merit(policy: QNetwork) -> float:
        """On other episodes than the checks', and also seen askew, as through an imperfect φ."""
        views = (_askew(policy, generator(seed, name, "view", n)) for n in range(_ASKEW_VIEWS))
        sturdiness = np.mean([returns(view.choose, 3, "askew").mean() for view in views])
        return float(returns(policy.choose, 40, "confirm").mean() + _STURDINESS_WEIGHT * sturdiness)

    # The return swings from round to round, so the last policy is seldom the best.
    best = max(
        (snapshots[i] for i in np.argsort(checks, kind="stable")[::-1][:_FINALISTS]), key=merit
    )
    everything = Transitions.concatenate(history)
    return Solution(
        policy=best,
        probe=probe,
        history=everything.sample(settings.source_samples, rng),
        returns=returns(best.choose, _REPORTED_EPISODES, "report"),
        random_returns=random_returns,
        steps=len(everything),
    )


def _askew(policy: QNetwork, rng: np.random.Generator) -> QNetwork:
    size = policy.frame.size
    errors = rng.normal(size=(size + 1, size)) * _ASKEW / np.sqrt(size)
    return replace(policy, frame=policy.frame.then(Frame(np.eye(size) + errors[:-1], errors[-1])))


def _levelled_off(gains: Array) -> bool:
    return bool(gains.max() > 0 and np.sum(gains >= (1 - _LEVEL) * gains.max()) >= _LEVEL_CHECKS)
