"""One solver's rounds, each checked on fresh episodes, until its learning levels off."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.sources.checkpoints import Checkpoint
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet
from distrl.sources.solvers import Solver, Trend

_CHECK_EPISODES, _CHECK_STEPS = 12, 6000
# Learning has levelled off when this many checks lie this near the best, as a share of its gain.
_LEVEL_CHECKS, LEVEL = 5, 0.03
# Learning has stalled when this many rounds have not clearly beaten those before them.
_STALLED_ROUNDS = 4


@dataclass(frozen=True)
class Course:
    """It began with the solver `first`, which had the steps `before`."""

    first: Solver
    before: Transitions
    rounds: list[Checkpoint] = field(default_factory=list)

    @property
    def solver(self) -> Solver:
        return self.rounds[-1].solver if self.rounds else self.first

    @property
    def history(self) -> Transitions:
        return Transitions.concatenate([self.before, *(each.steps for each in self.rounds)])

    @property
    def spent(self) -> int:
        return sum(len(each.steps) for each in self.rounds)

    def best(self, count: int) -> list[Solver]:
        """By their checks. The return swings from round to round, so the last is seldom first."""
        ordered = sorted(self.rounds, key=lambda each: each.mean_return)[::-1]
        return [each.solver for each in ordered[:count]]

    def go_on(
        self,
        fleet: Fleet,
        evaluator: Evaluator,
        random_return: float,
        allowed: int,
        patience: int,
        seed: int,
    ) -> Iterator[Checkpoint]:
        """Add rounds within the steps `allowed`.

        It cannot level off before `patience` steps, unless the task itself reports success.
        """
        while allowed - self.spent >= fleet.count:
            gains = [each.mean_return - random_return for each in self.rounds]
            best = max(gains, default=0)
            level = best > 0 and sum(gain >= (1 - LEVEL) * best for gain in gains) >= _LEVEL_CHECKS
            if level and (self.spent >= patience or self.rounds[-1].succeeded):
                return
            earlier, recent = gains[:-_STALLED_ROUNDS], gains[-_STALLED_ROUNDS:]
            trend = Trend(best > 0, bool(earlier and max(recent) < (1 + 3 * LEVEL) * max(earlier)))
            count = min(self.solver.round_steps(fleet.action_set), allowed - self.spent)
            rng, started = generator(seed, "round", len(gains)), time.monotonic()
            steps, solver = self.solver.round(fleet, self.history, count, trend, rng)
            policy, before = solver.snapshot(fleet.action_set).policy, evaluator.steps
            check = evaluator.play(policy.act, _CHECK_EPISODES, "check", _CHECK_STEPS)
            score, succeeded = float(check.scores.mean()), bool((check.successes == 1).all())
            costs = evaluator.steps - before, time.monotonic() - started
            self.rounds.append(Checkpoint(steps, solver, score, *costs, succeeded))
            yield self.rounds[-1]
