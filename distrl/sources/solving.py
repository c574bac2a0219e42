"""Learn a source's policy, with one setting for every task."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.privileges import FiniteModel
from distrl.core.sampling import Behaviour
from distrl.core.seeds import draw_seed, generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Samplers
from distrl.envs.examination import examine
from distrl.envs.parallel import Copies
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.actors import Actor
from distrl.policies.exploration import Explorer
from distrl.sources.checkpoints import Checkpoint
from distrl.sources.course import LEVEL, Course
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet, open_fleet
from distrl.sources.solution import MODELLED_STEPS, PROBE_STEPS, Solution
from distrl.sources.solvers import ActorCriticSolver, DiscreteSolver, Snapshot, Solver

# A simulator whose steps take longer than so many seconds is worth sharing out among samplers.
_SLOW_STEP = 0.001
_CONFIRMING_EPISODES = 40
# One evaluation may take this share of `source_steps`.
_EVALUATION_SHARE = 0.1
_FINALISTS = 5
_ASKEW_VIEWS = 8
_ASKEW = 0.25
_STURDINESS_WEIGHT = 0.3
# A large task can stand still for long before it learns to move, or creep up slowly. It takes this
# many steps before it may count as level, and a small task takes its share of them.
_PATIENCE = 400_000
# Of several starts, each is tried for so many steps. Each further one needs the second figure.
_TRIAL_STEPS, _STEPS_PER_START, _MOST_STARTS = 33_600, 150_000, 4


def solve(
    report: Callable[[Checkpoint], None],
    recipe: Recipe,
    settings: Settings,
    seed: int,
    earlier: Sequence[Checkpoint] = (),
    samplers: Samplers | None = None,
) -> tuple[Solution | None, FiniteModel | None]:
    """A worker's job, which reports each round and goes on from any `earlier` ones.

    It returns the solution, and the task's own transition table if it has one. There is no solution
    if the task's copies turn out to drive one simulator.
    """

    def work() -> tuple[Solution | None, FiniteModel | None]:
        with Copies(recipe.build) as copies:
            table = transition_table(copies.first)
            if (found := examine(copies, generator(seed, recipe.name, "examine"))).shared:
                return None, table
            copies.clocks, slow = found.clocks, found.step_seconds > _SLOW_STEP
            wanted = samplers if samplers and (slow or samplers.asked_for) else None
            with open_fleet(copies, recipe.build, wanted, settings.step_timeout) as fleet:
                solving = _Solving(fleet, recipe.name, settings, seed, list(earlier), report)
                solution = solving.solution(found.clocks)
        return replace(solution, evaluation_steps=solution.evaluation_steps + found.steps), table

    return watched(work, settings.step_timeout)


class _Solving:
    """The rounds that are `done` are those of an earlier try, and then its own."""

    def __init__(
        self,
        fleet: Fleet,
        name: str,
        settings: Settings,
        seed: int,
        done: list[Checkpoint],
        report: Callable[[Checkpoint], None],
    ) -> None:
        self._fleet, self._name, self._settings, self._seed = fleet, name, settings, seed
        self._probe, self._report = self._probed(), report
        fleet.price_failures(self._probe, settings.discount)
        # Only the task's own steps can say which of the probe's endings were failures.
        repeated = len(self._probe) * bool(self._probe.terminated.any())
        self._probe = self._probed() if repeated else self._probe
        self._trace = _trace(self._probe)
        # A simulator that repeats itself, and yet not the earlier probe, has been changed since.
        changed = done and done[0].trace != self._trace == _trace(self._probed())
        self._done, self._courses = [] if changed else done, list[Course]()
        self._evaluator = Evaluator(fleet, seed, _EVALUATION_SHARE * settings.source_steps)
        self._evaluator.steps = repeated + sum(each.evaluation_steps for each in self._done)
        self._random = self._evaluator.play(None, _CONFIRMING_EPISODES, "report")

    def solution(self, clocks: Clocks) -> Solution:
        """Each solver that suits the actions takes its turn, and the best policy of any is kept."""
        action_set, evaluator, probe = self._fleet.action_set, self._evaluator, self._probe
        workload = action_set.workload(probe.observations.shape[1])
        patience = round(_PATIENCE * workload)
        if action_set.suits_discretising:
            allowed = self._left // (1 + action_set.continuous)
            self._course(self._begin(DiscreteSolver), probe, allowed, patience)
        if action_set.continuous:
            self._actor_critic(patience, workload == 1 and not probe.terminated.any())
        finalists = [
            solver.snapshot(action_set)
            for course in {type(each.first): each for each in self._courses}.values()
            for solver in course.best(_FINALISTS)
        ]
        best = _best(finalists, evaluator, self._random.scores.mean(), self._seed)
        outcomes = evaluator.play(best.policy.act, _CONFIRMING_EPISODES, "report")
        everything = Transitions.concatenate([probe, *(each.steps for each in self._done)])
        modelled = everything.sample(MODELLED_STEPS, rng := self._rng("models"))
        return Solution(
            policy=best.policy.ignoring(clocks),
            probe=probe,
            steps=modelled,
            returns=outcomes.returns,
            random_returns=self._random.returns,
            spent=len(everything),
            evaluation_steps=evaluator.steps,
            actor_critic=best.valued_at(self._settings.discount, modelled, rng),
            clocks=clocks,
            scores=(outcomes.scores, self._random.scores),
            success_rate=outcomes.success_rate,
        )

    def _actor_critic(self, patience: int, use_restarts: bool) -> None:
        """Where no ending cuts a fall short, a learner may settle on crawling for good. Several are
        then begun, if the steps allow it, and the best goes on."""
        starts = 1 + use_restarts * min(self._left // _STEPS_PER_START, _MOST_STARTS - 1)
        if starts == 1:
            self._course(self._begin(ActorCriticSolver), self._probe, self._left, patience)
            return
        trials = [
            self._course(self._begin(ActorCriticSolver), self._probe, _TRIAL_STEPS, _TRIAL_STEPS)
            for _ in range(starts)
        ]
        best = max(trials, key=lambda trial: trial.rounds[-1].mean_return)
        self._course(best.solver, best.history, self._left, patience - best.spent)

    @property
    def _left(self) -> int:
        spent = len(self._probe) + sum(course.spent for course in self._courses)
        return self._settings.source_steps - spent

    def _begin(self, kind: type[Solver]) -> Solver:
        rng = self._rng("begin", len(self._courses))
        return kind.begin(self._probe, self._fleet.action_set, self._settings.discount, rng)

    def _course(self, first: Solver, before: Transitions, allowed: int, patience: int) -> Course:
        turn, random_return = len(self._courses), self._random.scores.mean()
        course = Course(first, before, [each for each in self._done if each.course == turn])
        limits = allowed, patience, draw_seed(self._rng("rounds", turn))
        for new in course.go_on(self._fleet, self._evaluator, random_return, *limits):
            self._done.append(replace(new, number=len(self._done), course=turn, trace=self._trace))
            self._report(self._done[-1])
        self._courses.append(course)
        return course

    def _probed(self) -> Transitions:
        fleet, steps = self._fleet, min(PROBE_STEPS, self._settings.source_steps // 2)
        explorer = Explorer(fleet.action_set, self._rng("probe"))
        return fleet.collect(explorer, steps // fleet.count, self._rng("starts"))

    def _rng(self, *identity: str | int) -> np.random.Generator:
        return generator(self._seed, self._name, "solve", *identity)


def _trace(probe: Transitions) -> float:
    return float(probe.next_observations.sum() + probe.rewards.sum())


def _best(
    finalists: list[Snapshot], evaluator: Evaluator, random_return: float, seed: int
) -> Snapshot:
    """By gain on other episodes than the checks', and also seen askew, as through an imperfect map.

    A discrete policy must clearly beat a continuous one, which moves less and has critics
    that a transfer can start from.
    """

    def merit(snapshot: Snapshot) -> float:
        policy = snapshot.policy
        askew = evaluator.play(_askew_views(policy, seed), 3 * _ASKEW_VIEWS, "askew").scores.mean()
        plain = evaluator.play(policy.act, _CONFIRMING_EPISODES, "confirm").scores.mean()
        gain = plain - random_return + _STURDINESS_WEIGHT * (askew - random_return)
        return float(gain + LEVEL * abs(gain) * (snapshot.actor_critic is not None))

    return max(finalists, key=merit) if len(finalists) > 1 else finalists[0]


def _askew_views(policy: Actor, seed: int) -> Behaviour:
    """Each environment sees through one of the views, in turn."""
    views = [_askew(policy, generator(seed, "view", n)) for n in range(_ASKEW_VIEWS)]

    def act(observations: Array) -> Array:
        return np.array([views[n % len(views)].act(seen) for n, seen in enumerate(observations)])

    return act


def _askew(policy: Actor, rng: np.random.Generator) -> Actor:
    scaling = policy.network.scaling
    errors = rng.normal(size=(scaling.size + 1, scaling.size)) * _ASKEW / np.sqrt(scaling.size)
    skewed = scaling.then(Affine(np.eye(scaling.size) + errors[:-1], errors[-1]))
    return replace(policy, network=replace(policy.network, scaling=skewed))
