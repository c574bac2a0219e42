"""Learn a source's policy, with one setting for every task."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from distrl.core.frames import Frame
from distrl.core.lanes import collect
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.checked import CheckedEnv
from distrl.envs.examination import examine
from distrl.envs.lanes import Copies
from distrl.policies.actors import Actor
from distrl.policies.exploration import Explorer, uniform
from distrl.sources.evaluator import Evaluator
from distrl.sources.solution import MODELLED_STEPS, PROBE_STEPS, Solution
from distrl.sources.solvers import ActorCriticSolver, MenuSolver, Snapshot, Solver

_LANES = 8
_CHECK_EPISODES, _CONFIRMING_EPISODES = 12, 40
_CHECK_STEPS = 6000
# One evaluation may take this share of `source_steps`.
_EVALUATION_SHARE = 0.1
_FINALISTS = 5
_ASKEW_VIEWS = 8
_ASKEW = 0.25
_STURDINESS_WEIGHT = 0.3
# Learning has levelled off when this many checks lie this near the best, as a share of its gain.
_LEVEL_CHECKS = 5
_LEVEL = 0.03
# A large task can stand still for long before it learns to move, or creep up slowly. It takes this
# many steps before it may count as level, and a small task takes its share of them.
_PATIENCE = 400_000
# Learning has stalled when this many rounds have not clearly beaten those before them.
_STALLED_ROUNDS = 4


def solve(
    make: Callable[[], CheckedEnv], name: str, settings: Settings, seed: int
) -> Solution | None:
    """Each solver that suits the actions takes its turn, and the best policy of any is kept.

    None if the copies that `make` builds turn out to drive one simulator.
    """
    rng = generator(seed, name, "solve")
    with Copies(make) as sampled, Copies(make) as evaluated:
        world = sampled.lanes(_LANES, rng)
        action_set = world.action_set
        evaluator = Evaluator(evaluated, seed, _EVALUATION_SHARE * settings.source_steps)
        probed = min(PROBE_STEPS, settings.source_steps // 2)
        probe = collect(world, Explorer(action_set, rng), probed // _LANES)
        if (found := examine(evaluated, generator(seed, name, "examine"))).shared:
            return None
        if found.clocks:
            sampled.clocks = evaluated.clocks = found.clocks
            world, probe = sampled.lanes(_LANES, rng), found.clocks.without(probe)
        history = [probe]
        random_returns = evaluator.returns(uniform(action_set, rng), _CONFIRMING_EPISODES, "report")
        patience = round(_PATIENCE * action_set.workload(probe.observations.shape[1]))
        kinds = [MenuSolver] * action_set.suits_menu + [ActorCriticSolver] * action_set.continuous
        finalists = []
        for turn, kind in enumerate(kinds):
            allowed = (settings.source_steps - sum(map(len, history))) // (len(kinds) - turn)
            solver = kind(world, probe, settings.discount, rng)
            rounds = list(
                checked_rounds(solver, allowed, patience, evaluator, random_returns.mean())
            )
            history += [steps for steps, _, _ in rounds]
            # The return swings from round to round, so the last policy is seldom the best.
            by_gain = sorted(rounds, key=lambda each: each[2])[::-1]
            finalists += [snapshot for _, snapshot, _ in by_gain[:_FINALISTS]]
        best = _best(finalists, evaluator, random_returns.mean(), seed)
        returns = evaluator.returns(best.policy.act, _CONFIRMING_EPISODES, "report")
    everything = Transitions.concatenate(history)
    modelled = everything.sample(MODELLED_STEPS, rng)
    return Solution(
        policy=best.policy.ignoring(found.clocks),
        probe=probe,
        steps=modelled,
        returns=returns,
        random_returns=random_returns,
        spent=len(everything),
        evaluation_steps=evaluator.steps + found.steps,
        actor_critic=best.valued_at(settings.discount, modelled, rng),
        clocks=found.clocks,
    )


def checked_rounds(
    solver: Solver,
    allowed: int,
    patience: int,
    evaluator: Evaluator,
    random_return: float,
    lanes: int = _LANES,
) -> Iterator[tuple[Transitions, Snapshot, float]]:
    """Each round's steps, policy and gain over random, until learning levels off."""
    spent, gains = 0, list[float]()
    while allowed - spent >= lanes:
        best = max(gains, default=0)
        level = best > 0 and sum(gain >= (1 - _LEVEL) * best for gain in gains) >= _LEVEL_CHECKS
        if level and spent >= patience:
            return
        earlier, recent = gains[:-_STALLED_ROUNDS], gains[-_STALLED_ROUNDS:]
        if earlier and max(recent) < (1 + 3 * _LEVEL) * max(earlier):
            solver.stalled()
        steps, snapshot = solver.round(min(solver.round_steps, allowed - spent), best > 0)
        spent += len(steps)
        returns = evaluator.returns(snapshot.policy.act, _CHECK_EPISODES, "check", _CHECK_STEPS)
        gains.append(returns.mean() - random_return)
        yield steps, snapshot, gains[-1]


def _best(
    finalists: list[Snapshot], evaluator: Evaluator, random_return: float, seed: int
) -> Snapshot:
    """By gain on other episodes than the checks', and also seen askew, as through an imperfect map.

    A menu must clearly beat a continuous policy, which moves the controls less and has critics
    that a transfer can start from.
    """

    def merit(snapshot: Snapshot) -> float:
        policy = snapshot.policy
        views = (_askew(policy, generator(seed, "view", n)) for n in range(_ASKEW_VIEWS))
        askew = np.mean([evaluator.returns(view.act, 3, "askew").mean() for view in views])
        plain = evaluator.returns(policy.act, _CONFIRMING_EPISODES, "confirm").mean()
        gain = plain - random_return + _STURDINESS_WEIGHT * (askew - random_return)
        return float(gain + _LEVEL * abs(gain) * (snapshot.actor_critic is not None))

    return max(finalists, key=merit) if len(finalists) > 1 else finalists[0]


def _askew(policy: Actor, rng: np.random.Generator) -> Actor:
    frame = policy.network.frame
    errors = rng.normal(size=(frame.size + 1, frame.size)) * _ASKEW / np.sqrt(frame.size)
    skewed = frame.then(Frame(np.eye(frame.size) + errors[:-1], errors[-1]))
    return replace(policy, network=replace(policy.network, frame=skewed))
