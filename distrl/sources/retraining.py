"""Go on learning a source's policy in other versions of its simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distrl.alignment.source import Source
from distrl.core.seeds import draw_seed
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.members import Members
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.exploration import Explorer
from distrl.sources.course import Course
from distrl.sources.evaluator import Evaluator, Outcomes
from distrl.sources.fleet import Fleet
from distrl.sources.solution import PROBE_STEPS
from distrl.sources.solvers import ActorCriticSolver, DiscreteSolver, Snapshot, Solver

_FINALISTS, _CONFIRMING_EPISODES = 3, 12
_PRICING_STEPS = 1000


@dataclass(frozen=True)
class Training:
    """Where a training in a simulator stands.

    Attributes:
        best: of all its policies and the source's own, on the latest members.
        outcomes: those of `best` there.
        improved: whether `best` comes of the latest training.
        spent: the simulator's steps in the latest training.
    """

    solver: Solver
    history: Transitions
    best: Snapshot
    outcomes: Outcomes
    improved: bool
    spent: int


def train_in(
    members: Sequence[Recipe],
    earlier: Source | Training,
    steps: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Training:
    """A worker's job: learn from about so many steps, with one environment for each member."""

    def work() -> Training:
        with Members(members) as copies:
            fleet = Fleet(copies, len(members))
            evaluator = Evaluator(fleet, draw_seed(rng))
            probe = fleet.collect(
                Explorer(fleet.action_set, rng), _PRICING_STEPS // fleet.count + 1, rng
            )
            fleet.price_failures(probe, settings.discount)
            if isinstance(earlier, Training):
                course, best = Course(earlier.solver, earlier.history), earlier.best
            else:
                course = _first_course(earlier, fleet, settings, rng)
                best = Snapshot(earlier.policy, earlier.actor_critic)
            random = evaluator.play(None, 2, "random").scores.mean()
            list(course.go_on(fleet, evaluator, random, steps, steps, draw_seed(rng)))
            finalists = [best, *(s.snapshot(fleet.action_set) for s in course.best(_FINALISTS))]
            outcomes = [
                evaluator.play(each.policy.act, _CONFIRMING_EPISODES, "confirm")
                for each in finalists
            ]
        winner = int(np.argmax([each.scores.mean() for each in outcomes]))
        outcome = finalists[winner], outcomes[winner], winner > 0, copies.steps
        return Training(course.solver, course.history, *outcome)

    return watched(work, settings.step_timeout)


def _first_course(
    source: Source, fleet: Fleet, settings: Settings, rng: np.random.Generator
) -> Course:
    action_set, discount = fleet.action_set, settings.discount
    if not (start := source.actor_critic):
        return Course(
            DiscreteSolver.begin(source.samples, action_set, discount, rng), source.samples
        )
    behaviour = partial(start.explore, action_set=action_set, rng=rng)
    steps = min(PROBE_STEPS, settings.source_steps // 2)
    first = fleet.collect(behaviour, 1 + steps // fleet.count, rng)
    return Course(ActorCriticSolver.begin(first, action_set, discount, rng, start), first)
