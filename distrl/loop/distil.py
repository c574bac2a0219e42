"""Copy a user's policy into distrl's own network, by DAgger (Ross, Gordon and Bagnell, 2011)."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.loop.ledger import Controller, Ledger
from distrl.loop.solve import PROBE_STEPS, Solution
from distrl.policies.exploration import Explorer
from distrl.policies.imitation import imitate
from distrl.policies.network import QNetwork

_ROUNDS = 4
_EPISODES = 20
_EXPLORATION_RATE = 0.02
# Shares of the budget.
_PROBING, _MEASURING, _PRACTICE = 0.1, 0.25, 0.1


def distil(ledger: Ledger, teacher: Controller, settings: Settings, workers: Workers) -> Solution:
    """Both policies are measured from the same starts. A log only gives states to copy it on."""
    history, action_set, labels = ledger.history, ledger.action_set, list[Array]()

    def student() -> QNetwork:
        observations = history.steps.observations
        labels.extend(map(teacher, observations[len(labels) :]))
        misses = cdist(action_set.features(np.array(labels)), action_set.features(action_set.menu))
        regrets, rng = misses - misses.min(1, keepdims=True), generator(ledger.seed, len(labels))
        return workers.submit(imitate, observations, regrets, rng).result()

    def returns(controller: Controller, name: str, episodes: int) -> list[float]:
        until, played = ledger.spent + int(_MEASURING * ledger.budget), list[float]()
        while len(played) < episodes and ledger.spent < until:
            start = f"measure {len(played)}"
            episode = ledger.play(controller, "race", name, until - ledger.spent, start=start)
            played += [episode.episode_return] * episode.complete
        return played

    ledger.probe(min(PROBE_STEPS, int(_PROBING * ledger.budget)))
    brought = returns(teacher, "brought policy", _EPISODES)
    policy = student()
    for number in range(_ROUNDS if ledger.budget else 0):
        rng = generator(ledger.seed, "practice", number)
        rate = _EXPLORATION_RATE * (number % 2) * ledger.may_act_at_random
        controller = ledger.controller(Explorer(len(action_set), rng, policy.choose, rate))
        until = ledger.spent + int(_PRACTICE * ledger.budget)
        while ledger.spent < until:
            ledger.play(controller, "explore", "distilled policy", until - ledger.spent)
        policy = student()
    kept = returns(ledger.controller(policy.choose), "distilled policy", len(brought))
    ledger.close()
    solution = Solution.from_history(history, policy, kept, settings)
    return replace(solution, policy_returns=np.array(brought[: len(kept)]))
