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

# The search's number of generations, as a multiple of `tuning_generations`.
_GENERATIONS = 6


@dataclass(frozen=True)
class Search:
    """A running search for a linear law, with the sources' shares in its model and each rival."""

    job: Future[tuple[LinearActor, int | None]]
    of_model: dict[str, float]
    of_rivals: list[dict[str, float]]
    steps: int

    def contestant(self) -> Contestant:
        policy, copied = self.job.result()
        sources = self.of_model or ({} if copied is None else self.of_rivals[copied])
        origin = f" from {' + '.join(sources)}" if sources else ""
        if policy.advised:
            name = f"baseline with a correction{origin} ({self.steps:,} steps)"
            return Contestant(name, "corrected", policy, sources)
        kind = "seeded" if sources else "plain"
        name = f"{kind} learner{origin} (linear law, {self.steps:,} steps)"
        return Contestant(name, kind, policy, sources)


def search(
    this_round: Round, judge: Judge, field: Sequence[Contestant], real: Transitions
) -> Search:
    """Start a search for a linear law in the judge's model.

    The search may begin from a copy of any contestant in `field`. The law is credited to the
    model's sources, or else to that contestant's.
    """
    usable = [each for each in field if each.policy.reads_advice <= judge.memory.advised]
    rivals = [contestant.policy.within(judge.memory) for contestant in usable]
    best_reward = float(np.quantile(real.rewards, 0.99))
    learner = Regulator(judge.model, judge.memory, this_round.memory.length, rivals, best_reward)
    generations = _GENERATIONS * this_round.methods.settings.tuning_generations
    job = this_round.workers.submit(learner.learn, generations, this_round.rng("law"))
    return Search(job, judge.sources, [each.sources for each in usable], this_round.steps)
