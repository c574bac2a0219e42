"""A round's linear laws: one in place of the baseline, and one that corrects it."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from distrl.core.transitions import Transitions
from distrl.learners.regulator import Regulator
from distrl.loop.entrants import Round
from distrl.loop.race import Judge
from distrl.loop.standings import Contestant
from distrl.policies.actors import LinearActor

# Of the search, as a multiple of `tuning_generations`.
_GENERATIONS = 6


@dataclass(frozen=True)
class Search:
    """A search at work. `sources` holds the share that each has in its model."""

    job: Future[LinearActor]
    sources: dict[str, float]
    steps: int

    def contestant(self) -> Contestant:
        policy, origin = self.job.result(), "".join(f" from {name}" for name in self.sources)
        if policy.advised:
            name = f"baseline with a correction{origin} ({self.steps:,} steps)"
            return Contestant(name, "corrected", policy, self.sources)
        kind = "seeded" if self.sources else "plain"
        name = f"{kind} learner{origin} (linear law, {self.steps:,} steps)"
        return Contestant(name, kind, policy, self.sources)


def search(
    this_round: Round, judge: Judge, field: Sequence[Contestant], real: Transitions
) -> Search:
    """It may begin from any of the `field` that owes nothing to other sources than the judge's."""
    rivals = [
        contestant.policy.within(judge.memory)
        for contestant in field
        if contestant.sources.keys() <= judge.sources.keys()
        and contestant.policy.reads_advice <= judge.memory.advised
    ]
    best_reward = float(np.quantile(real.rewards, 0.99))
    learner = Regulator(judge.model, judge.memory, this_round.memory.length, rivals, best_reward)
    generations = _GENERATIONS * this_round.methods.settings.tuning_generations
    job = this_round.workers.submit(learner.learn, generations, this_round.rng("law"))
    return Search(job, judge.sources, this_round.steps)
