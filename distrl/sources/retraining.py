"""Go on learning a source's policy in other versions of its simulator."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np

from distrl.alignment.source import Source
from distrl.alignment.task_map import ActionMap
from distrl.core.arrays import Array
from distrl.core.lanes import Lanes, collect
from distrl.core.seeds import draw_seed, generator
from distrl.core.settings import Settings
from distrl.envs.members import Members
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.actors import Actor
from distrl.policies.exploration import uniform
from distrl.sources.evaluator import Evaluator
from distrl.sources.solution import PROBE_STEPS
from distrl.sources.solvers import ActorCriticSolver, MenuSolver, Snapshot, Solver
from distrl.sources.solving import checked_rounds

_FINALISTS, _CONFIRMING_EPISODES = 3, 12


@dataclass(frozen=True)
class Training:
    """Where a training in a simulator stands.

    Attributes:
        best: of all its policies and the source's own, on the latest members.
        returns: those of `best` there.
        improved: whether `best` comes of the latest training.
        spent: the simulator's steps in the latest training.
    """

    solver: Solver
    best: Snapshot
    returns: Array
    improved: bool
    spent: int


def train_in(
    members: Sequence[Recipe],
    earlier: Source | Training,
    steps: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Training:
    """A worker's job: learn from about so many steps, with one lane for each member."""

    def work() -> Training:
        with Members(members) as sampled, Members(members) as evaluated:
            world, evaluator = (
                sampled.lanes(len(members), rng),
                Evaluator(evaluated, draw_seed(rng)),
            )
            if isinstance(earlier, Training):
                solver, best = deepcopy(earlier.solver), earlier.best
                solver.move_to(world)
            else:
                solver = _solver(earlier, world, settings, rng)
                best = Snapshot(earlier.policy, earlier.actor_critic)
            random = evaluator.returns(uniform(world.action_set, rng), 2, "random").mean()
            rounds = checked_rounds(solver, steps, steps, evaluator, random, world.count)
            by_gain = sorted(rounds, key=lambda each: -each[2])
            finalists = [best, *(snapshot for _, snapshot, _ in by_gain[:_FINALISTS])]
            returns = [
                evaluator.returns(each.policy.act, _CONFIRMING_EPISODES, "confirm")
                for each in finalists
            ]
        solver.move_to(None)
        winner = int(np.mean(returns, axis=1).argmax())
        spent = sampled.steps + evaluated.steps
        return Training(solver, finalists[winner], returns[winner], winner > 0, spent)

    return watched(work, settings.step_timeout)


def step_rewards(
    policy: Actor,
    members: Sequence[Recipe],
    actions: ActionMap,
    horizon: int,
    settings: Settings,
    seed: int,
) -> tuple[Array, int]:
    """A worker's job: a target policy's mean reward at each step of one episode on each member,
    and the steps taken."""

    def work() -> tuple[Array, int]:
        with Members(members) as copies:
            world, totals = (
                copies.lanes(len(members), generator(seed, "forecast")),
                np.zeros(horizon),
            )
            observations = world.reset(running := np.arange(len(members)))
            for step in range(horizon):
                commands = actions.to_source(policy.act(observations))
                observations, rewards, terminated, truncated = world.step(running, commands)
                totals[step], going = rewards.sum(), ~(terminated | truncated)
                if not going.any():
                    break
                running, observations = running[going], observations[going]
        return totals / len(members), copies.steps

    return watched(work, settings.step_timeout)


def _solver(source: Source, world: Lanes, settings: Settings, rng: np.random.Generator) -> Solver:
    if not (start := source.actor_critic):
        return MenuSolver(world, source.samples, settings.discount, rng)
    behaviour = partial(start.explore, action_set=world.action_set, rng=rng)
    first = collect(
        world, behaviour, 1 + min(PROBE_STEPS, settings.source_steps // 2) // world.count
    )
    return ActorCriticSolver(world, first, settings.discount, rng, start)
