"""The family of a task that cannot be varied, such as a log or a rig.

A machine that is fitted to its steps stands in for its simulator, and the members differ in their
actuators alone.
"""

from dataclasses import replace

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.ranges import Ranges
from distrl.core.regression import ridge, with_constant
from distrl.core.transitions import Transitions
from distrl.dynamics.family import Family, short_runs
from distrl.dynamics.fitting import Accuracy
from distrl.dynamics.machine import Machine, going_on
from distrl.dynamics.training import fine_tune
from distrl.envs.actuators import applied_actions

# A linear model counts for this much beside a real step, up to so many deviations away.
_LINEAR_TRUST, _WIDEST_SHIFT, _RUN = 0.1, 3.0, 8


def own_family(
    steps: Transitions, action_set: ActionSet, updates: int, rng: np.random.Generator
) -> Family:
    """A trainer's job: a family whose only member is the task that took the ordered steps."""
    start, prior = Machine.untrained(steps, action_set, 0, rng), None
    if action_set.continuous:
        # A log shows a narrow part of its plant. Beyond it, a linear model is the best guess.
        inputs, prior = with_constant(start.inputs(steps).astype(float)), shifted(steps, rng)
        outputs = np.column_stack([steps.changes, steps.rewards])
        fit = ridge(inputs, outputs, 1e-2, 1e-6 + ~steps.terminated)
        reached = prior.observations + with_constant(start.inputs(prior)) @ fit[:, :-1]
        prior = replace(prior, next_observations=reached)
    trust = np.append(np.full(start.sensors, _LINEAR_TRUST), 0)
    return Family(fine_tune(start, steps, updates, rng, prior, trust), steps, Accuracy.unknown())


def shifted(steps: Transitions, rng: np.random.Generator) -> Transitions:
    """Runs of the steps that go on, each with its states and actions moved by a random offset."""
    runs = short_runs(going_on(steps), len(steps), _RUN, rng)
    owners = np.cumsum(runs.first_rows) - 1

    def moved(values: Array) -> Array:
        offsets = rng.normal(size=(len(owners), values.shape[1])) * rng.random((len(owners), 1))
        return values + _WIDEST_SHIFT * values.std(0) * offsets[owners]

    seen = moved(runs.observations)
    return replace(runs, observations=seen, actions=moved(runs.actions), next_observations=seen)


def member_steps(
    machine: Machine,
    steps: Transitions,
    ranges: Ranges,
    code: Array,
    count: int,
    rng: np.random.Generator,
    with_errors: bool = False,
) -> Transitions:
    """What one member would have done in the states of a run of the task's own steps.

    Steps `with_errors` also carry what the machine missed of the real ones.
    """
    first = rng.integers(max(1, len(steps) - count + 1))
    run = steps[first : first + count].closed()
    # A log's own range of actions is no limit of its plant.
    low, high = machine.action_set.bounds
    bounds = np.minimum(low, run.actions.min(0)), np.maximum(high, run.actions.max(0))
    applied = applied_actions(ranges.values(code), run, bounds)
    outputs = machine.predict(replace(run, actions=applied))
    changes = outputs[:, :-1] + with_errors * (run.changes - machine.predict(run)[:, :-1])
    return replace(
        run,
        rewards=np.where(run.terminated, run.rewards, outputs[:, -1]),
        next_observations=np.where(
            run.terminated[:, None], run.next_observations, run.observations + changes
        ),
    )
