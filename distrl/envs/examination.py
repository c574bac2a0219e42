"""Faults of an environment that would spoil what is learned on it, without any error."""

import time
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import mannwhitneyu

from distrl.core.affine import standardising
from distrl.core.clocks import Clocks
from distrl.core.transitions import Transitions
from distrl.envs.parallel import Copies

_STEPS, _EPISODE_STEPS, _MEDDLING_STEPS = 160, 10, 4
# The chance that independent copies are taken for one.
_FALSE_ALARM = 1e-5


@dataclass(frozen=True)
class Examination:
    """`shared` says that the copies drive one simulator. It took so many `steps`, and a usual one
    took `step_seconds`."""

    shared: bool = False
    clocks: Clocks = field(default_factory=Clocks)
    steps: int = 0
    step_seconds: float = 0.0


def examine(copies: Copies, rng: np.random.Generator) -> Examination:
    """Play one copy at random, and meddle with another before a random half of its steps.

    If the two are independent, the steps after meddling are no larger than the others.
    """
    if copies.in_batches:
        return Examination()
    world, (ours, other) = copies.parallel(2, rng), np.arange(2)[:, None]
    meddled, rows, spent = rng.random(_STEPS) < 0.5, [], _STEPS
    observations, age, seconds = world.reset(ours), 0, []
    for meddle in meddled:
        if meddle:
            world.reset(other)
            push, ended = world.action_set.random(1, rng), False
            for _ in range(_MEDDLING_STEPS):
                if not ended:
                    ended, spent = bool(np.any(world.step(other, push)[2:])), spent + 1
        actions, age = world.action_set.random(1, rng), age + 1
        started = time.perf_counter()
        following, rewards, terminated, truncated = world.step(ours, actions)
        seconds.append(time.perf_counter() - started)
        truncated = (truncated | (age == _EPISODE_STEPS)) & ~terminated
        rows.append(Transitions(observations, actions, rewards, following, terminated, truncated))
        observations, age = (world.reset(ours), 0) if terminated | truncated else (following, age)
    steps = Transitions.concatenate(rows)
    clocks = Clocks.of(steps)
    steps = clocks.without(steps)
    sizes = np.linalg.norm(steps.changes @ standardising(steps.observations).matrix, axis=1)
    chance = mannwhitneyu(sizes[meddled], sizes[~meddled], alternative="greater").pvalue
    return Examination(bool(chance < _FALSE_ALARM), clocks, spent, float(np.median(seconds)))
