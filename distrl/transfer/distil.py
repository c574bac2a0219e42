"""Copy a user's policy into distrl's own network, by DAgger (Ross, Gordon and Bagnell, 2011)."""

from dataclasses import replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.policies.actors import Actor
from distrl.policies.exploration import Explorer
from distrl.policies.imitation import clone
from distrl.sources.solution import PROBE_STEPS, Solution
from distrl.transfer.episodes import Controller, EpisodeRequest, Episodes, as_controller
from distrl.transfer.ledger import Ledger

_ROUNDS = 4
_EPISODES = 20
_EXPLORATION_RATE = 0.02
# Shares of the budget.
_PROBING, _MEASURING, _LEARNING = 0.1, 0.25, 0.1


def distil(ledger: Ledger, teacher: Controller, workers: Workers) -> Episodes[Solution]:
    """Copy `teacher`, and measure it and its copy from the same starts.

    A log cannot be stepped, so it only supplies the states on which to copy the teacher.
    """
    history, action_set, labels = ledger.history, ledger.action_set, list[Array]()

    def student() -> Actor:
        ledger.rest()
        observations = history.steps.observations
        labels.extend(map(teacher, observations[len(labels) :]))
        rng = generator(ledger.seed, len(labels))
        seen = ledger.steps.observations
        copy = workers.submit(clone, seen, np.array(labels), action_set, rng).result()
        return copy.ignoring(ledger.clocks)

    def returns(controller: Controller, name: str, episodes: int) -> Episodes[list[float]]:
        until, played = ledger.spent + int(_MEASURING * ledger.budget), list[float]()
        while len(played) < episodes and (left := until - ledger.spent) > 0:
            start = f"measure {len(played)}"
            episode = yield EpisodeRequest(controller, "race", name, left, start=start)
            played += [episode.episode_return] * episode.complete
        return played

    yield from ledger.probe(min(PROBE_STEPS, int(_PROBING * ledger.budget)))
    brought = yield from returns(teacher, "brought policy", _EPISODES)
    policy = student()
    for number in range(_ROUNDS if ledger.budget else 0):
        rng = generator(ledger.seed, "practice", number)
        rate = _EXPLORATION_RATE * (number % 2) * ledger.may_act_at_random
        controller = as_controller(Explorer(action_set, rng, policy.act, rate))
        until = ledger.spent + int(_LEARNING * ledger.budget)
        while ledger.spent < until:
            yield EpisodeRequest(controller, "explore", "distilled policy", until - ledger.spent)
        policy = student()
    kept = yield from returns(policy.act, "distilled policy", len(brought))
    solution = Solution.from_history(history, policy, kept)
    return replace(solution, policy_returns=np.array(brought[: len(kept)]))
